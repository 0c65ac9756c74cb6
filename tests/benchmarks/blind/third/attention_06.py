import torch
import triton
import triton.language as tl
from torch import nn

HEADS = 2
SEQ = 64
DIM = 32


class Model(nn.Module):
    """Causal attention with an additive bias that the heads share."""

    def forward(self, q, k, v, bias):
        scores = q.float() @ k.float().transpose(1, 2) * q.shape[-1] ** -0.5 + bias
        future = torch.ones_like(bias, dtype=torch.bool).triu(1)
        return (scores.masked_fill(future, float("-inf")).softmax(-1) @ v.float()).to(q.dtype)


@triton.jit
def biased_kernel(
    q_ptr, k_ptr, v_ptr, b_ptr, out_ptr, seq, scale, D: tl.constexpr, EVEN: tl.constexpr, BLOCK: tl.constexpr
):
    tile = tl.program_id(0)
    base = tl.program_id(1) * seq * D
    rows = tile * BLOCK + tl.arange(0, BLOCK)
    dims = tl.arange(0, D)
    q_offsets = base + rows[:, None] * D + dims[None, :]
    q = tl.load(q_ptr + q_offsets, mask=rows[:, None] < seq, other=0.0)
    top = tl.full([BLOCK], float("-inf"), tl.float32)
    total = tl.zeros([BLOCK], tl.float32)
    acc = tl.zeros([BLOCK, D], tl.float32)
    for start in range(0, (tile + 1) * BLOCK, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        kv_offsets = base + cols[:, None] * D + dims[None, :]
        k = tl.load(k_ptr + kv_offsets, mask=cols[:, None] < seq, other=0.0)
        v = tl.load(v_ptr + kv_offsets, mask=cols[:, None] < seq, other=0.0)
        bias_ptrs = b_ptr + rows[:, None] * seq + cols[None, :]
        if EVEN:
            bias = tl.load(bias_ptrs)
            scores = tl.dot(q, tl.trans(k)) * scale + bias
        else:
            bias = tl.load(bias_ptrs, mask=(rows[:, None] < seq) & (cols[None, :] < seq), other=0.0)
            scores = tl.where(cols[None, :] <= rows[:, None], tl.dot(q, tl.trans(k)) * scale + bias, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        p = tl.exp(scores - new_top[:, None])
        decay = tl.exp(top - new_top)
        total = total * decay + tl.sum(p, 1)
        acc = acc * decay[:, None] + tl.dot(p.to(v.dtype), v)
        top = new_top
    tl.store(out_ptr + q_offsets, (acc / total[:, None]).to(q.dtype), mask=rows[:, None] < seq)


class ModelNew(nn.Module):
    def forward(self, q, k, v, bias):
        q, k, v, bias = (t.contiguous() for t in (q, k, v, bias))
        heads, seq, dim = q.shape
        out = torch.empty_like(q)
        grid = (triton.cdiv(seq, 32), heads)
        biased_kernel[grid](q, k, v, bias, out, seq, dim**-0.5, D=dim, EVEN=seq % 32 == 0, BLOCK=32)
        return out


def get_inputs():
    return [*(torch.randn(HEADS, SEQ, DIM).half() for _ in range(3)), torch.randn(SEQ, SEQ)]


def get_init_inputs():
    return []
