"""Summarises each chunk of a sequence as a state, with a learned scalar decay for each step."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import nn

HEADS = 3
SEQ_LEN = 75
KEY_DIM = 16
VALUE_DIM = 32
CHUNK = 32


class Model(nn.Module):
    def forward(self, k, v, log_decay):
        states = []
        for keys, values, gates in zip(*(t.float().split(CHUNK, 1) for t in (k, v, log_decay)), strict=True):
            g = gates.cumsum(1)
            states.append((keys * (g[:, -1:] - g).exp()[..., None]).transpose(1, 2) @ values)
        return torch.stack(states, 1)


@triton.jit
def summary_forward_kernel(K, V, Gate, G, States, T, DK: tl.constexpr, DV: tl.constexpr, BT: tl.constexpr):
    chunk, head = tl.program_id(0), tl.program_id(1)
    t = chunk * BT + tl.arange(0, BT)
    live = t < T
    rows = head * T + t
    o_k, o_v = tl.arange(0, DK), tl.arange(0, DV)
    gate = tl.load(Gate + rows, mask=live, other=0.0)
    g = tl.cumsum(gate, 0)
    tl.store(G + rows, g, mask=live)
    k = tl.load(K + rows[:, None] * DK + o_k[None, :], mask=live[:, None], other=0.0).to(tl.float32)
    v = tl.load(V + rows[:, None] * DV + o_v[None, :], mask=live[:, None], other=0.0).to(tl.float32)
    state = tl.dot(tl.trans(k * tl.exp(tl.sum(gate, 0) - g)[:, None]), v, input_precision="ieee")
    tl.store(States + ((head * tl.num_programs(0) + chunk) * DK + o_k[:, None]) * DV + o_v[None, :], state)


@triton.jit
def summary_backward_kernel(
    K, V, G, DStates, GradK, GradV, GradG, T, DK: tl.constexpr, DV: tl.constexpr, BT: tl.constexpr
):
    chunk, head = tl.program_id(0), tl.program_id(1)
    steps = tl.arange(0, BT)
    t = chunk * BT + steps
    live = t < T
    rows = head * T + t
    o_k, o_v = tl.arange(0, DK), tl.arange(0, DV)
    k_offs = rows[:, None] * DK + o_k[None, :]
    v_offs = rows[:, None] * DV + o_v[None, :]
    k = tl.load(K + k_offs, mask=live[:, None], other=0.0).to(tl.float32)
    v = tl.load(V + v_offs, mask=live[:, None], other=0.0).to(tl.float32)
    d_state = tl.load(DStates + ((head * tl.num_programs(0) + chunk) * DK + o_k[:, None]) * DV + o_v[None, :])
    g_last = tl.load(G + head * T + tl.minimum(chunk * BT + BT, T) - 1)
    decay = tl.exp(g_last - tl.load(G + rows, mask=live, other=0.0))[:, None]
    dk = tl.dot(v, tl.trans(d_state), input_precision="ieee") * decay
    dv = tl.dot(k * decay, d_state, input_precision="ieee")
    share = tl.sum(dk * k, 1)
    dg = tl.where(steps == BT - 1, tl.sum(share, 0), 0.0) - share
    tl.store(GradK + k_offs, dk.to(GradK.dtype.element_ty), mask=live[:, None])
    tl.store(GradV + v_offs, dv.to(GradV.dtype.element_ty), mask=live[:, None])
    tl.store(GradG + rows, dg, mask=live)


class ChunkSummary(torch.autograd.Function):
    @staticmethod
    def forward(ctx, k, v, log_decay):
        heads, length, dk = k.shape
        chunks, dv = triton.cdiv(length, CHUNK), v.shape[-1]
        g = torch.empty_like(log_decay)
        states = torch.empty(heads, chunks, dk, dv, dtype=torch.float32, device=k.device)
        summary_forward_kernel[(chunks, heads)](k, v, log_decay, g, states, length, DK=dk, DV=dv, BT=CHUNK)
        ctx.save_for_backward(k, v, g)
        return states

    @staticmethod
    def backward(ctx, d_states):
        k, v, g = ctx.saved_tensors
        heads, chunks, dk, dv = d_states.shape
        grad_k, grad_v, grad_g = (torch.empty_like(t) for t in (k, v, g))
        summary_backward_kernel[(chunks, heads)](
            k, v, g, d_states.contiguous(), grad_k, grad_v, grad_g, k.shape[1], DK=dk, DV=dv, BT=CHUNK
        )
        grad_decay = torch.cat([part.flip(1).cumsum(1).flip(1) for part in grad_g.split(CHUNK, 1)], 1)
        return grad_k, grad_v, grad_decay


class ModelNew(nn.Module):
    def forward(self, k, v, log_decay):
        return ChunkSummary.apply(k.contiguous(), v.contiguous(), log_decay.contiguous())


def get_inputs():
    k, v = (torch.randn(HEADS, SEQ_LEN, dim).bfloat16() for dim in (KEY_DIM, VALUE_DIM))
    return [k, v, F.logsigmoid(torch.randn(HEADS, SEQ_LEN)) / 8]


def get_init_inputs():
    return []
