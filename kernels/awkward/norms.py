"""Norms over rows that round unlike their references."""

import torch
import triton
import triton.language as tl

from kernelscope.kernels.launchers import by_rows, load_row, load_weight, store_row

Tensor = torch.Tensor


@triton.jit
def _layer_norm(y_ptr: tl.tensor, x_ptr: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr) -> None:
    x = load_row(x_ptr, width, BLOCK)
    centred = tl.where(tl.arange(0, BLOCK) < width, x - tl.sum(x) / width, 0.0)
    store_row(y_ptr, centred * tl.rsqrt(tl.sum(centred * centred) / width + 1e-5), width, BLOCK)


def cancelling_mean(x: Tensor) -> Tensor:
    return by_rows(_layer_norm, x)


def more_exact(x: Tensor) -> Tensor:
    return by_rows(_layer_norm, x)


@triton.jit
def _narrow_steps(
    y_ptr: tl.tensor, x_ptr: tl.tensor, weight_ptr: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr
) -> None:
    x = load_row(x_ptr, width, BLOCK)
    dtype: tl.constexpr = y_ptr.dtype.element_ty
    normed = x.to(dtype) * tl.rsqrt(tl.sum(x * x) / width + 1e-5).to(dtype)
    store_row(y_ptr, normed * load_weight(weight_ptr, width, BLOCK).to(dtype), width, BLOCK)


def narrow_steps(x: Tensor, weight: Tensor) -> Tensor:
    return by_rows(_narrow_steps, x, weight)


@triton.jit
def _harmless_load(y_ptr: tl.tensor, x_ptr: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr) -> None:
    at = tl.arange(0, BLOCK)
    x = tl.where(at < width, tl.load(x_ptr + tl.program_id(0) * width + at).to(tl.float32), 0.0)
    store_row(y_ptr, x - tl.sum(x) / width, width, BLOCK)


def harmless_load(x: Tensor) -> Tensor:
    return by_rows(_harmless_load, x)
