import torch
import triton
import triton.language as tl
from torch import nn

BATCH = 2
HEADS = 2
SEQ = 40
DIM = 128


class Model(nn.Module):
    """Causal self-attention."""

    def forward(self, q, k, v):
        scores = q.float() @ k.float().transpose(-1, -2) * q.shape[-1] ** -0.5
        pos = torch.arange(q.shape[2], device=q.device)
        scores = scores.masked_fill(pos[None, :] > pos[:, None], float("-inf"))
        return (scores.softmax(-1) @ v.float()).to(q.dtype)


@triton.jit
def causal_kernel(q_ptr, k_ptr, v_ptr, out_ptr, seq, dim, scale, BLOCK: tl.constexpr, BD: tl.constexpr):
    tile = tl.program_id(0)
    base = tl.program_id(1) * seq * dim
    rows = tile * BLOCK + tl.arange(0, BLOCK)
    feats = tl.arange(0, BD)
    q_offsets = base + rows[:, None] * dim + feats[None, :]
    q_mask = (rows[:, None] < seq) & (feats[None, :] < dim)
    q = tl.load(q_ptr + q_offsets, mask=q_mask, other=0.0)
    top = tl.full([BLOCK], float("-inf"), tl.float32)
    total = tl.zeros([BLOCK], tl.float32)
    acc = tl.zeros([BLOCK, BD], tl.float32)
    for start in range(0, (tile + 1) * BLOCK, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        kv_offsets = base + cols[:, None] * dim + feats[None, :]
        kv_mask = (cols[:, None] < seq) & (feats[None, :] < dim)
        k = tl.load(k_ptr + kv_offsets, mask=kv_mask, other=0.0)
        v = tl.load(v_ptr + kv_offsets, mask=kv_mask, other=0.0)
        scores = tl.dot(q, tl.trans(k)) * scale
        scores = tl.where(cols[None, :] <= rows[:, None], scores, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        p = tl.exp(scores - new_top[:, None])
        decay = tl.exp(top - new_top)
        total = total * decay + tl.sum(p, 1)
        acc = acc * decay[:, None] + tl.dot(p.to(v.dtype), v)
        top = new_top
    tl.store(out_ptr + q_offsets, (acc / total[:, None]).to(q.dtype), mask=q_mask)


class ModelNew(nn.Module):
    def forward(self, q, k, v):
        q, k, v = (t.contiguous() for t in (q, k, v))
        batch, heads, seq, dim = q.shape
        out = torch.empty_like(q)
        grid = (triton.cdiv(seq, 16), batch * heads)
        causal_kernel[grid](q, k, v, out, seq, dim, dim**-0.5, BLOCK=16, BD=64)
        return out


def get_inputs():
    return [torch.randn(BATCH, HEADS, SEQ, DIM).half() for _ in range(3)]


def get_init_inputs():
    return []
