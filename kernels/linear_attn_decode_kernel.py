"""One decoding step. Each program owns some value columns of one head's state, with all of its key rows."""

import torch
import triton
import triton.language as tl

from kernelscope.kernels import checks
from kernelscope.kernels.checks import require
from kernelscope.references.linear_attn_decode_kernel import stepped

Tensor = torch.Tensor


@triton.jit
def _decode(
    q_ptr: tl.tensor,
    k_ptr: tl.tensor,
    v_ptr: tl.tensor,
    caches_ptr: tl.tensor,
    slope_ptr: tl.tensor,
    slots_ptr: tl.tensor,
    out_ptr: tl.tensor,
    H: tl.tensor,
    D: tl.tensor,
    BLOCK_D: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    head = tl.program_id(0).to(tl.int64)  # This is batch * H + head.
    slot = tl.load(slots_ptr + head // H).to(tl.int64)
    rows, columns = tl.arange(0, BLOCK_D), tl.program_id(1) * TILE + tl.arange(0, TILE)
    out = tl.zeros((TILE,), tl.float32)
    if slot >= 0:
        q = tl.load(q_ptr + head * D + rows, rows < D, 0.0).to(tl.float32)
        k = tl.load(k_ptr + head * D + rows, rows < D, 0.0).to(tl.float32)
        v = tl.load(v_ptr + head * D + columns, columns < D, 0.0).to(tl.float32)
        cells = caches_ptr + ((slot * H + head % H) * D + rows[:, None]) * D + columns[None, :]
        inside = (rows[:, None] < D) & (columns[None, :] < D)
        decay = tl.exp(-tl.load(slope_ptr + head % H))
        state = decay * tl.load(cells, inside, 0.0).to(tl.float32) + k[:, None] * v[None, :]
        tl.store(cells, state, inside)
        out = tl.sum(q[:, None] * state, 0)  # This uses the state before the cache rounds it.
    tl.store(out_ptr + head * D + columns, out, columns < D)


def linear_attn_decode_kernel(
    q: Tensor, k: Tensor, v: Tensor, kv_caches: Tensor, slope_rate: Tensor, slot_idx: Tensor
) -> Tensor:
    B, H, _, D = q.shape
    checks.contiguous(kv_caches=kv_caches)
    require(q.shape == k.shape == v.shape == (len(slot_idx), H, 1, D), "q, k and v must be [B, H, 1, D]")
    require(kv_caches.shape[1:] == (H, D, D) and slope_rate.shape == (H,), "the caches and slopes must fit q")
    valid = checks.within(slot_idx, -1, len(kv_caches) - 1) and checks.distinct(slot_idx[slot_idx >= 0])
    require(valid, "each slot must be -1, or exist and be used once")
    out = q.new_empty(q.shape)
    tokens = (each.contiguous() for each in (q, k, v))
    _decode[B * H, triton.cdiv(D, 32)](
        *tokens,
        kv_caches,
        slope_rate.contiguous(),
        slot_idx.contiguous(),
        out,
        H,
        D,
        BLOCK_D=triton.next_power_of_2(D),
        TILE=32,
    )
    return out


STEPPED = stepped(linear_attn_decode_kernel)
