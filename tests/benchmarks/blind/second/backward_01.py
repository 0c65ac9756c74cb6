"""Causal attention of a short query block to a longer context, with gradients."""

import torch
import triton
import triton.language as tl
from torch import nn

HEADS = 2
Q_LEN = 24
KV_LEN = 56
HEAD_DIM = 32


class Model(nn.Module):
    def forward(self, q, k, v):
        scores = q.float() @ k.float().mT * q.shape[-1] ** -0.5
        future = torch.ones_like(scores, dtype=torch.bool).triu(k.shape[1] - q.shape[1] + 1)
        return (scores.masked_fill(future, float("-inf")).softmax(-1) @ v.float()).to(q.dtype)


@triton.jit
def softmax_step(scores, v, row_max, row_sum, acc):
    new_max = tl.maximum(row_max, tl.max(scores, 1))
    shift = tl.where(new_max == float("-inf"), 0.0, new_max)
    p = tl.exp(scores - shift[:, None])
    alpha = tl.exp(row_max - shift)
    acc = acc * alpha[:, None] + tl.dot(p.to(v.dtype), v)
    return new_max, row_sum * alpha + tl.sum(p, 1), acc


@triton.jit
def forward_kernel(Q, K, V, Out, Lse, q_len, k_len, scale, D: tl.constexpr, BLOCK: tl.constexpr):
    head = tl.program_id(1)
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    dims = tl.arange(0, D)
    q_offsets = (head * q_len + rows)[:, None] * D + dims[None, :]
    q = tl.load(Q + q_offsets, mask=rows[:, None] < q_len, other=0.0)
    row_max = tl.full([BLOCK], float("-inf"), tl.float32)
    row_sum = tl.zeros([BLOCK], tl.float32)
    acc = tl.zeros([BLOCK, D], tl.float32)
    for start in range(0, k_len, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        offsets = (head * k_len + cols)[:, None] * D + dims[None, :]
        k = tl.load(K + offsets, mask=cols[:, None] < k_len, other=0.0)
        v = tl.load(V + offsets, mask=cols[:, None] < k_len, other=0.0)
        scores = tl.where(cols[None, :] <= rows[:, None] + k_len - q_len, tl.dot(q, tl.trans(k)) * scale, float("-inf"))
        row_max, row_sum, acc = softmax_step(scores, v, row_max, row_sum, acc)
    tl.store(Out + q_offsets, (acc / row_sum[:, None]).to(Out.dtype.element_ty), mask=rows[:, None] < q_len)
    tl.store(Lse + head * q_len + rows, row_max + tl.log(row_sum), mask=rows < q_len)


@triton.jit
def backward_kernel(Q, K, V, DOut, Lse, Delta, DQ, DK, DV, q_len, k_len, scale, D: tl.constexpr, BLOCK: tl.constexpr):
    head = tl.program_id(1)
    cols = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    dims = tl.arange(0, D)
    kv_offsets = (head * k_len + cols)[:, None] * D + dims[None, :]
    k = tl.load(K + kv_offsets, mask=cols[:, None] < k_len, other=0.0)
    v = tl.load(V + kv_offsets, mask=cols[:, None] < k_len, other=0.0)
    dk = tl.zeros([BLOCK, D], tl.float32)
    dv = tl.zeros([BLOCK, D], tl.float32)
    for start in range(0, q_len, BLOCK):
        rows = start + tl.arange(0, BLOCK)
        live = rows < q_len
        offsets = (head * q_len + rows)[:, None] * D + dims[None, :]
        q = tl.load(Q + offsets, mask=live[:, None], other=0.0)
        dout = tl.load(DOut + offsets, mask=live[:, None], other=0.0)
        lse = tl.load(Lse + head * q_len + rows, mask=live, other=0.0)
        delta = tl.load(Delta + head * q_len + rows, mask=live, other=0.0)
        visible = live[:, None] & (rows[:, None] >= cols[None, :])
        p = tl.where(visible, tl.exp(tl.dot(q, tl.trans(k)) * scale - lse[:, None]), 0.0)
        ds = (p * (tl.dot(dout, tl.trans(v)) - delta[:, None]) * scale).to(q.dtype)
        dv += tl.dot(tl.trans(p.to(q.dtype)), dout)
        dk += tl.dot(tl.trans(ds), q)
        tl.atomic_add(DQ + offsets, tl.dot(ds, k), mask=live[:, None])
    tl.store(DK + kv_offsets, dk.to(DK.dtype.element_ty), mask=cols[:, None] < k_len)
    tl.store(DV + kv_offsets, dv.to(DV.dtype.element_ty), mask=cols[:, None] < k_len)


class Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v):
        heads, q_len, dim = q.shape
        out, lse = torch.empty_like(q), q.new_empty(heads, q_len, dtype=torch.float32)
        forward_kernel[(triton.cdiv(q_len, 16), heads)](q, k, v, out, lse, q_len, k.shape[1], dim**-0.5, dim, 16)
        ctx.save_for_backward(q, k, v, out, lse)
        return out

    @staticmethod
    def backward(ctx, dout):
        q, k, v, out, lse = ctx.saved_tensors
        dout = dout.contiguous()
        heads, k_len, dim = k.shape
        delta = (out.float() * dout.float()).sum(-1)
        dq, dk, dv = torch.zeros_like(q, dtype=torch.float32), torch.empty_like(k), torch.empty_like(v)
        grid = (triton.cdiv(k_len, 16), heads)
        backward_kernel[grid](q, k, v, dout, lse, delta, dq, dk, dv, q.shape[1], k_len, dim**-0.5, dim, 16)
        return dq.to(q.dtype), dk, dv


class ModelNew(nn.Module):
    def forward(self, q, k, v):
        return Attention.apply(q.contiguous(), k.contiguous(), v.contiguous())


def get_inputs():
    return [torch.randn(HEADS, n, HEAD_DIM, dtype=torch.float16) for n in (Q_LEN, KV_LEN, KV_LEN)]


def get_init_inputs():
    return []
