import torch
import triton
import triton.language as tl
from torch import nn

BATCH = 2
HEADS = 2
NEW_TOKENS = 40
PAST_TOKENS = 24
HEAD_DIM = 32
WINDOW = 0


class Model(nn.Module):
    """Causal attention of new tokens over past and new keys, with a sink for each head."""

    def __init__(self, window):
        super().__init__()
        self.window = window

    def forward(self, q, k, v, sinks):
        q_len, kv_len = q.shape[2], k.shape[2]
        scores = q.float() @ k.float().transpose(-1, -2) * q.shape[-1] ** -0.5
        keys = torch.arange(kv_len, device=q.device)
        distance = keys[kv_len - q_len :, None] - keys[None, :]
        hidden = (distance < 0) | (distance >= (self.window or kv_len))
        scores = scores.masked_fill(hidden, float("-inf"))
        sink = sinks.float()[None, :, None, None].expand(*scores.shape[:3], 1)
        weights = torch.cat([scores, sink], -1).softmax(-1)[..., :-1]
        return (weights @ v.float()).to(q.dtype)


@triton.jit
def sink_attention_kernel(
    q_ptr,
    k_ptr,
    v_ptr,
    sink_ptr,
    out_ptr,
    stride_qh,
    stride_kh,
    heads,
    q_len,
    kv_len,
    q_start,
    sm_scale,
    WINDOW: tl.constexpr,
    D: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
):
    first_row = tl.program_id(0) * BLOCK_M
    bh = tl.program_id(1)
    rows = first_row + tl.arange(0, BLOCK_M)
    dims = tl.arange(0, D)
    positions = q_start + rows
    q_offsets = bh * stride_qh + rows[:, None] * D + dims[None, :]
    q = tl.load(q_ptr + q_offsets, mask=rows[:, None] < q_len, other=0.0)

    sink = tl.load(sink_ptr + bh % heads).to(tl.float32)
    m_i = tl.zeros([BLOCK_M], tl.float32) + sink
    l_i = tl.full([BLOCK_M], 1.0, tl.float32)
    acc = tl.zeros([BLOCK_M, D], tl.float32)

    lo = q_start
    hi = tl.minimum(q_start + first_row + BLOCK_M, kv_len)
    if WINDOW > 0:
        lo = tl.maximum(q_start + first_row - WINDOW + 1, 0)
    for start in range(lo, hi, BLOCK_N):
        cols = start + tl.arange(0, BLOCK_N)
        kv_offsets = bh * stride_kh + cols[:, None] * D + dims[None, :]
        k = tl.load(k_ptr + kv_offsets, mask=cols[:, None] < kv_len, other=0.0)
        visible = cols[None, :] <= positions[:, None]
        if WINDOW > 0:
            visible &= cols[None, :] > positions[:, None] - WINDOW
        scores = tl.where(visible, tl.dot(q, tl.trans(k)) * sm_scale, float("-inf"))
        m_new = tl.maximum(m_i, tl.max(scores, 1))
        p = tl.exp(scores - m_new[:, None])
        alpha = tl.exp(m_i - m_new)
        v = tl.load(v_ptr + kv_offsets, mask=cols[:, None] < kv_len, other=0.0)
        acc = tl.dot(p.to(v.dtype), v, acc * alpha[:, None])
        l_i = l_i * alpha + tl.sum(p, 1)
        m_i = m_new
    tl.store(out_ptr + q_offsets, (acc / l_i[:, None]).to(q.dtype), mask=rows[:, None] < q_len)


class ModelNew(nn.Module):
    def __init__(self, window):
        super().__init__()
        self.window = window

    def forward(self, q, k, v, sinks):
        q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
        batch, heads, q_len, dim = q.shape
        kv_len = k.shape[2]
        out = torch.empty_like(q)
        sink_attention_kernel[(triton.cdiv(q_len, 16), batch * heads)](
            q,
            k,
            v,
            sinks,
            out,
            q.stride(1),
            k.stride(1),
            heads,
            q_len,
            kv_len,
            kv_len - q_len,
            dim**-0.5,
            WINDOW=self.window,
            D=dim,
            BLOCK_M=16,
            BLOCK_N=32,
        )
        return out


def get_inputs():
    q = torch.randn(BATCH, HEADS, NEW_TOKENS, HEAD_DIM).bfloat16()
    k, v = (torch.randn(BATCH, HEADS, PAST_TOKENS + NEW_TOKENS, HEAD_DIM).bfloat16() for _ in range(2))
    return [q, k, v, torch.randn(HEADS)]


def get_init_inputs():
    return [WINDOW]
