"""Symmetric quantisation. One program for each token finds its largest magnitude, and then scales and rounds it."""

from typing import Any

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

from kernelscope.kernels.checks import require

Tensor = torch.Tensor
_SMALLEST_AMAX = tl.constexpr(1e-10)  # This keeps a row of zeros from dividing by 0.


@triton.jit
def row_scale(row_ptr: tl.tensor, D: tl.tensor, LIMIT: tl.constexpr, BLOCK: tl.constexpr) -> tl.tensor:
    """Returns the scale that takes the row's largest magnitude to LIMIT."""
    amax = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, D, BLOCK):
        at = start + tl.arange(0, BLOCK)
        amax = tl.maximum(amax, tl.abs(tl.load(row_ptr + at, at < D, 0.0).to(tl.float32)))
    return tl.maximum(tl.max(amax), _SMALLEST_AMAX) / LIMIT


@triton.jit
def _per_token_quant(
    x_ptr: tl.tensor,
    q_ptr: tl.tensor,
    scales_ptr: tl.tensor,
    D: tl.tensor,
    FP8: tl.constexpr,
    LIMIT: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    scale = row_scale(x_ptr + row * D, D, LIMIT, BLOCK)
    tl.store(scales_ptr + row, scale)
    # A product is cheaper than a quotient, but may round a value that lies halfway to its other neighbour.
    inverse = 1 / scale
    for start in range(0, D, BLOCK):
        at = start + tl.arange(0, BLOCK)
        scaled = tl.load(x_ptr + row * D + at, at < D, 0.0).to(tl.float32) * inverse
        if not FP8:  # A cast to fp8 rounds to nearest, but one to an integer truncates.
            scaled = libdevice.rint(scaled)
        tl.store(q_ptr + row * D + at, tl.clamp(scaled, -LIMIT, LIMIT).to(q_ptr.dtype.element_ty), at < D)


def per_token_quant(x: Tensor, fp8: bool = False, *, kernel: Any = _per_token_quant) -> tuple[Tensor, Tensor]:
    """Takes x as [T, D]. Returns its int8 or e4m3 values, and each row's scale in fp32."""
    require(x.dim() == 2 and x.shape[1] and x.is_floating_point(), "x must be a matrix of floats, with no empty rows")
    T, D = x.shape
    dtype, limit = (torch.float8_e4m3fn, 448.0) if fp8 else (torch.int8, 127.0)
    q, scales = x.new_empty(T, D, dtype=dtype), x.new_empty(T, dtype=torch.float32)
    kernel[(T,)](x.contiguous(), q, scales, D, FP8=fp8, LIMIT=limit, BLOCK=min(2048, triton.next_power_of_2(D)))
    return q, scales
