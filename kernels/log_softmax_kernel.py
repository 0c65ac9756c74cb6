"""Log-softmax. One program reduces a whole row, in tiles that follow its length, so no bit depends on the batch."""

import torch
import triton
import triton.language as tl

from kernelscope.kernels.checks import require

Tensor = torch.Tensor


@triton.jit
def row_statistics(row_ptr: tl.tensor, V: tl.tensor, BLOCK: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """The maximum, and the log of the sum of exp(x - maximum). They stay apart, or a large maximum would swallow it."""
    # One pass, in which each thread keeps a maximum and a total for its own 8 values, so no tile waits for another.
    largest, total = tl.full((BLOCK // 8,), -float("inf"), tl.float32), tl.zeros((BLOCK // 8,), tl.float32)
    for start in range(0, V, BLOCK):
        at = start + 8 * tl.arange(0, BLOCK // 8)[:, None] + tl.arange(0, 8)[None, :]
        x = tl.load(row_ptr + at, at < V, -float("inf")).to(tl.float32)
        larger = tl.maximum(largest, tl.max(x, 1))
        shift = tl.where(larger == -float("inf"), 0.0, larger)  # while all are -inf, taking that out would give NaN
        total = total * tl.exp(largest - shift) + tl.sum(tl.exp(x - shift[:, None]), 1)
        largest = larger
    maximum = tl.max(largest)
    return maximum, tl.log(tl.sum(total * tl.exp(largest - maximum)))


def row_tiling(V: int) -> dict[str, int]:
    """Few rows must fill the GPU, so a long one gets the largest program there is."""
    block = min(16384, max(256, triton.next_power_of_2(V)))
    return {"BLOCK": block, "num_warps": min(32, block // 256)}


@triton.jit
def _log_softmax(x_ptr: tl.tensor, y_ptr: tl.tensor, V: tl.tensor, BLOCK: tl.constexpr) -> None:
    row = tl.program_id(0).to(tl.int64) * V
    maximum, log_total = row_statistics(x_ptr + row, V, BLOCK)
    # Backwards, since the end of the row is the likeliest to be in the cache still.
    tiles = tl.cdiv(V, BLOCK)
    for tile in range(tiles):
        at = (tiles - 1 - tile) * BLOCK + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row + at, at < V, eviction_policy="evict_first").to(tl.float32)
        tl.store(y_ptr + row + at, x - maximum - log_total, at < V, eviction_policy="evict_first")


def log_softmax_kernel(x: Tensor, dim: int = -1) -> Tensor:
    require(dim in (-1, x.dim() - 1), f"only the last axis is supported, not {dim}")
    y, V = x.new_empty(x.shape), x.shape[-1]
    _log_softmax[(x.numel() // V,)](x.contiguous(), y, V, **row_tiling(V))
    return y
