"""Normalised causal linear attention, computed chunk by chunk."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import nn

BATCH = 2
HEADS = 3
SEQ_LEN = 80
KEY_DIM = 32
VALUE_DIM = 48


class Model(nn.Module):
    def forward(self, q, k, v):
        weights = (q.float() @ k.float().transpose(-1, -2) * q.shape[-1] ** -0.5).tril()
        return (weights @ v.float() / (weights.sum(-1, keepdim=True) + 1e-6)).to(v.dtype)


@triton.jit
def chunk_linear_kernel(Q, K, V, Out, scale, T, DV, DK: tl.constexpr, BT: tl.constexpr, BV: tl.constexpr):
    i_v = tl.program_id(0)
    i_bh = tl.program_id(1).to(tl.int64)
    o_t = tl.arange(0, BT)
    o_k = tl.arange(0, DK)
    o_v = i_v * BV + tl.arange(0, BV)
    Q += i_bh * T * DK
    K += i_bh * T * DK
    V += i_bh * T * DV
    Out += i_bh * T * DV
    causal = o_t[:, None] >= o_t[None, :]
    state = tl.zeros([DK, BV], tl.float32)
    for i_t in range(tl.cdiv(T, BT)):
        t = i_t * BT + o_t
        m_t = t < T
        m_v = m_t[:, None] & (o_v[None, :] < DV)
        b_q = tl.load(Q + t[:, None] * DK + o_k[None, :], mask=m_t[:, None], other=0.0)
        b_k = tl.load(K + t[None, :] * DK + o_k[:, None], mask=m_t[None, :], other=0.0)
        b_v = tl.load(V + t[:, None] * DV + o_v[None, :], mask=m_v, other=0.0)
        b_s = tl.where(causal, tl.dot(b_q, b_k), 0.0)
        b_o = tl.dot(b_s.to(b_v.dtype), b_v)
        b_o += tl.dot(b_q, state.to(b_q.dtype))
        state += tl.dot(b_k, b_v)
        b_o *= scale
        p_o = Out + t[:, None] * DV + o_v[None, :]
        tl.store(p_o, b_o.to(p_o.dtype.element_ty), mask=m_v)


def normalise(out, q, k, scale):
    keys = k.float().cumsum(1)
    z = (q.float() * scale * keys).sum(-1, keepdim=True)
    return out / (z + 1e-6)


class ModelNew(nn.Module):
    def forward(self, q, k, v):
        q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
        batch, heads, length, key_dim = q.shape
        value_dim = v.shape[-1]
        scale = key_dim**-0.5
        out = torch.empty_like(v, dtype=torch.float32)
        grid = (triton.cdiv(value_dim, 32), batch * heads)
        chunk_linear_kernel[grid](q, k, v, out, scale, length, value_dim, DK=key_dim, BT=32, BV=32)
        return normalise(out, q, k, scale).to(v.dtype)


def get_inputs():
    q, k = ((F.elu(torch.randn(BATCH, HEADS, SEQ_LEN, KEY_DIM)) + 1).half() for _ in range(2))
    return [q, k, torch.randn(BATCH, HEADS, SEQ_LEN, VALUE_DIM).half()]


def get_init_inputs():
    return []
