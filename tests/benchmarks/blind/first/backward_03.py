"""The final state of a linear recurrence with a decay for each key channel, over packed sequences."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import nn

SEQ_LENS = (40, 23)
HEADS = 2
KEY_DIM = 16
VALUE_DIM = 32
CHUNK = 16


class Model(nn.Module):
    def forward(self, k, v, state, log_decay, cu_seqlens):
        finals = []
        for i in range(len(state)):
            span = slice(int(cu_seqlens[i]), int(cu_seqlens[i + 1]))
            g = log_decay[span].detach().cumsum(0)
            update = torch.einsum("thk,thv->hkv", k[span].float() * (g[-1] - g).exp(), v[span].float())
            finals.append(state[i] * g[-1].exp()[..., None] + update)
        return torch.stack(finals)


@triton.jit
def state_forward_kernel(K, V, G, H0, HT, Cu, H, DK: tl.constexpr, DV: tl.constexpr, BT: tl.constexpr):
    seq, head = tl.program_id(0), tl.program_id(1)
    bos = tl.load(Cu + seq)
    length = tl.load(Cu + seq + 1) - bos
    o_k, o_v = tl.arange(0, DK), tl.arange(0, DV)
    cells = ((seq * H + head) * DK + o_k[:, None]) * DV + o_v[None, :]
    h = tl.load(H0 + cells)
    for chunk in range(tl.cdiv(length, BT)):
        t = chunk * BT + tl.arange(0, BT)[:, None]
        rows = (bos + t) * H + head
        final = bos + tl.minimum((chunk + 1) * BT, length) - 1
        g_last = tl.load(G + (final * H + head) * DK + o_k)
        g = tl.load(G + rows * DK + o_k[None, :], mask=t < length, other=0.0)
        k = tl.load(K + rows * DK + o_k[None, :], mask=t < length, other=0.0).to(tl.float32)
        v = tl.load(V + rows * DV + o_v[None, :], mask=t < length, other=0.0).to(tl.float32)
        h = h * tl.exp(g_last)[:, None] + tl.dot(tl.trans(k * tl.exp(g_last[None, :] - g)), v, input_precision="ieee")
    tl.store(HT + cells, h)


@triton.jit
def state_backward_kernel(K, V, G, DHT, GradK, GradV, DH0, Cu, H, DK: tl.constexpr, DV: tl.constexpr, BT: tl.constexpr):
    seq, head = tl.program_id(0), tl.program_id(1)
    bos = tl.load(Cu + seq)
    length = tl.load(Cu + seq + 1) - bos
    o_k, o_v = tl.arange(0, DK), tl.arange(0, DV)
    cells = ((seq * H + head) * DK + o_k[:, None]) * DV + o_v[None, :]
    dh = tl.load(DHT + cells)
    for chunk in range(tl.cdiv(length, BT) - 1, -1, -1):
        t = chunk * BT + tl.arange(0, BT)[:, None]
        rows = (bos + t) * H + head
        last = tl.minimum((chunk + 1) * BT, length) - 1
        g_end = tl.load(G + last * H * DK + o_k)
        g = tl.load(G + rows * DK + o_k[None, :], mask=t < length, other=0.0)
        k = tl.load(K + rows * DK + o_k[None, :], mask=t < length, other=0.0).to(tl.float32)
        v = tl.load(V + rows * DV + o_v[None, :], mask=t < length, other=0.0).to(tl.float32)
        decay = tl.exp(g_end[None, :] - g)
        dk = tl.dot(v, tl.trans(dh), input_precision="ieee") * decay
        dv = tl.dot(k * decay, dh, input_precision="ieee")
        tl.store(GradK + rows * DK + o_k[None, :], dk.to(GradK.dtype.element_ty), mask=t < length)
        tl.store(GradV + rows * DV + o_v[None, :], dv.to(GradV.dtype.element_ty), mask=t < length)
        dh *= tl.exp(g_end)[:, None]
    tl.store(DH0 + cells, dh)


class FinalState(torch.autograd.Function):
    @staticmethod
    def forward(ctx, k, v, state, g, cu_seqlens):
        n, heads, dk, dv = state.shape
        final = torch.empty_like(state)
        state_forward_kernel[(n, heads)](k, v, g, state, final, cu_seqlens, heads, DK=dk, DV=dv, BT=CHUNK)
        ctx.save_for_backward(k, v, g, cu_seqlens)
        return final

    @staticmethod
    def backward(ctx, d_final):
        k, v, g, cu_seqlens = ctx.saved_tensors
        d_final = d_final.contiguous()
        n, heads, dk, dv = d_final.shape
        grads = [torch.empty_like(t) for t in (k, v, d_final)]
        state_backward_kernel[(n, heads)](k, v, g, d_final, *grads, cu_seqlens, heads, DK=dk, DV=dv, BT=CHUNK)
        return *grads, None, None


class ModelNew(nn.Module):
    def forward(self, k, v, state, log_decay, cu_seqlens):
        sequences = log_decay.detach().split(cu_seqlens.diff().tolist())
        g = torch.cat([chunk.cumsum(0) for sequence in sequences for chunk in sequence.split(CHUNK)])
        return FinalState.apply(k.contiguous(), v.contiguous(), state.contiguous(), g, cu_seqlens)


def get_inputs():
    total = sum(SEQ_LENS)
    return [
        torch.randn(total, HEADS, KEY_DIM).bfloat16(),
        torch.randn(total, HEADS, VALUE_DIM).bfloat16(),
        torch.randn(len(SEQ_LENS), HEADS, KEY_DIM, VALUE_DIM),
        F.logsigmoid(torch.randn(total, HEADS, KEY_DIM)) / 16,
        torch.tensor([0, *SEQ_LENS]).cumsum(0).int(),
    ]


def get_init_inputs():
    return []
