"""Wall time and peak memory, on the GPU if there is one."""

import statistics
import threading
import time

import psutil
import torch

from kernelscope.engine.backends import machine

GPU = machine.describe().has_gpu
DEVICE = "cuda" if GPU else "cpu"


def wall_ms(work, repeats, until_idle=True):
    """Returns the median, after one call to warm up."""
    times, wait = [], torch.cuda.synchronize if GPU else lambda: None
    for _ in range(repeats + 1):
        wait()
        start = time.perf_counter()
        work()
        if until_idle:
            wait()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times[1:])


def peak_bytes(work):
    """Returns the most that the work holds at once. On a CPU that is sampled from the resident memory."""
    if GPU:
        torch.cuda.reset_peak_memory_stats()
        held = torch.cuda.memory_allocated()
        work()
        return torch.cuda.max_memory_allocated() - held
    process, done = psutil.Process(), threading.Event()
    seen = [process.memory_info().rss]

    def sample():
        while not done.wait(0.002):
            seen.append(process.memory_info().rss)

    (sampler := threading.Thread(target=sample)).start()
    try:
        work()
    finally:
        done.set()
        sampler.join()
    return max(seen) - seen[0]
