"""Cross attention to a short prompt, with its backward pass."""

import torch
import triton
import triton.language as tl
from torch import nn

HEADS = 3
Q_LEN = 50
KV_LEN = 20
HEAD_DIM = 32


class Model(nn.Module):
    def forward(self, q, k, v):
        scores = torch.einsum("qhd,khd->hqk", q.float(), k.float()) * q.shape[-1] ** -0.5
        return torch.einsum("hqk,khd->qhd", scores.softmax(-1), v.float()).to(q.dtype)


@triton.jit
def forward_kernel(Q, K, V, Out, Lse, stride_h, stride_t, n_q, n_k, scale, D: tl.constexpr, B: tl.constexpr):
    head = tl.program_id(1)
    rows, cols = tl.program_id(0) * B + tl.arange(0, B), tl.arange(0, B)
    dims = head * stride_h + tl.arange(0, D)[None, :]
    q = tl.load(Q + rows[:, None] * stride_t + dims, mask=rows[:, None] < n_q, other=0.0)
    k = tl.load(K + cols[:, None] * stride_t + dims, mask=cols[:, None] < n_k, other=0.0)
    v = tl.load(V + cols[:, None] * stride_t + dims, mask=cols[:, None] < n_k, other=0.0)
    s = tl.where(cols[None, :] < n_k, tl.dot(q, tl.trans(k)) * scale, float("-inf"))
    top = tl.max(s, 1)
    lse = top + tl.log(tl.sum(tl.exp(s - top[:, None]), 1))
    out = tl.dot(tl.exp(s - lse[:, None]).to(v.dtype), v)
    tl.store(Out + rows[:, None] * stride_t + dims, out.to(q.dtype), mask=rows[:, None] < n_q)
    tl.store(Lse + head * n_q + rows, lse, mask=rows < n_q)


@triton.jit
def delta_kernel(Out, DOut, Delta, n_rows, D: tl.constexpr, B: tl.constexpr):
    rows = tl.program_id(0) * B + tl.arange(0, B)
    ok = rows < n_rows
    offs = rows[:, None] * D + tl.arange(0, D)[None, :]
    o = tl.load(Out + offs, mask=ok[:, None], other=0.0).to(tl.float32)
    do = tl.load(DOut + offs, mask=ok[:, None], other=0.0).to(tl.float32)
    tl.store(Delta + rows, tl.sum(o * do, 1), mask=ok)


@triton.jit
def grad_kernel(
    Q, K, V, DOut, Lse, Delta, DQ, DK, DV, stride_h, stride_t, n_q, n_k, scale, D: tl.constexpr, B: tl.constexpr
):
    head = tl.program_id(0)
    cols = tl.arange(0, B)
    dims = head * stride_h + tl.arange(0, D)[None, :]
    kv_offs = cols[:, None] * stride_t + dims
    k = tl.load(K + kv_offs, mask=cols[:, None] < n_k, other=0.0)
    v = tl.load(V + kv_offs, mask=cols[:, None] < n_k, other=0.0)
    dk = tl.zeros([B, D], tl.float32)
    dv = tl.zeros([B, D], tl.float32)
    for start in range(0, n_q, B):
        rows = start + tl.arange(0, B)
        live = rows < n_q
        q_offs = rows[:, None] * stride_t + dims
        q = tl.load(Q + q_offs, mask=live[:, None], other=0.0)
        do = tl.load(DOut + q_offs, mask=live[:, None], other=0.0)
        lse = tl.load(Lse + head * n_q + rows, mask=live, other=0.0)
        delta = tl.load(Delta + head * n_q + rows, mask=live, other=0.0)
        p = tl.where(cols[None, :] < n_k, tl.exp(tl.dot(q, tl.trans(k)) * scale - lse[:, None]), 0.0)
        ds = (p * (tl.dot(do, tl.trans(v)) - delta[:, None]) * scale).to(q.dtype)
        dv += tl.dot(tl.trans(p.to(do.dtype)), do)
        dk += tl.dot(tl.trans(ds), q)
        tl.store(DQ + q_offs, tl.dot(ds, k).to(q.dtype), mask=live[:, None])
    tl.store(DK + kv_offs, dk.to(k.dtype), mask=cols[:, None] < n_k)
    tl.store(DV + kv_offs, dv.to(v.dtype), mask=cols[:, None] < n_k)


class CrossAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v):
        heads, n_q, dim = q.shape
        n_k = k.shape[1]
        ctx.block = max(32, triton.next_power_of_2(n_k))
        out = torch.empty_like(q)
        lse = torch.empty(heads, n_q, dtype=torch.float32, device=q.device)
        forward_kernel[(triton.cdiv(n_q, ctx.block), heads)](
            q, k, v, out, lse, *q.stride()[:2], n_q, n_k, dim**-0.5, D=dim, B=ctx.block
        )
        ctx.save_for_backward(q, k, v, out, lse)
        return out

    @staticmethod
    def backward(ctx, d_out):
        q, k, v, out, lse = ctx.saved_tensors
        heads, n_q, dim = q.shape
        d_out = torch.empty_like(out).copy_(d_out)
        delta = torch.empty_like(lse)
        grid = (triton.cdiv(heads * n_q, 32),)
        delta_kernel[grid](out, d_out, delta, heads * n_q, D=dim, B=32)
        dq, dk, dv = (torch.empty_like(t) for t in (q, k, v))
        grad_kernel[(heads,)](
            q, k, v, d_out, lse, delta, dq, dk, dv, *q.stride()[:2], n_q, k.shape[1], dim**-0.5, D=dim, B=ctx.block
        )
        return dq, dk, dv


class ModelNew(nn.Module):
    def forward(self, q, k, v):
        return CrossAttention.apply(*(t.contiguous().transpose(0, 1) for t in (q, k, v))).transpose(0, 1)


def get_inputs():
    return [torch.randn(length, HEADS, HEAD_DIM).half() for length in (Q_LEN, KV_LEN, KV_LEN)]


def get_init_inputs():
    return []
