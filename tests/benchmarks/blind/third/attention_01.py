import torch
import triton
import triton.language as tl
from torch import nn

BATCH = 2
HEADS = 3
SEQ = 48
DIM = 32


class Model(nn.Module):
    """Full self-attention."""

    def forward(self, q, k, v):
        scores = q.float() @ k.float().transpose(-1, -2) * q.shape[-1] ** -0.5
        return (scores.softmax(-1) @ v.float()).to(q.dtype)


@triton.jit
def attention_kernel(q_ptr, k_ptr, v_ptr, out_ptr, heads, seq, scale, D: tl.constexpr, BLOCK: tl.constexpr):
    batch = tl.program_id(1) // heads
    head = tl.program_id(1) % heads
    first = batch + head * seq
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    dims = tl.arange(0, D)
    q_offsets = (first + rows)[:, None] * D + dims[None, :]
    q = tl.load(q_ptr + q_offsets, mask=rows[:, None] < seq, other=0.0)
    top = tl.full([BLOCK], float("-inf"), tl.float32)
    total = tl.zeros([BLOCK], tl.float32)
    acc = tl.zeros([BLOCK, D], tl.float32)
    for start in range(0, seq, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        kv_offsets = (first + cols)[:, None] * D + dims[None, :]
        k = tl.load(k_ptr + kv_offsets, mask=cols[:, None] < seq, other=0.0)
        v = tl.load(v_ptr + kv_offsets, mask=cols[:, None] < seq, other=0.0)
        scores = tl.where(cols[None, :] < seq, tl.dot(q, tl.trans(k)) * scale, float("-inf"))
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
        batch, heads, seq, dim = q.shape
        out = torch.empty_like(q)
        grid = (triton.cdiv(seq, 32), batch * heads)
        attention_kernel[grid](q, k, v, out, heads, seq, dim**-0.5, D=dim, BLOCK=32)
        return out


def get_inputs():
    return [torch.randn(BATCH, HEADS, SEQ, DIM).half() for _ in range(3)]


def get_init_inputs():
    return []
