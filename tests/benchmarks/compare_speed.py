"""`kernelscope.compare` with its defaults, until `.verdict`, against a copy of one tensor and against assert_close.

On a GPU 2^28 elements, and on a CPU 2^24. A failure's copies are then still under way on a GPU, so the time until that
is idle is given too. The last rows time the pass alone, against a copy of as many bytes as it reads.
"""

import contextlib
import itertools
from functools import partial

import torch
from measuring import DEVICE, GPU, peak_bytes, wall_ms

import kernelscope
from kernelscope.engine.backends import machine
from kernelscope.engine.common.nested import tensors_in
from kernelscope.engine.compare import compare
from kernelscope.schema.rules import Limit

REPEATS = 50 if GPU else 7


def pair(dtype, shape, masked):
    expected = torch.randn(shape, dtype=dtype, device=DEVICE)
    if masked:
        expected.view(-1)[::16] = -torch.inf
    return expected, expected * (1 + torch.finfo(dtype).eps)


def copy_ms(tensor):
    return wall_ms(partial(torch.empty_like(tensor).copy_, tensor), REPEATS)


def measure(dtype, shape, masked=False, rival=True):
    expected, actual = pair(dtype, shape, masked)

    def ours():
        return kernelscope.compare(expected, actual).verdict

    def theirs():
        with contextlib.suppress(AssertionError):
            torch.testing.assert_close(actual, expected)

    for verdict in ("pass", "fail"):
        assert ours() == verdict
        extra, own = peak_bytes(ours) / expected.nbytes, wall_ms(ours, REPEATS, until_idle=False)
        idle, copy = wall_ms(ours, REPEATS), copy_ms(expected)
        faster = f"{wall_ms(theirs, 5) / own:.1f}" if rival else ""
        name = f"{dtype} {list(shape)}{', -inf throughout' if masked else ''}, {verdict}"
        print(f"| {name} | {own:.2f} ms | {own / copy:.2f} ({idle / copy:.2f}) | {faster} | {extra:.1f} |", flush=True)
        actual.view(-1)[-1] += 50


def measure_pass(dtype, shape, masked, by_default):
    expected, actual = pair(dtype, shape, masked)
    tensors = expected, actual, Limit(0.01, 0.01)
    if by_default:
        tensors = expected.double(), actual, Limit(noise=8), torch.full(shape, 0.01, device=DEVICE)
    own, read = wall_ms(partial(compare, *tensors), REPEATS), sum(map(torch.Tensor.element_size, tensors_in(tensors)))
    copy = copy_ms(actual) * read / (2 * dtype.itemsize)
    name = f"{'the default rule' if by_default else 'atol and rtol'}, {dtype} {list(shape)}{', -inf' if masked else ''}"
    print(f"| the pass under {name} | {own:.2f} ms | {own / copy:.2f} | | |", flush=True)


if __name__ == "__main__":
    print(machine.describe().devices[0].name, machine.describe().versions, f"{torch.get_num_threads()} threads")
    print("| tensors | compare | over a copy (until idle) | faster than assert_close | extra memory, in tensors |")
    side = 16384 if GPU else 4096
    square, unaligned = (side, side), (side - 3, side + 3)
    for dtype in (torch.float32, torch.bfloat16):
        for shape in (square, (side**2,), (side**2 // 64, 64), unaligned):
            measure(dtype, shape)
    measure(torch.float32, (10 * side, side), rival=False)
    measure(torch.float16, square)
    measure(torch.float32, square, masked=True)
    measure(torch.float64, square)
    for dtype, by_default in itertools.product((torch.float32, torch.float16), (True, False)):
        for shape, masked in ((square, False), (square, True), (unaligned, True)):
            measure_pass(dtype, shape, masked, by_default)
