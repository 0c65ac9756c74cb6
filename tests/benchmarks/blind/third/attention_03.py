import torch
import triton
import triton.language as tl
from torch import nn

SEQ = 40
KV_HEADS = 2
GROUP = 3
DIM = 32


class Model(nn.Module):
    """Causal grouped-query attention, with tokens on the first axis."""

    def forward(self, q, k, v):
        group = q.shape[1] // k.shape[1]
        keys, values = (t.float().repeat_interleave(group, 1).transpose(0, 1) for t in (k, v))
        out = nn.functional.scaled_dot_product_attention(q.float().transpose(0, 1), keys, values, is_causal=True)
        return out.transpose(0, 1).to(q.dtype)


@triton.jit
def gqa_kernel(q_ptr, k_ptr, v_ptr, out_ptr, seq, heads, kv_heads, scale, D: tl.constexpr, BLOCK: tl.constexpr):
    tile = tl.program_id(0)
    head = tl.program_id(1)
    kv_head = head % kv_heads
    rows = tile * BLOCK + tl.arange(0, BLOCK)
    dims = tl.arange(0, D)
    q_offsets = (rows[:, None] * heads + head) * D + dims[None, :]
    q = tl.load(q_ptr + q_offsets, mask=rows[:, None] < seq, other=0.0)
    top = tl.full([BLOCK], float("-inf"), tl.float32)
    total = tl.zeros([BLOCK], tl.float32)
    acc = tl.zeros([BLOCK, D], tl.float32)
    for start in range(0, (tile + 1) * BLOCK, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        kv_offsets = (cols[:, None] * kv_heads + kv_head) * D + dims[None, :]
        k = tl.load(k_ptr + kv_offsets, mask=cols[:, None] < seq, other=0.0)
        v = tl.load(v_ptr + kv_offsets, mask=cols[:, None] < seq, other=0.0)
        scores = tl.dot(q, tl.trans(k)) * scale
        scores = tl.where(cols[None, :] <= rows[:, None], scores, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        p = tl.exp(scores - new_top[:, None])
        decay = tl.exp(top - new_top)
        total = total * decay + tl.sum(p, 1)
        acc = acc * decay[:, None] + tl.dot(p.to(v.dtype), v)
        top = new_top
    tl.store(out_ptr + q_offsets, (acc / total[:, None]).to(q.dtype), mask=rows[:, None] < seq)


class ModelNew(nn.Module):
    def forward(self, q, k, v):
        q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
        seq, heads, dim = q.shape
        out = torch.empty_like(q)
        gqa_kernel[(triton.cdiv(seq, 16), heads)](q, k, v, out, seq, heads, k.shape[1], dim**-0.5, D=dim, BLOCK=16)
        return out


def get_inputs():
    q = torch.randn(SEQ, KV_HEADS * GROUP, DIM).half()
    return [q, torch.randn(SEQ, KV_HEADS, DIM).half(), torch.randn(SEQ, KV_HEADS, DIM).half()]


def get_init_inputs():
    return []
