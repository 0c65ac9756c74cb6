"""RMS norm. One program reduces a whole row, in tiles of a fixed size, so its bits never depend on the batch."""

import torch
import triton
import triton.language as tl

from kernelscope.kernels.checks import require

Tensor = torch.Tensor


@triton.jit
def _rms_norm(
    x_ptr: tl.tensor, weight_ptr: tl.tensor, y_ptr: tl.tensor, D: tl.tensor, eps: tl.tensor, BLOCK: tl.constexpr
) -> None:
    row = tl.program_id(0).to(tl.int64) * D
    squares = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, D, BLOCK):
        at = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row + at, at < D, 0.0).to(tl.float32)
        squares += x * x
    scale = tl.rsqrt(tl.sum(squares) / D + eps)
    for start in range(0, D, BLOCK):
        at = start + tl.arange(0, BLOCK)
        x, weight = tl.load(x_ptr + row + at, at < D).to(tl.float32), tl.load(weight_ptr + at, at < D).to(tl.float32)
        tl.store(y_ptr + row + at, x * scale * weight, at < D)  # the store is the only rounding


def rms_norm_kernel(x: Tensor, weight: Tensor, eps: float = 1e-6) -> Tensor:
    y, D = x.new_empty(x.shape), x.shape[-1]
    require(weight.shape == (D,), f"weight must be [{D}], not {list(weight.shape)}")
    _rms_norm[(x.numel() // D,)](x.contiguous(), weight.contiguous(), y, D, eps, BLOCK=1024)
    return y
