"""Kernels with one program for each row, or for each run of elements."""

import torch
import triton
import triton.language as tl

from kernelscope.kernels.launchers import by_elements, by_rows, load_row, load_weight, own_elements, store_row

Tensor = torch.Tensor


@triton.jit
def _silu(y_ptr: tl.tensor, x_ptr: tl.tensor, count: tl.tensor) -> None:
    at = own_elements()
    x = tl.load(x_ptr + at, at < count).to(tl.float32)
    tl.store(y_ptr + at, x * tl.sigmoid(x), at < count)


def silu(x: Tensor) -> Tensor:
    return by_elements(_silu, x)


@triton.jit
def _rms_norm(y_ptr: tl.tensor, x_ptr: tl.tensor, weight_ptr: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr) -> None:
    x = load_row(x_ptr, width, BLOCK)
    store_row(y_ptr, x * tl.rsqrt(tl.sum(x * x) / width + 1e-5) * load_weight(weight_ptr, width, BLOCK), width, BLOCK)


def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    return by_rows(_rms_norm, x, weight)


@triton.jit
def _affine(
    y_ptr: tl.tensor,
    x_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    width: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    y = load_row(x_ptr, width, BLOCK) * load_weight(weight_ptr, width, BLOCK) + load_weight(bias_ptr, width, BLOCK)
    store_row(y_ptr, y, width, BLOCK)


def affine(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return by_rows(_affine, x, weight, bias)


@triton.jit
def _mean(y_ptr: tl.tensor, x_ptr: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr) -> None:
    tl.store(y_ptr + tl.program_id(0), tl.sum(load_row(x_ptr, width, BLOCK)) / width)


def mean(x: Tensor) -> Tensor:
    y = x.new_empty(len(x))
    _mean[(len(x),)](y, x.contiguous(), x.shape[1], BLOCK=triton.next_power_of_2(x.shape[1]))
    return y
