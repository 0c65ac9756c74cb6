import torch
import triton
import triton.language as tl
from torch import nn

BATCH = 1
SEQ_LEN = 48
Q_HEADS = 8
KV_HEADS = 4
HEAD_DIM = 32


class Model(nn.Module):
    """Bidirectional grouped-query attention."""

    def forward(self, q, k, v):
        group = q.shape[2] // k.shape[2]
        k, v = (t.float().repeat_interleave(group, 2) for t in (k, v))
        scores = torch.einsum("bmhd,bnhd->bhmn", q.float(), k) * q.shape[-1] ** -0.5
        return torch.einsum("bhmn,bnhd->bmhd", scores.softmax(-1), v).to(q.dtype)


@triton.jit
def attend_tile(acc, m_i, l_i, q, k, v, valid, qk_scale):
    scores = tl.dot(q, k) * qk_scale
    scores = tl.where(valid[None, :], scores, float("-inf"))
    m_new = tl.maximum(m_i, tl.max(scores, 1))
    p = tl.exp2(scores - m_new[:, None])
    alpha = tl.exp2(m_i - m_new)
    acc = acc * alpha[:, None] + tl.dot(p.to(v.dtype), v)
    return acc, m_new, l_i * alpha + tl.sum(p, 1)


@triton.jit
def gqa_kernel(
    q_ptr,
    k_ptr,
    v_ptr,
    out_ptr,
    stride_qb,
    stride_qt,
    stride_kb,
    stride_kt,
    seq_len,
    qk_scale,
    H_Q: tl.constexpr,
    H_KV: tl.constexpr,
    D: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
):
    GROUP: tl.constexpr = H_Q // H_KV
    pid = tl.program_id(0)
    batch = tl.program_id(2)
    # Neighbouring programs take different KV heads, to spread the loads.
    head = (pid % GROUP) * GROUP + pid // GROUP
    kv_head = head // GROUP
    offs_m = tl.program_id(1) * BLOCK_M + tl.arange(0, BLOCK_M)
    offs_d = tl.arange(0, D)
    q_offsets = batch * stride_qb + offs_m[:, None] * stride_qt + head * D + offs_d[None, :]
    q = tl.load(q_ptr + q_offsets, mask=offs_m[:, None] < seq_len, other=0.0)
    k_ptr += batch * stride_kb + kv_head * D
    v_ptr += batch * stride_kb + kv_head * D

    m_i = tl.full([BLOCK_M], float("-inf"), tl.float32)
    l_i = tl.zeros([BLOCK_M], tl.float32)
    acc = tl.zeros([BLOCK_M, D], tl.float32)
    for start in range(0, seq_len, BLOCK_N):
        offs_n = start + tl.arange(0, BLOCK_N)
        valid = offs_n < seq_len
        k = tl.load(k_ptr + offs_n[None, :] * stride_kt + offs_d[:, None], mask=valid[None, :], other=0.0)
        v = tl.load(v_ptr + offs_n[:, None] * stride_kt + offs_d[None, :], mask=valid[:, None], other=0.0)
        acc, m_i, l_i = attend_tile(acc, m_i, l_i, q, k, v, valid, qk_scale)
    out = acc / l_i[:, None]
    tl.store(out_ptr + q_offsets, out.to(q.dtype), mask=offs_m[:, None] < seq_len)


class ModelNew(nn.Module):
    def forward(self, q, k, v):
        q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
        batch, seq_len, heads, dim = q.shape
        out = torch.empty_like(q)
        qk_scale = dim**-0.5 * 1.4426950408889634
        gqa_kernel[(heads, triton.cdiv(seq_len, 32), batch)](
            q,
            k,
            v,
            out,
            q.stride(0),
            q.stride(1),
            k.stride(0),
            k.stride(1),
            seq_len,
            qk_scale,
            H_Q=heads,
            H_KV=k.shape[2],
            D=dim,
            BLOCK_M=32,
            BLOCK_N=32,
        )
        return out


def get_inputs():
    return [torch.randn(BATCH, SEQ_LEN, heads, HEAD_DIM).bfloat16() for heads in (Q_HEADS, KV_HEADS, KV_HEADS)]


def get_init_inputs():
    return []
