"""Small Triton kernels whose logic, or whose rounding, a switch can spoil."""

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def _norm(x_ptr, y_ptr, real, count, WIDTH: tl.constexpr):
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    x = tl.load(x_ptr + at)
    tl.static_assert(x.dtype == tl.bfloat16)
    wide = x.to(tl.float32)
    tl.store(y_ptr + at, wide * libdevice.rsqrt(tl.sum(wide * wide) / count + real))


def norm(x, eps=1e-5, fewer=0):
    assert x.dtype == torch.bfloat16 and x.data_ptr() % 2 == 0
    y = torch.empty_like(x)
    _norm[(len(x),)](x, y, real=eps, count=x.shape[1] - fewer, WIDTH=x.shape[1])
    return y


@triton.jit
def _average(x_ptr, state_ptr, steps, WIDTH: tl.constexpr, HELD_IN: tl.constexpr):
    columns = tl.arange(0, WIDTH)
    state = tl.zeros((WIDTH,), tl.float32)
    for step in range(steps):
        x = tl.load(x_ptr + step * WIDTH + columns).to(tl.float32)
        state = state.to(HELD_IN).to(tl.float32)  # the cast
        state = 0.75 * state + 0.25 * x
    tl.store(state_ptr + columns, state)


def average(x, held_in=tl.float32):
    state = x.new_empty(x.shape[1], dtype=torch.float32)
    _average[(1,)](x, state, len(x), x.shape[1], held_in)
    return state


@triton.jit
def _cubed(x_ptr, y_ptr, SIDE: tl.constexpr, OPERANDS: tl.constexpr):
    at = tl.arange(0, SIDE)[:, None] * SIDE + tl.arange(0, SIDE)[None, :]
    x = tl.load(x_ptr + at)
    square = tl.dot(x, x, input_precision="ieee")
    tl.store(y_ptr + at, tl.dot(square.to(OPERANDS), x.to(OPERANDS)))  # the product


def cubed(x, operands=tl.bfloat16):
    y = torch.empty_like(x, dtype=torch.float32)
    _cubed[(1,)](x, y, len(x), operands)
    return y


@triton.jit
def _scatter(x_ptr, rows_ptr, y_ptr, WIDTH: tl.constexpr):
    columns = tl.arange(0, WIDTH)
    x = tl.load(x_ptr + tl.program_id(0) * WIDTH + columns)
    tl.atomic_add(y_ptr + tl.load(rows_ptr + tl.program_id(0)) * WIDTH + columns, x)  # the atomic


def scatter(x, rows):
    y = torch.zeros_like(x)
    _scatter[(len(x),)](x, rows, y, x.shape[1])
    return y


@triton.jit
def _special(x_ptr, y_ptr, SIZE: tl.constexpr, HOW: tl.constexpr):
    at = tl.arange(0, SIZE)
    x = tl.load(x_ptr + at)
    if HOW == "bits":
        y = (x.to(tl.int32, bitcast=True) & 0x7FFFFFFF).to(tl.float32, bitcast=True)
    elif HOW == "fp8":
        y = (x * 3).to(tl.float8e4nv).to(tl.float32)
    elif HOW == "exp2":
        y = tl.exp2(x * 1.4426950216)
    else:
        y = (x + 12582912.0) - 12582912.0  # In fp32 this rounds to a whole number.
    tl.store(y_ptr + at, y)


def special(x, how):
    y = torch.empty_like(x)
    _special[(1,)](x, y, x.numel(), how)
    return y
