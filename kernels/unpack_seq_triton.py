"""Each program owns a tile of one sequence's positions in the padded tensor, and copies those that are real."""

import math

import torch
import triton
import triton.language as tl

from kernelscope.kernels import checks
from kernelscope.kernels.checks import require
from kernelscope.kernels.pack_seq_triton import own_positions

Tensor = torch.Tensor


@triton.jit
def _unpack(
    packed_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    out_ptr: tl.tensor,
    longest: tl.tensor,
    width: tl.tensor,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    padded, flat, _, real = own_positions(lengths_ptr, longest, ROWS)
    for start in range(0, width, BLOCK):
        at = (start + tl.arange(0, BLOCK))[None, :]
        inside = real[:, None] & (at < width)
        tl.store(
            out_ptr + flat[:, None] * width + at, tl.load(packed_ptr + padded[:, None] * width + at, inside), inside
        )


def unpack_seq_triton(packed: Tensor, lengths: Tensor) -> Tensor:
    require(packed.dim() >= 3, "packed needs axes of sequences and positions, and at least one more")
    B, longest, *rest = packed.shape
    require(
        lengths.shape == (B,) and checks.within(lengths, 0, longest),
        f"each sequence needs a length from 0 to {longest}",
    )
    out = packed.new_empty(int(lengths.sum()), *rest)
    _unpack[(B * triton.cdiv(longest, 16),)](
        packed.contiguous(), lengths.contiguous(), out, longest, math.prod(rest), ROWS=16, BLOCK=128
    )
    return out
