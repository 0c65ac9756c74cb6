"""Comparing 2^28 elements on a GPU (verdict, figures and overview), against a device copy of one tensor."""

import statistics
import time

import torch

from kernelscope.engine import machine
from kernelscope.engine.compare import compare
from kernelscope.model.rules import Limit

LIMIT = Limit(1e-3, 1e-2)


def wall_ms(work):
    times = []
    for _ in range(105):
        torch.cuda.synchronize()
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times[5:])


def measure(dtype, shape, masked=False):
    expected = torch.randn(shape, dtype=dtype, device="cuda")
    if masked:
        expected.view(-1)[::16] = -torch.inf
    actual, spare = expected * (1 + torch.finfo(dtype).eps), torch.empty_like(expected)
    actual.view(-1)[-1] += 50
    torch.cuda.reset_peak_memory_stats()
    held = torch.cuda.memory_allocated()
    assert compare(expected, actual, LIMIT).figures.mismatched >= 1
    extra = (torch.cuda.max_memory_allocated() - held) / 2**20
    copy, ours = wall_ms(lambda: spare.copy_(expected)), wall_ms(lambda: compare(expected, actual, LIMIT))
    name = f"{dtype} {list(shape)}" + (", -inf throughout" if masked else "")
    print(f"| {name} | {copy:.2f} ms | {ours:.2f} ms | {ours / copy:.2f} | {extra:.1f} MiB |")


if __name__ == "__main__":
    print(machine.prepare().devices[0].name, machine.prepare().versions)
    print("| tensors | copy | compare | ratio | extra memory |")
    for dtype in (torch.float32, torch.bfloat16, torch.float16):
        for shape in ((16384, 16384), (2**28,), (2**22, 64), (16381, 16387)):
            measure(dtype, shape)
    measure(torch.float32, (16384, 16384), masked=True)
    measure(torch.float64, (16384, 16384))
