"""Attention within a block. Each program owns a tile of one block's queries, and walks the keys up to them."""

import torch
import triton
import triton.language as tl

from kernelscope.kernels.checks import require
from kernelscope.kernels.linear import load_rows, store_tile

Tensor = torch.Tensor


@triton.jit
def _diagonal(
    q_ptr: tl.tensor,
    k_ptr: tl.tensor,
    v_ptr: tl.tensor,
    s_ptr: tl.tensor,
    o_ptr: tl.tensor,
    H: tl.tensor,
    N: tl.tensor,
    D: tl.tensor,
    E: tl.tensor,
    C: tl.tensor,
    TILE: tl.constexpr,
    BLOCK_D: tl.constexpr,
    BLOCK_E: tl.constexpr,
) -> None:
    tiles, blocks = tl.cdiv(C, TILE), tl.cdiv(N, C)
    tile, block = tl.program_id(0) % tiles, tl.program_id(0) // tiles % blocks
    head = (tl.program_id(0) // (tiles * blocks)).to(tl.int64)  # This is batch * H + head.
    first, length = head * N + block * C, tl.minimum(C, N - block * C)
    s = tl.load(s_ptr + head % H)
    i, ds, es = tile * TILE + tl.arange(0, TILE), tl.arange(0, BLOCK_D), tl.arange(0, BLOCK_E)
    q = load_rows(q_ptr + first * D, i, ds, length, D)
    o = tl.zeros((TILE, BLOCK_E), tl.float32)
    for start in range(0, tl.minimum((tile + 1) * TILE, length), TILE):
        j = start + tl.arange(0, TILE)
        scores = tl.dot(q, tl.trans(load_rows(k_ptr + first * D, j, ds, length, D)), input_precision="ieee")
        distance = i[:, None] - j[None, :]
        decay = tl.exp(tl.where(distance >= 0, -s * distance, -float("inf")))  # The mask comes first, or exp overflows.
        v = load_rows(v_ptr + first * E, j, es, length, E).to(tl.float32)
        o = tl.dot(scores * decay, v, o, input_precision="ieee")
    store_tile(o_ptr + first * E, o, i, es, length, E)


def fwd_diag_kernel(q: Tensor, k: Tensor, v: Tensor, s: Tensor, C: int) -> Tensor:
    (B, H, N, D), E = q.shape, v.shape[-1]
    require(k.shape == q.shape and v.shape[:3] == (B, H, N) and s.shape == (H,), "q, k, v and s must fit each other")
    o = v.new_empty(v.shape)
    block_d, block_e = (max(16, triton.next_power_of_2(each)) for each in (D, E))
    grid = (B * H * triton.cdiv(N, C) * triton.cdiv(C, 32),)
    _diagonal[grid](
        *(each.contiguous() for each in (q, k, v, s)),
        o,
        H,
        N,
        D,
        E,
        C,
        TILE=32,
        BLOCK_D=block_d,
        BLOCK_E=block_e,
        num_stages=2,
    )
    return o
