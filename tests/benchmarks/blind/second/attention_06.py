"""Causal grouped-query attention for a decoder layer."""

import torch
import triton
import triton.language as tl
from torch import nn

BATCH = 1
Q_HEADS = 4
KV_HEADS = 2
SEQ_LEN = 96
HEAD_DIM = 64
SOFTCAP = 20.0


class Model(nn.Module):
    def __init__(self, softcap):
        super().__init__()
        self.softcap = softcap

    def forward(self, q, k, v):
        k, v = (t.float().repeat_interleave(q.shape[1] // t.shape[1], 1) for t in (k, v))
        scores = q.float() @ k.mT * q.shape[-1] ** -0.5
        scores = self.softcap * torch.tanh(scores / self.softcap)
        future = torch.ones_like(scores, dtype=torch.bool).triu(1)
        return (scores.masked_fill(future, float("-inf")).softmax(-1) @ v).to(q.dtype)


@triton.jit
def softmax_step(scores, v, row_max, row_sum, acc):
    new_max = tl.maximum(row_max, tl.max(scores, 1))
    shift = tl.where(new_max == float("-inf"), 0.0, new_max)
    p = tl.exp(scores - shift[:, None])
    alpha = tl.exp(row_max - shift)
    acc = acc * alpha[:, None] + tl.dot(p.to(v.dtype), v)
    return new_max, row_sum * alpha + tl.sum(p, 1), acc


@triton.jit
def prefill_kernel(Q, K, V, Out, seq_len, group, scale, D: tl.constexpr, BLOCK: tl.constexpr, CAP: tl.constexpr = 0.0):
    tile = tl.program_id(0)
    q_head = tl.program_id(1)
    q_base = q_head * seq_len * D
    kv_base = (q_head // group) * seq_len * D
    rows = tile * BLOCK + tl.arange(0, BLOCK)
    dims = tl.arange(0, D)
    q_offsets = q_base + rows[:, None] * D + dims[None, :]
    q = tl.load(Q + q_offsets, mask=rows[:, None] < seq_len, other=0.0)
    row_max = tl.full([BLOCK], float("-inf"), tl.float32)
    row_sum = tl.zeros([BLOCK], tl.float32)
    acc = tl.zeros([BLOCK, D], tl.float32)
    for start in range(0, (tile + 1) * BLOCK, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        kv_offsets = kv_base + cols[:, None] * D + dims[None, :]
        k = tl.load(K + kv_offsets, mask=cols[:, None] < seq_len, other=0.0)
        v = tl.load(V + kv_offsets, mask=cols[:, None] < seq_len, other=0.0)
        scores = tl.dot(q, tl.trans(k)) * scale
        if CAP > 0:
            scores = CAP * (2 * tl.sigmoid(2 * scores / CAP) - 1)
        scores = tl.where(cols[None, :] <= rows[:, None], scores, float("-inf"))
        row_max, row_sum, acc = softmax_step(scores, v, row_max, row_sum, acc)
    out = acc / row_sum[:, None]
    tl.store(Out + q_offsets, out.to(Out.dtype.element_ty), mask=rows[:, None] < seq_len)


def prefill(q, k, v, scale=None, softcap=0.0):
    batch, heads, seq_len, dim = q.shape
    scale = dim**-0.5 if scale is None else scale
    out = torch.empty_like(q)
    grid = (triton.cdiv(seq_len, 32), batch * heads)
    prefill_kernel[grid](q, k, v, out, seq_len, heads // k.shape[1], scale, D=dim, BLOCK=32)
    return out


class ModelNew(nn.Module):
    def __init__(self, softcap):
        super().__init__()
        self.softcap = softcap

    def forward(self, q, k, v):
        return prefill(q.contiguous(), k.contiguous(), v.contiguous(), softcap=self.softcap)


def get_inputs():
    q = 3 * torch.randn(BATCH, Q_HEADS, SEQ_LEN, HEAD_DIM, dtype=torch.bfloat16)
    k = 2 * torch.randn(BATCH, KV_HEADS, SEQ_LEN, HEAD_DIM, dtype=torch.bfloat16)
    return [q, k, torch.randn_like(k)]


def get_init_inputs():
    return [SOFTCAP]
