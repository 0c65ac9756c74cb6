"""Tiled self-attention, causal or not, with its backward pass."""

import torch
import triton
import triton.language as tl
from torch import nn

HEADS = 2
SEQ_LEN = 96
HEAD_DIM = 32


class Model(nn.Module):
    def __init__(self, causal):
        super().__init__()
        self.causal = causal

    def forward(self, q, k, v):
        scores = q.float() @ k.float().transpose(-1, -2) * q.shape[-1] ** -0.5
        if self.causal:
            scores = scores.masked_fill(torch.ones_like(scores, dtype=torch.bool).triu(1), float("-inf"))
        return (scores.softmax(-1) @ v.float()).to(q.dtype)


@triton.jit
def forward_kernel(Q, K, V, Out, Lse, n, scale, CAUSAL: tl.constexpr, D: tl.constexpr, B: tl.constexpr):
    base = tl.program_id(1) * n
    rows = tl.program_id(0) * B + tl.arange(0, B)
    dims = tl.arange(0, D)[None, :]
    q = tl.load(Q + (base + rows[:, None]) * D + dims)
    m = tl.full([B], float("-inf"), tl.float32)
    denom = tl.zeros([B], tl.float32)
    acc = tl.zeros([B, D], tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * B if CAUSAL else n, B):
        cols = start + tl.arange(0, B)
        kv_offs = (base + cols[:, None]) * D + dims
        s = tl.dot(q, tl.trans(tl.load(K + kv_offs))) * scale
        if CAUSAL:
            s = tl.where(rows[:, None] >= cols[None, :], s, float("-inf"))
        m_next = tl.maximum(m, tl.max(s, 1))
        p = tl.exp(s - m_next[:, None])
        alpha = tl.exp(m - m_next)
        denom = denom * alpha + tl.sum(p, 1)
        acc = acc * alpha[:, None] + tl.dot(p.to(q.dtype), tl.load(V + kv_offs))
        m = m_next
    tl.store(Out + (base + rows[:, None]) * D + dims, (acc / denom[:, None]).to(q.dtype))
    tl.store(Lse + base + rows, m + tl.log(denom))


@triton.jit
def tile_grads(q, k, v, do, lse, delta, keep, scale):
    p = tl.where(keep, tl.exp(tl.dot(q, tl.trans(k)) * scale - lse[:, None]), 0.0)
    ds = p * (tl.dot(do, tl.trans(v)) - delta[:, None]) * scale
    return p.to(q.dtype), ds.to(q.dtype)


@triton.jit
def backward_kernel(Q, K, V, DOut, Lse, Delta, DQ, DK, DV, n, scale, D: tl.constexpr, B: tl.constexpr):
    tile, base = tl.program_id(0), tl.program_id(1) * n
    own = tile * B + tl.arange(0, B)
    dims = tl.arange(0, D)[None, :]
    own_offs = (base + own[:, None]) * D + dims
    k, v = tl.load(K + own_offs), tl.load(V + own_offs)
    dk = tl.zeros([B, D], tl.float32)
    dv = tl.zeros([B, D], tl.float32)
    for start in range(tile * B, n, B):
        others = start + tl.arange(0, B)
        offs = (base + others[:, None]) * D + dims
        q, do = tl.load(Q + offs), tl.load(DOut + offs)
        keep = others[:, None] >= own[None, :]
        p, ds = tile_grads(q, k, v, do, tl.load(Lse + base + others), tl.load(Delta + base + others), keep, scale)
        dv += tl.dot(tl.trans(p), do)
        dk += tl.dot(tl.trans(ds), q)
    tl.store(DK + own_offs, dk.to(k.dtype))
    tl.store(DV + own_offs, dv.to(v.dtype))
    q, do = tl.load(Q + own_offs), tl.load(DOut + own_offs)
    lse, delta = tl.load(Lse + base + own), tl.load(Delta + base + own)
    dq = tl.zeros([B, D], tl.float32)
    for start in range(0, (tile + 1) * B, B):
        others = start + tl.arange(0, B)
        offs = (base + others[:, None]) * D + dims
        k, v = tl.load(K + offs), tl.load(V + offs)
        keep = own[:, None] >= others[None, :]
        p, ds = tile_grads(q, k, v, do, lse, delta, keep, scale)
        dq += tl.dot(ds, k)
    tl.store(DQ + own_offs, dq.to(q.dtype))


class Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v, causal):
        heads, n, dim = q.shape
        assert n % 32 == 0
        out = torch.empty_like(q)
        lse = torch.empty(heads, n, dtype=torch.float32, device=q.device)
        forward_kernel[(n // 32, heads)](q, k, v, out, lse, n, dim**-0.5, CAUSAL=causal, D=dim, B=32)
        ctx.save_for_backward(q, k, v, out, lse)
        ctx.causal = causal
        return out

    @staticmethod
    def backward(ctx, d_out):
        q, k, v, out, lse = ctx.saved_tensors
        heads, n, dim = q.shape
        d_out = d_out.contiguous()
        delta = (out.float() * d_out.float()).sum(-1)
        dq, dk, dv = (torch.empty_like(t) for t in (q, k, v))
        backward_kernel[(n // 32, heads)](q, k, v, d_out, lse, delta, dq, dk, dv, n, dim**-0.5, D=dim, B=32)
        return dq, dk, dv, None


class ModelNew(nn.Module):
    def __init__(self, causal):
        super().__init__()
        self.causal = causal

    def forward(self, q, k, v):
        return Attention.apply(q.contiguous(), k.contiguous(), v.contiguous(), self.causal)


def get_inputs():
    return [torch.randn(HEADS, SEQ_LEN, HEAD_DIM).bfloat16() for _ in range(3)]


def get_init_inputs():
    return [False]
