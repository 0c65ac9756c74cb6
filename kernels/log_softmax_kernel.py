"""Log-softmax. One program reduces a whole row, in tiles of a fixed size, so its bits never depend on the batch."""

import torch
import triton
import triton.language as tl

from kernelscope.kernels.checks import require

Tensor = torch.Tensor


@triton.jit
def row_statistics(row_ptr: tl.tensor, V: tl.tensor, BLOCK: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """The maximum, and the log of the sum of exp(x - maximum). They stay apart, or a large maximum would swallow it."""
    largest = tl.full((BLOCK,), -float("inf"), tl.float32)
    for start in range(0, V, BLOCK):
        at = start + tl.arange(0, BLOCK)
        largest = tl.maximum(largest, tl.load(row_ptr + at, at < V, -float("inf")).to(tl.float32))
    maximum = tl.max(largest)
    total = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, V, BLOCK):
        at = start + tl.arange(0, BLOCK)
        total += tl.exp(tl.load(row_ptr + at, at < V, -float("inf")).to(tl.float32) - maximum)
    return maximum, tl.log(tl.sum(total))


@triton.jit
def _log_softmax(x_ptr: tl.tensor, y_ptr: tl.tensor, V: tl.tensor, BLOCK: tl.constexpr) -> None:
    row = tl.program_id(0).to(tl.int64) * V
    maximum, log_total = row_statistics(x_ptr + row, V, BLOCK)
    for start in range(0, V, BLOCK):
        at = start + tl.arange(0, BLOCK)
        tl.store(y_ptr + row + at, tl.load(x_ptr + row + at, at < V).to(tl.float32) - maximum - log_total, at < V)


def log_softmax_kernel(x: Tensor, dim: int = -1) -> Tensor:
    require(dim in (-1, x.dim() - 1), f"only the last axis is supported, not {dim}")
    y, V = x.new_empty(x.shape), x.shape[-1]
    _log_softmax[(x.numel() // V,)](x.contiguous(), y, V, BLOCK=1024)
    return y
