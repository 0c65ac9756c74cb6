"""Dropout that drops each element at the right rate, but not independently of the others."""

import torch
import triton
import triton.language as tl

from kernelscope.kernels.dropout import dropout

Tensor = torch.Tensor


@triton.jit(do_not_specialize=["seed"])
def _repeated_mask(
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
    keep = tl.rand(seed, tl.arange(0, BLOCK)) >= p  # The fault: the counter lacks the block's offset.
    tl.store(y_ptr + at, tl.where(keep, x * scale, 0.0).to(y_ptr.dtype.element_ty), at < count)


def repeated_mask(x: Tensor, d_out: Tensor, p: float, seed: int) -> tuple[Tensor, ...]:
    return dropout(x, d_out, p, seed, kernel=_repeated_mask)
