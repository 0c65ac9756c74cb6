"""Comparing two tensors (verdict, figures and overview), against a copy of one and a failing assert_close.

On a GPU 2^28 elements, and on a CPU 2^24. Then ten times as many, which on a GPU is more than 2^31.
"""

import contextlib
import statistics
import threading
import time

import psutil
import torch

from kernelscope.engine.backends import machine
from kernelscope.engine.compare import compare
from kernelscope.schema.rules import Limit

LIMIT = Limit(1e-3, 1e-2)
GPU = machine.describe().has_gpu
wait = torch.cuda.synchronize if GPU else lambda: None


def wall_ms(work, repeats):
    times = []
    for _ in range(repeats + 1):
        wait()
        start = time.perf_counter()
        work()
        wait()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times[1:])


def extra_mib(work):
    if GPU:
        torch.cuda.reset_peak_memory_stats()
        held = torch.cuda.memory_allocated()
        work()
        return (torch.cuda.max_memory_allocated() - held) / 2**20
    seen, working = [psutil.Process().memory_info().rss], threading.Thread(target=work)
    working.start()
    while working.is_alive():
        seen.append(psutil.Process().memory_info().rss)
    return (max(seen) - seen[0]) / 2**20


def measure(dtype, shape, masked=False, rival=True):
    expected = torch.randn(shape, dtype=dtype, device="cuda" if GPU else "cpu")
    if masked:
        expected.view(-1)[::16] = -torch.inf
    actual, spare = expected * (1 + torch.finfo(dtype).eps), torch.empty_like(expected)
    actual.view(-1)[-1] += 50

    def ours():
        return compare(expected, actual, LIMIT).metrics

    def theirs():
        with contextlib.suppress(AssertionError):
            torch.testing.assert_close(actual, expected, atol=LIMIT.atol, rtol=LIMIT.rtol)

    assert ours().worst_index == tuple(size - 1 for size in shape)
    extra, repeats = extra_mib(ours), 100 if GPU else 5
    copy, own = wall_ms(lambda: spare.copy_(expected), repeats), wall_ms(ours, repeats)
    faster = f"{wall_ms(theirs, 5) / own:.1f}" if rival else ""
    name = f"{dtype} {list(shape)}" + (", -inf throughout" if masked else "")
    print(f"| {name} | {own:.2f} ms | {own / copy:.2f} | {faster} | {extra:.1f} MiB |", flush=True)


if __name__ == "__main__":
    print(machine.describe().devices[0].name, machine.describe().versions, f"{torch.get_num_threads()} threads")
    print("| tensors | compare | over a copy | faster than assert_close | extra memory |")
    implementation = 16384 if GPU else 4096
    for dtype in (torch.float32, torch.bfloat16):
        for shape in (
            (implementation, implementation),
            (implementation**2,),
            (implementation**2 // 64, 64),
            (implementation - 3, implementation + 3),
        ):
            measure(dtype, shape)
        measure(dtype, (10 * implementation, implementation), rival=False)
    measure(torch.float16, (implementation, implementation))
    measure(torch.float32, (implementation, implementation), masked=True)
    measure(torch.float64, (implementation, implementation))
