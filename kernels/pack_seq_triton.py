"""Each program owns a tile of one sequence's positions in the padded tensor."""

import math

import torch
import triton
import triton.language as tl

from kernelscope.kernels.checks import require

Tensor = torch.Tensor


@triton.jit
def own_positions(
    lengths_ptr: tl.tensor, longest: tl.tensor, ROWS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """Returns the rows of this program's positions in the padded and the flat tensor, and whether each exists there."""
    tiles = tl.cdiv(longest, ROWS)
    b, t = tl.program_id(0) // tiles, tl.program_id(0) % tiles * ROWS + tl.arange(0, ROWS)
    before = tl.zeros((128,), tl.int64)
    for start in range(0, b, 128):
        earlier = start + tl.arange(0, 128)
        before += tl.load(lengths_ptr + earlier, earlier < b, 0)
    return b.to(tl.int64) * longest + t, tl.sum(before) + t, t < longest, t < tl.load(lengths_ptr + b)


@triton.jit
def _pack(
    x_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    packed_ptr: tl.tensor,
    longest: tl.tensor,
    width: tl.tensor,
    pad: tl.tensor,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    padded, flat, in_padded, in_flat = own_positions(lengths_ptr, longest, ROWS)
    for start in range(0, width, BLOCK):
        at = (start + tl.arange(0, BLOCK))[None, :]
        values = tl.load(x_ptr + flat[:, None] * width + at, in_flat[:, None] & (at < width), pad)
        tl.store(packed_ptr + padded[:, None] * width + at, values, in_padded[:, None] & (at < width))


def pack_seq_triton(x: Tensor, lengths: Tensor, pad_value: float = -math.inf) -> Tensor:
    require(x.dim() >= 2, "x needs an axis of tokens, and at least one more")
    require((lengths >= 0).all() and lengths.sum() == len(x), "the lengths must add up to the number of tokens")
    longest = int(lengths.max())
    packed = x.new_empty(len(lengths), longest, *x.shape[1:])
    grid = (len(lengths) * triton.cdiv(longest, 16),)
    _pack[grid](
        x.contiguous(),
        lengths.contiguous(),
        packed,
        longest,
        math.prod(x.shape[1:]),
        float(pad_value),
        ROWS=16,
        BLOCK=128,
    )
    return packed
