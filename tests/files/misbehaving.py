"""An op whose candidates go wrong in every way. The trailing comments mark the lines that tests expect to be blamed."""

import ctypes
import os
import sys
import time

import torch
import triton
import triton.language as tl

from kernelscope import Op, Preset, Size, Tolerance


def double(x):
    return 2 * x


def one_wrong(x):
    y = 2 * x
    y[-1, -1] += 1
    return y


def nan(x):
    y = 2 * x
    y[1, 2] = torch.nan
    return y


def raises(x):
    raise ValueError("<b>not</b> [bold]today")  # raises


def segfault(x):
    ctypes.string_at(0)  # segfault


def hangs(x):
    while True:
        time.sleep(0.01)  # hangs


def holds_gil(x):
    print("about to hold the GIL")
    ctypes.PyDLL(None).sleep(600)


def closes(x):
    raise GeneratorExit  # closes


def exits(x):
    sys.exit(3)  # exits


def exits_hard(x):
    os._exit(7)


def greedy(x):
    return x.new_empty(2**46)  # greedy


def roomy(x):
    return x * x.new_full((2**28,), 2.0)[0]


def right_if_lean(x):
    return 2 * x + (torch.cuda.memory_reserved() > 2**29)


def chatty(x):
    print("printed by Python")
    os.write(1, b"written to the descriptor \xff\n")
    return 2 * x + len(sys.stdin.read())


def unwritten(x):
    return torch.empty_like(x)


def mutates(x):
    return x.mul_(2)


def sets_flags(x):
    torch.set_default_dtype(torch.float64)
    torch.set_grad_enabled(True)
    torch.backends.cuda.matmul.allow_tf32 = True
    return 2 * x


def sees_flags(x):
    clean = torch.get_default_dtype() == torch.float32 and not torch.is_grad_enabled()
    return 2 * x if clean and not torch.backends.cuda.matmul.allow_tf32 else x


@triton.jit
def _helper(n):
    return tl.arange(0, 3) + n  # bad_kernel


@triton.jit
def _bad(x_ptr):
    tl.store(x_ptr + _helper(1), 0.0)


def bad_kernel(x):
    _bad[(1,)](x)


@triton.jit
def _stray(x_ptr):
    tl.store(x_ptr + 2**45, 1.0)  # stray store


def stray(x):
    _stray[(1,)](x)  # stray launch
    return x


@triton.jit
def _spin(flag_ptr):
    while tl.load(flag_ptr, volatile=True) == 0:
        pass


def spins(x):
    _spin[(1,)](x.new_zeros(1))  # spins
    return x


@triton.jit
def _nothing(x_ptr):
    tl.load(x_ptr)


def slow(x):
    while True:
        _nothing[(4,)](x)
        if x.is_cuda:
            torch.cuda.synchronize()


CANDIDATES = (
    *(double, one_wrong, nan, raises, segfault, hangs, holds_gil, exits, exits_hard, greedy, chatty, unwritten),
    *(closes, mutates, sets_flags, sees_flags, bad_kernel, stray, spins, slow, roomy, right_if_lean),
)
OP = Op(
    name="misbehaving",
    sizes={"M": Size("Rows"), "N": Size("Columns")},
    presets={"default": Preset({"M": 6, "N": 9})},
    inputs=lambda draw, M, N: {"x": draw.normal(M, N)},
    reference=double,
    candidates={each.__name__: each for each in CANDIDATES}
    | {"wrong_shape": lambda x: 2 * x[1:], "wrong_dtype": lambda x: 2 * x.double(), "no_result": lambda x: None},
    outputs={"y": ("M", "N")},
    rule=Tolerance(1e-5, 1e-5),
)
