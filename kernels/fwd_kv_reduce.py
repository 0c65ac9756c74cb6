"""Each program owns a tile of one head's state, which it keeps in fp32 while it walks the blocks."""

import torch
import triton
import triton.language as tl

from kernelscope.kernels import checks
from kernelscope.kernels.checks import require

Tensor = torch.Tensor


@triton.jit
def _scan(
    s_ptr: tl.tensor,
    kv_ptr: tl.tensor,
    history_ptr: tl.tensor,
    H: tl.tensor,
    N: tl.tensor,
    C: tl.tensor,
    size: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    tiles, blocks = tl.cdiv(size, BLOCK), tl.cdiv(N, C)
    head = (tl.program_id(0) // tiles).to(tl.int64)  # This is batch * H + head.
    at = tl.program_id(0) % tiles * BLOCK + tl.arange(0, BLOCK)
    s = tl.load(s_ptr + head % H)
    state = tl.load(history_ptr + head * size + at, at < size).to(tl.float32)
    for block in range(blocks):
        pointers = kv_ptr + (head * blocks + block) * size + at
        summary = tl.load(pointers, at < size).to(tl.float32)
        tl.store(pointers, state, at < size)
        state = tl.exp(-s * tl.minimum(C, N - block * C)) * state + summary
    tl.store(history_ptr + head * size + at, state, at < size)


def fwd_kv_reduce(s: Tensor, kv: Tensor, kv_history: Tensor, N: int, C: int) -> Tensor:
    B, H, blocks, D, E = kv.shape
    checks.contiguous(kv=kv, kv_history=kv_history)
    require(blocks == triton.cdiv(N, C), f"kv has {blocks} blocks, but N and C make {triton.cdiv(N, C)}")
    require(kv_history.shape == (B, H, D, E) and s.shape == (H,), "kv, kv_history and s must fit each other")
    _scan[(B * H * triton.cdiv(D * E, 1024),)](s.contiguous(), kv, kv_history, H, N, C, D * E, BLOCK=1024)
    return kv_history
