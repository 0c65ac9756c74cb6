"""Causal attention of a chunk of queries, with a learned sink for each head."""

import torch
import triton
import triton.language as tl
from torch import nn

BATCH = 2
HEADS = 3
Q_LEN = 40
KV_LEN = 88
HEAD_DIM = 32


class Model(nn.Module):
    def forward(self, q, k, v, sinks):
        n_q, n_kv = q.shape[2], k.shape[2]
        scores = q.float() @ k.float().transpose(-1, -2) * q.shape[-1] ** -0.5
        future = torch.ones(n_q, n_kv, dtype=torch.bool, device=q.device).triu(n_kv - n_q + 1)
        scores = scores.masked_fill(future, float("-inf"))
        sink = sinks.float().view(1, -1, 1, 1).expand(*scores.shape[:3], 1)
        probs = torch.cat([scores, sink], -1).softmax(-1)[..., :-1]
        return (probs @ v.float()).to(q.dtype)


@triton.jit
def sink_attention_kernel(
    Q,
    K,
    V,
    Sinks,
    Out,
    sm_scale,
    start_q,
    heads,
    n_q,
    n_kv,
    D: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
):
    tile = tl.program_id(0)
    bh = tl.program_id(1).to(tl.int64)
    offs_m = tile * BLOCK_M + tl.arange(0, BLOCK_M)
    offs_d = tl.arange(0, D)
    q_offs = (bh * n_q + offs_m[:, None]) * D + offs_d[None, :]
    q = tl.load(Q + q_offs, mask=offs_m[:, None] < n_q, other=0.0)
    sink = tl.load(Sinks + bh % heads).to(tl.float32)
    m_i = tl.zeros([BLOCK_M], tl.float32) + sink
    l_i = tl.zeros([BLOCK_M], tl.float32)
    acc = tl.zeros([BLOCK_M, D], tl.float32)
    lo = start_q
    hi = tl.minimum(start_q + (tile + 1) * BLOCK_M, n_kv)
    for start_n in range(lo, hi, BLOCK_N):
        offs_n = start_n + tl.arange(0, BLOCK_N)
        kv_offs = (bh * n_kv + offs_n[:, None]) * D + offs_d[None, :]
        k = tl.load(K + kv_offs, mask=offs_n[:, None] < n_kv, other=0.0)
        qk = tl.dot(q, tl.trans(k)) * sm_scale
        qk = tl.where(offs_n[None, :] <= start_q + offs_m[:, None], qk, float("-inf"))
        m_ij = tl.maximum(m_i, tl.max(qk, 1))
        p = tl.exp(qk - m_ij[:, None])
        alpha = tl.exp(m_i - m_ij)
        v = tl.load(V + kv_offs, mask=offs_n[:, None] < n_kv, other=0.0)
        acc = tl.dot(p.to(v.dtype), v, acc * alpha[:, None])
        l_i = l_i * alpha + tl.sum(p, 1)
        m_i = m_ij
    total = l_i + tl.exp(sink - m_i)
    acc = acc / total[:, None]
    tl.store(Out + q_offs, acc.to(Out.dtype.element_ty), mask=offs_m[:, None] < n_q)


class ModelNew(nn.Module):
    def forward(self, q, k, v, sinks):
        q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
        batch, heads, n_q, dim = q.shape
        n_kv = k.shape[2]
        out = torch.empty_like(q)
        grid = (triton.cdiv(n_q, 32), batch * heads)
        sink_attention_kernel[grid](
            q, k, v, sinks, out, dim**-0.5, n_kv - n_q, heads, n_q, n_kv, D=dim, BLOCK_M=32, BLOCK_N=32
        )
        return out


def get_inputs():
    q = torch.randn(BATCH, HEADS, Q_LEN, HEAD_DIM).bfloat16()
    k, v = (torch.randn(BATCH, HEADS, KV_LEN, HEAD_DIM).bfloat16() for _ in range(2))
    return [q, k, v, torch.randn(HEADS)]


def get_init_inputs():
    return []
