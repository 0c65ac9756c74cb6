"""Dropout that stores no mask. Philox gives each element a number from the seed and its offset, in both passes."""

from typing import Any

import torch
import triton
import triton.language as tl

from kernelscope.kernels.checks import require
from kernelscope.references.gradients import with_gradients

Tensor = torch.Tensor
_BLOCK = 1024


@triton.jit(do_not_specialize=["seed"])  # Otherwise some seeds would compile a kernel of their own.
def _dropout(
    x_ptr: tl.tensor,
    y_ptr: tl.tensor,
    count: tl.tensor,
    p: tl.tensor,
    scale: tl.tensor,
    seed: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at, at < count, 0.0).to(tl.float32)
    keep = tl.rand(seed, at) >= p
    tl.store(y_ptr + at, tl.where(keep, x * scale, 0.0).to(y_ptr.dtype.element_ty), at < count)


class _Dropout(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, kernel: Any, x: Tensor, p: float, seed: int) -> Tensor:
        context.arguments = kernel, p, seed
        y, scale = x.new_empty(x.shape), 1 / (1 - p) if p < 1 else 0.0
        # Offsets follow the row-major order, so that a gradient with other strides gets the same mask.
        kernel[(triton.cdiv(x.numel(), _BLOCK),)](x.contiguous(), y, x.numel(), p, scale, seed, BLOCK=_BLOCK)
        return y

    @staticmethod
    def backward(context: Any, d_out: Tensor) -> tuple[None, Tensor, None, None]:
        kernel, p, seed = context.arguments
        return None, seeded_dropout(d_out, p, seed, kernel), None, None


def seeded_dropout(x: Tensor, p: float, seed: int, kernel: Any = _dropout) -> Tensor:
    """Zeroes each element with probability p, and scales the rest by 1 / (1 − p). Autograd can differentiate it."""
    require(0 <= p <= 1, "p must be from 0 to 1")
    require(isinstance(seed, int) and 0 <= seed < 2**64, "seed must be an integer from 0 to 2^64 − 1")
    apply: Any = _Dropout.apply
    y: Tensor = apply(kernel, x, float(p), seed)
    return y


def dropout(x: Tensor, d_out: Tensor, p: float, seed: int, *, kernel: Any = _dropout) -> tuple[Tensor, ...]:
    """Returns y and dx."""
    require(d_out.shape == x.shape, "d_out must have the shape of x")
    return with_gradients(lambda leaf: seeded_dropout(leaf, p, seed, kernel), (x,), d_out)
