"""Causal sliding-window attention over packed sequences, with grouped query heads."""

import torch
import triton
import triton.language as tl
from torch import nn

SEQ_LENS = (75, 18, 52)
Q_HEADS = 4
KV_HEADS = 2
HEAD_DIM = 32
WINDOW = 24


class Model(nn.Module):
    def __init__(self, window):
        super().__init__()
        self.window = window

    def forward(self, q, k, v, cu_seqlens):
        group = q.shape[1] // k.shape[1]
        outs = []
        for i in range(len(cu_seqlens) - 1):
            span = slice(int(cu_seqlens[i]), int(cu_seqlens[i + 1]))
            keys, values = (t[span].float().repeat_interleave(group, 1) for t in (k, v))
            scores = torch.einsum("qhd,khd->hqk", q[span].float(), keys) * q.shape[-1] ** -0.5
            allowed = torch.ones(len(keys), len(keys), dtype=torch.bool, device=q.device).tril().triu(1 - self.window)
            probs = scores.masked_fill(~allowed, float("-inf")).softmax(-1)
            outs.append(torch.einsum("hqk,khd->qhd", probs, values))
        return torch.cat(outs).to(q.dtype)


@triton.jit
def varlen_prefill_kernel(
    Q,
    K,
    V,
    Out,
    CuSeqlens,
    stride_qt,
    stride_qh,
    stride_kt,
    stride_kh,
    sm_scale,
    window,
    GROUP: tl.constexpr,
    D: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
):
    seq, head, tile = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    bos = tl.load(CuSeqlens + seq)
    length = tl.load(CuSeqlens + seq + 1) - bos
    if tile * BLOCK_M >= length:
        return
    rows = tile * BLOCK_M + tl.arange(0, BLOCK_M)
    dims = tl.arange(0, D)
    q_offs = (bos + rows[:, None]) * stride_qt + head * stride_qh + dims[None, :]
    q = tl.load(Q + q_offs, mask=rows[:, None] < length, other=0.0)
    kv_base = bos * stride_kt + (head // GROUP) * stride_kh
    e_max = tl.full([BLOCK_M], -1e20, tl.float32)
    denom = tl.zeros([BLOCK_M], tl.float32)
    acc = tl.zeros([BLOCK_M, D], tl.float32)
    first = tl.maximum(tile * BLOCK_M - window, 0) // BLOCK_N * BLOCK_N
    last = tl.minimum((tile + 1) * BLOCK_M, length)
    for start in range(first, last, BLOCK_N):
        cols = start + tl.arange(0, BLOCK_N)
        kv_offs = kv_base + cols[:, None] * stride_kt + dims[None, :]
        k = tl.load(K + kv_offs, mask=cols[:, None] < length, other=0.0)
        v = tl.load(V + kv_offs, mask=cols[:, None] < length, other=0.0)
        keep = rows[:, None] >= cols[None, :]
        keep &= rows[:, None] <= cols[None, :] + window
        qk = tl.where(keep, tl.dot(q, tl.trans(k)) * sm_scale, float("-inf"))
        new_max = tl.maximum(e_max, tl.max(qk, 1))
        rescale = tl.exp(e_max - new_max)
        p = tl.exp(qk - new_max[:, None])
        denom = denom * rescale + tl.sum(p, 1)
        acc = acc * rescale[:, None] + tl.dot(p.to(v.dtype), v)
        e_max = new_max
    tl.store(Out + q_offs, (acc / denom[:, None]).to(Out.dtype.element_ty), mask=rows[:, None] < length)


class ModelNew(nn.Module):
    def __init__(self, window):
        super().__init__()
        self.window = window

    def forward(self, q, k, v, cu_seqlens):
        q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
        _, heads, dim = q.shape
        out = torch.empty_like(q)
        grid = (len(cu_seqlens) - 1, heads, triton.cdiv(int(cu_seqlens.diff().max()), 32))
        varlen_prefill_kernel[grid](
            q,
            k,
            v,
            out,
            cu_seqlens,
            q.stride(0),
            q.stride(1),
            k.stride(0),
            k.stride(1),
            dim**-0.5,
            self.window,
            GROUP=heads // k.shape[1],
            D=dim,
            BLOCK_M=32,
            BLOCK_N=32,
        )
        return out


def get_inputs():
    total = sum(SEQ_LENS)
    q = torch.randn(total, Q_HEADS, HEAD_DIM).bfloat16()
    k, v = (torch.randn(total, KV_HEADS, HEAD_DIM).bfloat16() for _ in range(2))
    return [q, k, v, torch.tensor([0, *SEQ_LENS]).cumsum(0).int()]


def get_init_inputs():
    return [WINDOW]
