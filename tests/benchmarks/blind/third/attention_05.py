import torch
import triton
import triton.language as tl
from torch import nn

HEADS = 2
SEQ = 64
DIM = 32
LEFT = 10
RIGHT = 3


class Model(nn.Module):
    """Local attention, with a window on both sides of each query."""

    def forward(self, q, k, v):
        scores = q.float() @ k.float().transpose(1, 2) * q.shape[-1] ** -0.5
        keep = torch.ones_like(scores, dtype=torch.bool).tril(RIGHT).triu(-LEFT)
        return (scores.masked_fill(~keep, float("-inf")).softmax(-1) @ v.float()).to(q.dtype)


@triton.jit
def local_kernel(q_ptr, k_ptr, v_ptr, out_ptr, seq, left, right, scale, D: tl.constexpr, BLOCK: tl.constexpr):
    first = tl.program_id(0) * BLOCK
    base = tl.program_id(1) * seq * D
    rows = first + tl.arange(0, BLOCK)
    dims = tl.arange(0, D)
    q_offsets = base + rows[:, None] * D + dims[None, :]
    q = tl.load(q_ptr + q_offsets, mask=rows[:, None] < seq, other=0.0)
    top = tl.full([BLOCK], float("-inf"), tl.float32)
    total = tl.zeros([BLOCK], tl.float32)
    acc = tl.zeros([BLOCK, D], tl.float32)
    lo = tl.maximum(first - left, 0) // BLOCK * BLOCK
    hi = tl.minimum(first + BLOCK + right, seq)
    for start in range(lo, hi, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        kv_offsets = base + cols[:, None] * D + dims[None, :]
        k = tl.load(k_ptr + kv_offsets, mask=cols[:, None] < seq, other=0.0)
        v = tl.load(v_ptr + kv_offsets, mask=cols[:, None] < seq, other=0.0)
        distance = rows[:, None] - cols[None, :]
        keep = (distance <= left) & (distance >= -right) & (cols[None, :] < seq)
        scores = tl.where(keep, tl.dot(q, tl.trans(k)) * scale, float("-inf"))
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
        heads, seq, dim = q.shape
        out = torch.empty_like(q)
        local_kernel[(triton.cdiv(seq, 16), heads)](q, k, v, out, seq, LEFT, RIGHT, dim**-0.5, D=dim, BLOCK=16)
        return out


def get_inputs():
    return [torch.randn(HEADS, SEQ, DIM).half() for _ in range(3)]


def get_init_inputs():
    return []
