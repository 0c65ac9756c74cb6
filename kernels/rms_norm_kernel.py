"""RMS norm. One program reduces a whole row, in tiles that follow its length, so no bit depends on the batch."""

import torch
import triton
import triton.language as tl

from kernelscope.kernels.checks import require

Tensor = torch.Tensor


@triton.jit
def _store_scaled(y_ptr: tl.tensor, x: tl.tensor, weight_ptr: tl.tensor, at: tl.tensor, D: tl.tensor) -> None:
    if weight_ptr is not None:
        x *= tl.load(weight_ptr + at, at < D).to(tl.float32)
    tl.store(y_ptr + at, x, at < D)  # The store is the only rounding.


@triton.jit
def _normalise(
    x_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    y_ptr: tl.tensor,
    D: tl.tensor,
    count: tl.tensor,
    eps: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64) * D
    # The first tile stays in registers, so most rows are read only once. In fp16, 256² would already overflow.
    first = tl.load(x_ptr + row + tl.arange(0, BLOCK), tl.arange(0, BLOCK) < D, 0.0).to(tl.float32)
    squares = first * first
    for start in range(BLOCK, D, BLOCK):
        at = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row + at, at < D, 0.0).to(tl.float32)
        squares += x * x
    scale = tl.rsqrt(tl.sum(squares) / count + eps)
    _store_scaled(y_ptr + row, first * scale, weight_ptr, tl.arange(0, BLOCK), D)
    for start in range(BLOCK, D, BLOCK):
        at = start + tl.arange(0, BLOCK)
        _store_scaled(y_ptr + row, tl.load(x_ptr + row + at, at < D).to(tl.float32) * scale, weight_ptr, at, D)


def normalise(x: Tensor, weight: Tensor | None, y: Tensor, count: int, eps: float) -> Tensor:
    """Returns y = x · weight / √(Σx² / count + ε)."""
    D = x.shape[-1]
    block = min(triton.next_power_of_2(D), 4096)
    _normalise[(x.numel() // D,)](
        x.contiguous(), weight, y, D, float(count), eps, BLOCK=block, num_warps=max(1, min(8, block // 256))
    )
    return y


def rms_norm_kernel(x: Tensor, weight: Tensor, eps: float = 1e-6) -> Tensor:
    D = x.shape[-1]
    require(weight.shape == (D,), f"weight must be [{D}], not {list(weight.shape)}")
    return normalise(x, weight.contiguous(), x.new_empty(x.shape), D, eps)
