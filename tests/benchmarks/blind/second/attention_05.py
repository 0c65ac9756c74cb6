"""Bidirectional attention on the output of a fused QKV projection."""

import torch
import triton
import triton.language as tl
from torch import nn

BATCH = 2
SEQ_LEN = 80
HEADS = 3
HEAD_DIM = 32


class Model(nn.Module):
    def forward(self, qkv):
        q, k, v = (t.transpose(1, 2).float() for t in qkv.unbind(2))
        out = (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v
        return out.transpose(1, 2).to(qkv.dtype)


@triton.jit
def softmax_step(scores, v, row_max, row_sum, acc):
    new_max = tl.maximum(row_max, tl.max(scores, 1))
    shift = tl.where(new_max == float("-inf"), 0.0, new_max)
    p = tl.exp(scores - shift[:, None])
    alpha = tl.exp(row_max - shift)
    acc = acc * alpha[:, None] + tl.dot(p.to(v.dtype), v)
    return new_max, row_sum * alpha + tl.sum(p, 1), acc


@triton.jit
def attention_kernel(Q, K, V, Out, seq_len, scale, stride_b, stride_t, stride_h, D: tl.constexpr, BLOCK: tl.constexpr):
    tile, head, batch = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    base = batch * stride_b + head * stride_h
    rows = tile * BLOCK + tl.arange(0, BLOCK)
    dims = tl.arange(0, D)
    row_offsets = base + rows[:, None] * stride_t + dims[None, :]
    q = tl.load(Q + row_offsets, mask=rows[:, None] < seq_len, other=0.0)
    row_max = tl.full([BLOCK], float("-inf"), tl.float32)
    row_sum = tl.zeros([BLOCK], tl.float32)
    acc = tl.zeros([BLOCK, D], tl.float32)
    for start in range(0, seq_len, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        col_ok = cols < seq_len
        col_offsets = base + cols[:, None] * stride_t + dims[None, :]
        k = tl.load(K + col_offsets, mask=col_ok[:, None], other=0.0)
        v = tl.load(V + col_offsets, mask=col_ok[:, None], other=0.0)
        scores = tl.where(col_ok[None, :], tl.dot(q, tl.trans(k)) * scale, float("-inf"))
        row_max, row_sum, acc = softmax_step(scores, v, row_max, row_sum, acc)
    out = acc / row_sum[:, None]
    tl.store(Out + row_offsets, out.to(Out.dtype.element_ty), mask=rows[:, None] < seq_len)


def smoothed_attention(q, k, v):
    batch, seq_len, heads, dim = q.shape
    q = q.contiguous()
    # Softmax is invariant to a common offset of the keys.
    k = (k - k.mean(1, keepdim=True)).contiguous()
    out = torch.empty_like(q)
    grid = (triton.cdiv(seq_len, 32), heads, batch)
    attention_kernel[grid](q, k, v, out, seq_len, dim**-0.5, *q.stride()[:3], D=dim, BLOCK=32)
    return out


class ModelNew(nn.Module):
    def forward(self, qkv):
        return smoothed_attention(*qkv.unbind(2))


def get_inputs():
    return [torch.randn(BATCH, SEQ_LEN, 3, HEADS, HEAD_DIM, dtype=torch.float16)]


def get_init_inputs():
    return []
