"""Sums and scans, each with one fault."""

import torch
import triton
import triton.language as tl

from kernelscope.kernels.launchers import (
    by_rows,
    load_row,
    store_row,
)

Tensor = torch.Tensor


@triton.jit
def _exclusive_scan(y_ptr: tl.tensor, x_ptr: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr) -> None:
    x = load_row(x_ptr, width, BLOCK)
    store_row(y_ptr, tl.cumsum(x) - x, width, BLOCK)  # The fault: each element is left out of its own sum.


def exclusive_scan(x: Tensor) -> Tensor:
    return by_rows(_exclusive_scan, x)


@triton.jit
def _overread_row(y_ptr: tl.tensor, x_ptr: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr) -> None:
    at = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + tl.program_id(0) * width + at).to(tl.float32)
    mean = tl.sum(x * (at < width)) / width  # The fault: 0 times whatever lies past the end may be NaN.
    store_row(y_ptr, x - mean, width, BLOCK)


def overread_row(x: Tensor) -> Tensor:
    return by_rows(_overread_row, x)


@triton.jit
def _mean_over_tile(y_ptr: tl.tensor, x_ptr: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr) -> None:
    tl.store(y_ptr + tl.program_id(0), tl.sum(load_row(x_ptr, width, BLOCK)) / BLOCK)  # The fault: BLOCK is not width.


def mean_over_tile(x: Tensor) -> Tensor:
    y = x.new_empty(len(x))
    _mean_over_tile[(len(x),)](y, x.contiguous(), x.shape[1], BLOCK=triton.next_power_of_2(x.shape[1]))
    return y
