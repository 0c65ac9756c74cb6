import torch
import triton
import triton.language as tl
from torch import nn

SEQ = 20
DIM = 24


class Model(nn.Module):
    """Causal attention on packed queries, keys and values."""

    def forward(self, qkv):
        q, k, v = qkv.unbind(1)
        scores = q @ k.t() * q.shape[-1] ** -0.5
        future = torch.ones_like(scores, dtype=torch.bool).triu(1)
        return scores.masked_fill(future, float("-inf")).softmax(-1) @ v


@triton.jit
def probabilities(q, k, scale, BT: tl.constexpr):
    pos = tl.arange(0, BT)
    scores = tl.dot(q, tl.trans(k), input_precision="ieee") * scale
    scores = tl.where(pos[:, None] >= pos[None, :], scores, float("-inf"))
    p = tl.exp(scores - tl.max(scores, 1)[:, None])
    return p / tl.sum(p, 1)[:, None]


@triton.jit
def forward_kernel(q_ptr, k_ptr, v_ptr, out_ptr, seq, stride, scale, BT: tl.constexpr, D: tl.constexpr):
    pos = tl.arange(0, BT)[:, None]
    offsets = pos * stride + tl.arange(0, D)[None, :]
    q = tl.load(q_ptr + offsets, mask=pos < seq, other=0.0)
    k = tl.load(k_ptr + offsets, mask=pos < seq, other=0.0)
    v = tl.load(v_ptr + offsets, mask=pos < seq, other=0.0)
    out = tl.dot(probabilities(q, k, scale, BT), v, input_precision="ieee")
    tl.store(out_ptr + offsets, out, mask=pos < seq)


@triton.jit
def backward_kernel(
    q_ptr,
    k_ptr,
    v_ptr,
    do_ptr,
    dq_ptr,
    dk_ptr,
    dv_ptr,
    seq,
    dim,
    stride_q,
    stride_dq,
    stride_dkv,
    scale,
    BT: tl.constexpr,
    D: tl.constexpr,
):
    pos = tl.arange(0, BT)[:, None]
    feats = tl.arange(0, D)[None, :]
    mask = (pos < seq) & (feats < dim)
    q = tl.load(q_ptr + pos * stride_q + feats, mask=pos < seq, other=0.0)
    k = tl.load(k_ptr + pos * stride_q + feats, mask=pos < seq, other=0.0)
    v = tl.load(v_ptr + pos * stride_q + feats, mask=pos < seq, other=0.0)
    do = tl.load(do_ptr + pos * dim + feats, mask=mask, other=0.0)
    p = probabilities(q, k, scale, BT)
    dp = tl.dot(do, tl.trans(v), input_precision="ieee")
    ds = p * (dp - tl.sum(p * dp, 1)[:, None]) * scale
    dq = tl.dot(ds, k, input_precision="ieee")
    dk = tl.dot(tl.trans(ds), q, input_precision="ieee")
    dv = tl.dot(tl.trans(p), do, input_precision="ieee")
    tl.store(dq_ptr + pos * stride_q + feats, dq, mask=mask)
    tl.store(dk_ptr + pos * stride_dkv + feats, dk, mask=mask)
    tl.store(dv_ptr + pos * stride_dkv + feats, dv, mask=mask)


class PackedAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx, qkv):
        seq, _, dim = qkv.shape
        bt, size = (max(16, triton.next_power_of_2(n)) for n in (seq, dim))
        q, k, v = (nn.functional.pad(t, (0, size - dim)).contiguous() for t in qkv.unbind(1))
        out = torch.empty_like(q)
        forward_kernel[(1,)](q, k, v, out, seq, q.stride(0), dim**-0.5, BT=bt, D=size)
        ctx.save_for_backward(q, k, v)
        ctx.blocks = {"BT": bt, "D": size}
        return out[:, :dim].contiguous()

    @staticmethod
    def backward(ctx, do):
        q, k, v = ctx.saved_tensors
        seq, dim = do.shape
        dqkv = do.new_empty(seq, 3, dim)
        dq, dk, dv = dqkv.unbind(1)
        strides = (q.stride(0), dq.stride(0), dk.stride(0))
        backward_kernel[(1,)](q, k, v, do.contiguous(), dq, dk, dv, seq, dim, *strides, dim**-0.5, **ctx.blocks)
        return dqkv


class ModelNew(nn.Module):
    def forward(self, qkv):
        return PackedAttention.apply(qkv)


def get_inputs():
    return [torch.randn(SEQ, 3, DIM)]


def get_init_inputs():
    return []
