"""Causal attention over packed sequences of different lengths."""

import torch
import triton
import triton.language as tl
from torch import nn

Q_LENS = (40, 9, 33)
KV_LENS = (40, 70, 52)
HEADS = 2
HEAD_DIM = 32


class Model(nn.Module):
    def forward(self, q, k, v, cu_q, cu_k):
        outs = []
        for i in range(len(cu_q) - 1):
            qi, ki, vi = q[cu_q[i] : cu_q[i + 1]], k[cu_k[i] : cu_k[i + 1]], v[cu_k[i] : cu_k[i + 1]]
            scores = torch.einsum("qhd,khd->hqk", qi, ki) * q.shape[-1] ** -0.5
            keep = torch.ones(len(qi), len(ki), dtype=torch.bool, device=q.device).tril(len(ki) - len(qi))
            outs.append(torch.einsum("hqk,khd->qhd", scores.masked_fill(~keep, float("-inf")).softmax(-1), vi))
        return torch.cat(outs)


@triton.jit
def varlen_attention_kernel(
    Q,
    K,
    V,
    Out,
    CuQ,
    CuK,
    scale,
    stride_qt,
    stride_qh,
    stride_kt,
    stride_kh,
    D: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
):
    tile, head, seq = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    q_start = tl.load(CuQ + seq)
    q_len = tl.load(CuQ + seq + 1) - q_start
    k_start = tl.load(CuK + seq)
    k_len = tl.load(CuK + seq + 1) - k_start
    if tile * BLOCK_M >= q_len:
        return
    rows = tile * BLOCK_M + tl.arange(0, BLOCK_M)
    dims = tl.arange(0, D)
    q_offsets = (q_start + rows)[:, None] * stride_qt + head * stride_qh + dims[None, :]
    q = tl.load(Q + q_offsets, mask=rows[:, None] < q_len, other=0.0)
    row_max = tl.full([BLOCK_M], float("-inf"), tl.float32)
    row_sum = tl.zeros([BLOCK_M], tl.float32)
    acc = tl.zeros([BLOCK_M, D], tl.float32)
    for start in range(0, k_len, BLOCK_N):
        cols = start + tl.arange(0, BLOCK_N)
        kv_offsets = (k_start + cols)[:, None] * stride_kt + head * stride_kh + dims[None, :]
        k = tl.load(K + kv_offsets, mask=cols[:, None] < k_len, other=0.0)
        scores = tl.dot(q, tl.trans(k)) * scale
        causal = cols[None, :] <= rows[:, None]
        scores = tl.where(causal & (cols[None, :] < k_len), scores, float("-inf"))
        new_max = tl.maximum(row_max, tl.max(scores, 1))
        p = tl.exp(scores - new_max[:, None])
        alpha = tl.exp(row_max - new_max)
        v = tl.load(V + kv_offsets, mask=cols[:, None] < k_len, other=0.0)
        acc = acc * alpha[:, None] + tl.dot(p.to(v.dtype), v)
        row_sum = row_sum * alpha + tl.sum(p, 1)
        row_max = new_max
    tl.store(Out + q_offsets, (acc / row_sum[:, None]).to(Out.dtype.element_ty), mask=rows[:, None] < q_len)


class ModelNew(nn.Module):
    def forward(self, q, k, v, cu_q, cu_k):
        q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
        out = torch.empty_like(q)
        _, heads, dim = q.shape
        grid = (triton.cdiv(int(cu_q.diff().max()), 32), heads, len(cu_q) - 1)
        varlen_attention_kernel[grid](
            q, k, v, out, cu_q, cu_k, dim**-0.5, *q.stride()[:2], *k.stride()[:2], D=dim, BLOCK_M=32, BLOCK_N=32
        )
        return out


def get_inputs():
    q = torch.randn(sum(Q_LENS), HEADS, HEAD_DIM, dtype=torch.float16)
    k, v = (torch.randn(sum(KV_LENS), HEADS, HEAD_DIM, dtype=torch.float16) for _ in range(2))
    return [q, k, v, torch.tensor((0, *Q_LENS)).cumsum(0).int(), torch.tensor((0, *KV_LENS)).cumsum(0).int()]


def get_init_inputs():
    return []
