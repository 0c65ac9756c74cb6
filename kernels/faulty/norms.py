"""Norms over rows, each with one fault."""

import torch
import triton
import triton.language as tl

from kernelscope.kernels.launchers import (
    by_rows,
    load_row,
    load_weight,
    store_row,
)

Tensor = torch.Tensor


@triton.jit
def _sample_variance(y_ptr: tl.tensor, x_ptr: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr) -> None:
    x = load_row(x_ptr, width, BLOCK)
    centred = tl.where(tl.arange(0, BLOCK) < width, x - tl.sum(x) / width, 0.0)
    variance = tl.sum(centred * centred) / (width - 1)  # The fault: it should divide by width.
    store_row(y_ptr, centred * tl.rsqrt(variance + 1e-5), width, BLOCK)


def sample_variance(x: Tensor) -> Tensor:
    return by_rows(_sample_variance, x)


@triton.jit
def _one_pass_variance(y_ptr: tl.tensor, x_ptr: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr) -> None:
    x = load_row(x_ptr, width, BLOCK)
    mean = tl.sum(x) / width
    variance = tl.sum(x * x) / width - mean * mean  # The fault: two huge terms cancel.
    store_row(y_ptr, (x - mean) * tl.rsqrt(variance + 1e-5), width, BLOCK)


def one_pass_variance(x: Tensor) -> Tensor:
    return by_rows(_one_pass_variance, x)


@triton.jit
def _padded_variance(y_ptr: tl.tensor, x_ptr: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr) -> None:
    x = load_row(x_ptr, width, BLOCK)
    centred = x - tl.sum(x) / width  # The fault: the lanes past the row are now -mean, not 0.
    store_row(y_ptr, centred * tl.rsqrt(tl.sum(centred * centred) / width + 1e-5), width, BLOCK)


def padded_variance(x: Tensor) -> Tensor:
    return by_rows(_padded_variance, x)


@triton.jit
def _epsilon_outside(
    y_ptr: tl.tensor, x_ptr: tl.tensor, weight_ptr: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr
) -> None:
    x = load_row(x_ptr, width, BLOCK)
    norm = tl.sqrt(tl.sum(x * x) / width) + 1e-5  # The fault: the epsilon belongs under the root.
    store_row(y_ptr, x / norm * load_weight(weight_ptr, width, BLOCK), width, BLOCK)


def epsilon_outside(x: Tensor, weight: Tensor) -> Tensor:
    return by_rows(_epsilon_outside, x, weight)


@triton.jit
def _half_squares(
    y_ptr: tl.tensor, x_ptr: tl.tensor, weight_ptr: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr
) -> None:
    x = load_row(x_ptr, width, BLOCK)
    squares = (x * x).to(tl.float16).to(tl.float32)  # The fault: above 256 a square overflows.
    y = x * tl.rsqrt(tl.sum(squares) / width + 1e-5)
    store_row(y_ptr, y * load_weight(weight_ptr, width, BLOCK), width, BLOCK)


def half_squares(x: Tensor, weight: Tensor) -> Tensor:
    return by_rows(_half_squares, x, weight)


@triton.jit
def _lost_bias(
    y_ptr: tl.tensor,
    x_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    width: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    y = load_row(x_ptr, width, BLOCK) * load_weight(weight_ptr, width, BLOCK)  # The fault: no bias is added.
    store_row(y_ptr, y, width, BLOCK)


def lost_bias(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return by_rows(_lost_bias, x, weight, bias)
