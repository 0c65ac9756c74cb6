import torch
import triton
import triton.language as tl
from torch import nn

HEADS = 2
SEQ = 24
DIM = 32
RANK = 28


class Model(nn.Module):
    """Attention whose values are rounded to 8 bits with a scale for each channel."""

    def forward(self, q, k, v):
        step = v.abs().amax(1, keepdim=True) / 127
        levels = torch.floor(v / step.clamp_min(1e-12) + 0.5)
        p = (q @ k.transpose(1, 2) * q.shape[-1] ** -0.5).softmax(-1)
        return p @ (levels * step)


@triton.jit
def quantise_kernel(v_ptr, levels_ptr, step_ptr, seq, dim, BT: tl.constexpr, BD: tl.constexpr):
    head = tl.program_id(0)
    pos = tl.arange(0, BT)
    feats = tl.arange(0, BD)
    offsets = (head * seq + pos[:, None]) * dim + feats[None, :]
    mask = (pos[:, None] < seq) & (feats[None, :] < dim)
    v = tl.load(v_ptr + offsets, mask=mask, other=0.0)
    step = tl.max(tl.abs(v), 0) / 127
    levels = tl.floor(v / step[None, :] + 0.5)
    tl.store(levels_ptr + offsets, levels.to(tl.float16), mask=mask)
    tl.store(step_ptr + head * dim + feats, step, mask=feats < dim)


@triton.jit
def attend_kernel(q_ptr, k_ptr, levels_ptr, step_ptr, out_ptr, seq, dim, scale, BT: tl.constexpr, BD: tl.constexpr):
    head = tl.program_id(1)
    rows = tl.program_id(0) * 16 + tl.arange(0, 16)
    cols = tl.arange(0, BT)
    feats = tl.arange(0, BD)
    q_offsets = (head * seq + rows[:, None]) * dim + feats[None, :]
    q_mask = (rows[:, None] < seq) & (feats[None, :] < dim)
    kv_offsets = (head * seq + cols[:, None]) * dim + feats[None, :]
    kv_mask = (cols[:, None] < seq) & (feats[None, :] < dim)
    q = tl.load(q_ptr + q_offsets, mask=q_mask, other=0.0)
    k = tl.load(k_ptr + kv_offsets, mask=kv_mask, other=0.0)
    scores = tl.dot(q, tl.trans(k), input_precision="ieee") * scale
    scores = tl.where(cols[None, :] < seq, scores, float("-inf"))
    p = tl.exp(scores - tl.max(scores, 1)[:, None])
    levels = tl.load(levels_ptr + kv_offsets, mask=kv_mask, other=0.0).to(tl.float32)
    step = tl.load(step_ptr + head * dim + feats, mask=feats < dim, other=0.0)
    out = tl.dot(p, levels, input_precision="ieee") * step[None, :] / tl.sum(p, 1)[:, None]
    tl.store(out_ptr + q_offsets, out, mask=q_mask)


class ModelNew(nn.Module):
    def forward(self, q, k, v):
        q, k, v = (t.contiguous() for t in (q, k, v))
        heads, seq, dim = q.shape
        bt, bd = (max(16, triton.next_power_of_2(n)) for n in (seq, dim))
        levels = torch.empty_like(v, dtype=torch.float16)
        step = v.new_empty(heads, dim)
        out = torch.empty_like(q)
        quantise_kernel[(heads,)](v, levels, step, seq, dim, BT=bt, BD=bd)
        attend_kernel[(triton.cdiv(seq, 16), heads)](q, k, levels, step, out, seq, dim, dim**-0.5, BT=bt, BD=bd)
        return out


def get_inputs():
    v = torch.randn(HEADS, SEQ, DIM) * (torch.arange(DIM) < RANK)
    return [torch.randn(HEADS, SEQ, DIM), torch.randn(HEADS, SEQ, DIM), v]


def get_init_inputs():
    return []
