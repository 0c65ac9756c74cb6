"""Each program owns a tile of one block's positions, and multiplies their queries by that block's state."""

import torch
import triton
import triton.language as tl

from kernelscope.kernels import checks
from kernelscope.kernels.checks import require
from kernelscope.kernels.linear import load_rows, store_tile

Tensor = torch.Tensor


@triton.jit
def _earlier(
    q_ptr: tl.tensor,
    output_ptr: tl.tensor,
    s_ptr: tl.tensor,
    kv_ptr: tl.tensor,
    H: tl.tensor,
    N: tl.tensor,
    D: tl.tensor,
    E: tl.tensor,
    C: tl.tensor,
    TILE: tl.constexpr,
    BLOCK_E: tl.constexpr,
) -> None:
    tiles, blocks = tl.cdiv(C, TILE), tl.cdiv(N, C)
    tile, block = tl.program_id(0) % tiles, tl.program_id(0) // tiles % blocks
    head = (tl.program_id(0) // (tiles * blocks)).to(tl.int64)  # This is batch * H + head.
    first, length = head * N + block * C, tl.minimum(C, N - block * C)
    i, es = tile * TILE + tl.arange(0, TILE), tl.arange(0, BLOCK_E)
    total = tl.zeros((TILE, BLOCK_E), tl.float32)
    for start in range(0, D, TILE):
        ds = start + tl.arange(0, TILE)
        state = load_rows(kv_ptr + (head * blocks + block) * D * E, ds, es, D, E)
        total = tl.dot(load_rows(q_ptr + first * D, i, ds, length, D), state, total, input_precision="ieee")
    decay = tl.exp(-tl.load(s_ptr + head % H) * i)
    before = load_rows(output_ptr + first * E, i, es, length, E).to(tl.float32)
    store_tile(output_ptr + first * E, before + decay[:, None] * total, i, es, length, E)


def fwd_none_diag_kernel(q: Tensor, output: Tensor, s: Tensor, kv: Tensor, C: int) -> Tensor:
    (B, H, N, D), E = q.shape, output.shape[-1]
    checks.contiguous(output=output)
    fits = kv.shape == (B, H, triton.cdiv(N, C), D, E) and output.shape[:3] == (B, H, N) and s.shape == (H,)
    require(fits, "q, output, s and kv must fit each other, with one state for each block")
    dtype = torch.promote_types(q.dtype, kv.dtype)  # tl.dot needs one dtype, and an fp32 state must not be rounded.
    grid = (B * H * triton.cdiv(N, C) * triton.cdiv(C, 32),)
    _earlier[grid](
        q.to(dtype).contiguous(),
        output,
        s.contiguous(),
        kv.to(dtype).contiguous(),
        H,
        N,
        D,
        E,
        C,
        TILE=32,
        BLOCK_E=max(16, triton.next_power_of_2(E)),
    )
    return output
