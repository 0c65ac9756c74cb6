"""y = x / √(Σx² + ε). One program for each row, which it reads twice, a tile at a time."""

import torch
import triton
import triton.language as tl

Tensor = torch.Tensor


@triton.jit
def _l2norm(x_ptr: tl.tensor, y_ptr: tl.tensor, D: tl.tensor, eps: tl.tensor, BLOCK: tl.constexpr) -> None:
    row = tl.program_id(0).to(tl.int64) * D
    squares = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, D, BLOCK):
        at = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row + at, at < D, 0.0).to(tl.float32)  # in fp16, 256² already overflows
        squares += x * x
    scale = tl.rsqrt(tl.sum(squares) + eps)
    for start in range(0, D, BLOCK):
        at = start + tl.arange(0, BLOCK)
        tl.store(y_ptr + row + at, tl.load(x_ptr + row + at, at < D).to(tl.float32) * scale, at < D)


def l2norm_fwd(x: Tensor, eps: float = 1e-6, dtype: torch.dtype | None = None) -> Tensor:
    y, D = x.new_empty(x.shape, dtype=dtype), x.shape[-1]
    _l2norm[(x.numel() // D,)](x.contiguous(), y, D, eps, BLOCK=min(triton.next_power_of_2(D), 4096))
    return y
