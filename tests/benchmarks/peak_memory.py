"""The time and the peak memory of a default check of large cases, and of the same at ten times the rows.

Usage: peak_memory.py [MIB], the size of the largest tensor. The peak is given over the inputs and outputs, and leaves
out the caller's own inputs. On a CPU the cases are smaller, and so is the size from which the truth is taken in blocks.
Set MALLOC_MMAP_THRESHOLD_=65536 there, so that freed memory leaves the process.
"""

import sys
import time

import torch
from measuring import DEVICE, GPU, peak_bytes

import kernelscope
from kernelscope.engine.backends import machine
from kernelscope.engine.blockwise import thresholds

COLUMNS = 4096


def cases(rows):
    def normal(*shape, dtype=torch.float32):
        return torch.randn(shape, device=DEVICE, dtype=dtype)

    yield "ReLU", torch.relu, lambda x: x.clamp_min(0), [normal(rows, COLUMNS)]
    yield "ReLU of positive values", torch.relu, lambda x: x.clamp_min(0), [normal(rows, COLUMNS).abs_()]
    yield "sigmoid, bf16", torch.sigmoid, torch.special.expit, [normal(2 * rows, COLUMNS, dtype=torch.bfloat16)]
    yield "sigmoid, failing", torch.sigmoid, lambda x: x.sigmoid().mul_(1.001), [normal(rows, COLUMNS)]
    yield "sums of rows", lambda x: x.sum(1), lambda x: x.mean(1) * COLUMNS, [normal(rows, COLUMNS)]
    yield "a product with a large result", torch.matmul, torch.mm, [normal(rows, 16), normal(16, COLUMNS)]


def measure(name, reference, candidate, inputs):
    size = sum(each.nbytes for each in inputs) + reference(*(each.to("meta") for each in inputs)).nbytes
    found, start = [], time.perf_counter()
    peak = peak_bytes(lambda: found.append(kernelscope.check(reference, candidate, *inputs, explain=0).to_dict()))
    seconds, (record,) = time.perf_counter() - start, found
    print(f"| {name} | {size / 2**20:,.0f} MiB | {record['verdict']} | {record['logic']} | {seconds:.1f} s ", end="")
    print(f"| {peak / size:.1f} |", flush=True)


def measure_tuning():
    """Triton times each config with a buffer of 256 MB, which the guards must not keep."""
    import triton
    import triton.language as tl

    @triton.autotune([triton.Config({"UNUSED": each}) for each in range(40)], key=[])
    @triton.jit
    def negate(x_ptr, y_ptr, UNUSED: tl.constexpr):
        tl.store(y_ptr + tl.arange(0, 128), -tl.load(x_ptr + tl.arange(0, 128)))

    def candidate(x):
        negate[(1,)](x, y := torch.empty_like(x))
        return y

    found, x = [], torch.randn(128, device=DEVICE)
    peak = peak_bytes(lambda: found.append(kernelscope.check(torch.neg, candidate, x).verdict))
    print(f"An autotuner with 40 configs, on 512 bytes: {found[0]}, {peak / 2**30:.2f} GiB")


if __name__ == "__main__":
    print(machine.describe().devices[0].name, machine.describe().versions)
    mib = int(sys.argv[1]) if sys.argv[1:] else 600 if GPU else 160
    if not GPU:
        thresholds.MOST_BYTES_AT_ONCE, thresholds.LEAST_BLOCK_BYTES = 2**27, 2**23
    kernelscope.check(torch.relu, torch.relu, torch.randn(8, 8, device=DEVICE))
    print("| case | inputs and outputs | verdict | logic | time | peak over them |")
    for case in cases(mib * 2**18 // COLUMNS):
        measure(*case)
    measure(*next(cases(10 * mib * 2**18 // COLUMNS)))
    if GPU:
        measure_tuning()
