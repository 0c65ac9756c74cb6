"""Causal attention with linear position biases."""

import torch
import triton
import triton.language as tl
from torch import nn

BATCH = 2
HEADS = 4
SEQ_LEN = 72
HEAD_DIM = 32


class Model(nn.Module):
    def forward(self, q, k, v, slopes):
        pos = torch.arange(q.shape[2], device=q.device)
        age = pos[:, None] - pos[None, :]
        scores = q.float() @ k.float().mT * q.shape[-1] ** -0.5 - slopes[:, None, None] * age.abs()
        return (scores.masked_fill(age < 0, float("-inf")).softmax(-1) @ v.float()).to(q.dtype)


@triton.jit
def alibi_attention_kernel(Q, K, V, Slopes, Out, heads, seq_len, scale, D: tl.constexpr, BLOCK: tl.constexpr):
    LOG2E: tl.constexpr = 1.4426950408889634
    tile = tl.program_id(0)
    batch_head = tl.program_id(1)
    base = batch_head.to(tl.int64) * seq_len * D
    rows = tile * BLOCK + tl.arange(0, BLOCK)
    dims = tl.arange(0, D)
    q = tl.load(Q + base + rows[:, None] * D + dims[None, :], mask=rows[:, None] < seq_len, other=0.0)
    slope = tl.load(Slopes + batch_head % heads)
    row_max = tl.full([BLOCK], float("-inf"), tl.float32)
    row_sum = tl.zeros([BLOCK], tl.float32)
    acc = tl.zeros([BLOCK, D], tl.float32)
    for start in range(0, (tile + 1) * BLOCK, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        kt = tl.load(K + base + cols[None, :] * D + dims[:, None], mask=cols[None, :] < seq_len, other=0.0)
        relative = rows[:, None] - cols[None, :]
        scores = tl.dot(q, kt) * scale
        scores += slope * relative
        scores = tl.where(cols[None, :] <= rows[:, None], scores * LOG2E, float("-inf"))
        new_max = tl.maximum(row_max, tl.max(scores, 1))
        p = tl.exp2(scores - new_max[:, None])
        alpha = tl.exp2(row_max - new_max)
        v = tl.load(V + base + cols[:, None] * D + dims[None, :], mask=cols[:, None] < seq_len, other=0.0)
        acc = tl.dot(p.to(v.dtype), v, acc * alpha[:, None])
        row_sum = row_sum * alpha + tl.sum(p, 1)
        row_max = new_max
    out = (acc / row_sum[:, None]).to(Out.dtype.element_ty)
    tl.store(Out + base + rows[:, None] * D + dims[None, :], out, mask=rows[:, None] < seq_len)


class ModelNew(nn.Module):
    def forward(self, q, k, v, slopes):
        q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
        batch, heads, seq_len, dim = q.shape
        out = torch.empty_like(q)
        grid = (triton.cdiv(seq_len, 32), batch * heads)
        alibi_attention_kernel[grid](q, k, v, slopes, out, heads, seq_len, dim**-0.5, D=dim, BLOCK=32)
        return out


def get_inputs():
    q, k, v = (torch.randn(BATCH, HEADS, SEQ_LEN, HEAD_DIM, dtype=torch.float16) for _ in range(3))
    return [q, k, v, torch.exp2(-8.0 * torch.arange(1, HEADS + 1) / HEADS)]


def get_init_inputs():
    return []
