"""Log-softmax. One program reduces a whole row, in tiles that follow its length, so no bit depends on the batch."""

import torch
import triton
import triton.language as tl

from kernelscope.kernels.checks import require

Tensor = torch.Tensor


@triton.jit
def _tile(start: tl.tensor, BLOCK: tl.constexpr) -> tl.tensor:
    """Returns a tile's offsets, in runs of 8 values, each of which one thread reads at once."""
    return start + 8 * tl.arange(0, BLOCK // 8)[:, None] + tl.arange(0, 8)[None, :]


@triton.jit
def load_tile(
    row_ptr: tl.tensor, start: tl.tensor, V: tl.tensor, BLOCK: tl.constexpr, LAST_USE: tl.constexpr
) -> tl.tensor:
    at = _tile(start, BLOCK)
    if LAST_USE:
        tile = tl.load(row_ptr + at, at < V, -float("inf"), eviction_policy="evict_first")
    else:
        tile = tl.load(row_ptr + at, at < V, -float("inf"))
    return tile


@triton.jit
def _add_tile(tile: tl.tensor, largest: tl.tensor, total: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    x = tile.to(tl.float32)
    larger = tl.maximum(largest, tl.max(x, 1))
    shift = tl.where(larger == -float("inf"), 0.0, larger)  # Subtracting -inf from -inf would give NaN.
    return larger, total * tl.exp(largest - shift) + tl.sum(tl.exp(x - shift[:, None]), 1)


@triton.jit
def row_statistics(
    first: tl.tensor, row_ptr: tl.tensor, V: tl.tensor, BLOCK: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Returns the maximum and the log of the sum of exp(x - maximum), apart, or a large maximum would swallow it."""
    # Each thread keeps a maximum and a total of its own through one pass, so no tile waits for another.
    nothing = tl.zeros((BLOCK // 8,), tl.float32)
    largest, total = _add_tile(first, nothing - float("inf"), nothing)
    for start in range(BLOCK, V, BLOCK):
        largest, total = _add_tile(load_tile(row_ptr, start, V, BLOCK, LAST_USE=False), largest, total)
    maximum = tl.max(largest)
    return maximum, tl.log(tl.sum(total * tl.exp(largest - maximum)))


def row_tiling(V: int) -> dict[str, int]:
    """Returns the tiling of a row. Few rows must fill the GPU, so a long one gets the largest program there is."""
    block = min(16384, max(256, triton.next_power_of_2(V)))
    return {"BLOCK": block, "num_warps": min(32, block // 256)}


@triton.jit
def _log_softmax(x_ptr: tl.tensor, y_ptr: tl.tensor, V: tl.tensor, BLOCK: tl.constexpr) -> None:
    row = tl.program_id(0).to(tl.int64) * V
    # The first tile stays in registers, which leaves the cache enough room for the rest of each long row.
    first = load_tile(x_ptr + row, 0, V, BLOCK, LAST_USE=True)
    maximum, log_total = row_statistics(first, x_ptr + row, V, BLOCK)
    tiles = tl.cdiv(V, BLOCK)
    for back in range(1, tiles):  # The end of the row is the likeliest to be in the cache still.
        start = (tiles - back) * BLOCK
        x, at = load_tile(x_ptr + row, start, V, BLOCK, LAST_USE=True), _tile(start, BLOCK)
        tl.store(y_ptr + row + at, x.to(tl.float32) - maximum - log_total, at < V, eviction_policy="evict_first")
    at = _tile(0, BLOCK)
    tl.store(y_ptr + row + at, first.to(tl.float32) - maximum - log_total, at < V, eviction_policy="evict_first")


def log_softmax_kernel(x: Tensor, dim: int = -1) -> Tensor:
    require(dim in (-1, x.dim() - 1), f"only the last axis is supported, not {dim}")
    y, V = x.new_empty(x.shape), x.shape[-1]
    _log_softmax[(x.numel() // V,)](x.contiguous(), y, V, **row_tiling(V))
    return y
