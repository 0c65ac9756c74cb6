import torch
import triton
import triton.language as tl
from torch import nn

HEADS = 3
SEQ_LEN = 75
KEY_DIM = 16
VALUE_DIM = 32
CHUNK = 32


class Model(nn.Module):
    """What each chunk adds to the state of a gated linear attention. The gates are logarithms of decays."""

    def forward(self, k, v, gate):
        states = []
        for keys, values, gates in zip(k.split(CHUNK, 1), v.split(CHUNK, 1), gate.split(CHUNK, 1), strict=True):
            summed = gates.cumsum(1)
            decay = (summed[:, -1:] - summed).exp()
            states.append((keys * decay[..., None]).transpose(1, 2) @ values)
        return torch.stack(states, 1)


@triton.jit
def load_chunk(k_ptr, v_ptr, gate_ptr, tokens, live, DK: tl.constexpr, DV: tl.constexpr):
    k = tl.load(k_ptr + tokens[:, None] * DK + tl.arange(0, DK)[None, :], mask=live[:, None], other=0.0)
    v = tl.load(v_ptr + tokens[:, None] * DV + tl.arange(0, DV)[None, :], mask=live[:, None], other=0.0)
    gate = tl.load(gate_ptr + tokens, mask=live, other=0.0)
    return k, v, tl.exp(tl.sum(gate, 0) - tl.cumsum(gate, 0))


@triton.jit
def state_forward_kernel(k_ptr, v_ptr, gate_ptr, state_ptr, T, DK: tl.constexpr, DV: tl.constexpr, BT: tl.constexpr):
    chunk = tl.program_id(0)
    head = tl.program_id(1)
    t = chunk * BT + tl.arange(0, BT)
    k, v, decay = load_chunk(k_ptr, v_ptr, gate_ptr, head * T + t, t < T, DK, DV)
    state = tl.dot(tl.trans(k * decay[:, None]), v, input_precision="ieee")
    state_ptr += (head * tl.num_programs(0) + chunk) * DK * DV
    tl.store(state_ptr + tl.arange(0, DK)[:, None] * DV + tl.arange(0, DV)[None, :], state)


@triton.jit
def state_backward_kernel(
    k_ptr,
    v_ptr,
    gate_ptr,
    dstate_ptr,
    dk_ptr,
    dv_ptr,
    dsummed_ptr,
    T,
    DK: tl.constexpr,
    DV: tl.constexpr,
    BT: tl.constexpr,
):
    chunk = tl.program_id(0)
    head = tl.program_id(1)
    lanes = tl.arange(0, BT)
    offs_k = tl.arange(0, DK)
    offs_v = tl.arange(0, DV)
    live = chunk * BT + lanes < T
    tokens = head * T + chunk * BT + lanes
    k, v, decay = load_chunk(k_ptr, v_ptr, gate_ptr, tokens, live, DK, DV)
    dstate_ptr += (head * tl.num_programs(0) + chunk) * DK * DV
    dstate = tl.load(dstate_ptr + offs_k[:, None] * DV + offs_v[None, :])
    dk = tl.dot(v, tl.trans(dstate), input_precision="ieee") * decay[:, None]
    dv = tl.dot(k, dstate, input_precision="ieee") * decay[:, None]
    dexponent = tl.sum(dk * k, 1)
    dtotal = tl.sum(dexponent, 0)
    dsummed = tl.where(lanes == BT - 1, dtotal - dexponent, -dexponent)
    tl.store(dk_ptr + tokens[:, None] * DK + offs_k[None, :], dk, mask=live[:, None])
    tl.store(dv_ptr + tokens[:, None] * DV + offs_v[None, :], dv, mask=live[:, None])
    tl.store(dsummed_ptr + tokens, dsummed, mask=live)


@triton.jit
def suffix_sum_kernel(x_ptr, out_ptr, T, BT: tl.constexpr):
    t = tl.program_id(0) * BT + tl.arange(0, BT)
    offsets = tl.program_id(1) * T + t
    x = tl.load(x_ptr + offsets, mask=t < T, other=0.0)
    tl.store(out_ptr + offsets, tl.cumsum(x, 0, reverse=True), mask=t < T)


class ChunkStates(torch.autograd.Function):
    @staticmethod
    def forward(ctx, k, v, gate):
        heads, length, key_dim = k.shape
        chunks = triton.cdiv(length, CHUNK)
        states = k.new_empty(heads, chunks, key_dim, v.shape[-1])
        state_forward_kernel[(chunks, heads)](k, v, gate, states, length, DK=key_dim, DV=v.shape[-1], BT=CHUNK)
        ctx.save_for_backward(k, v, gate)
        return states

    @staticmethod
    def backward(ctx, dstates):
        k, v, gate = ctx.saved_tensors
        heads, length, key_dim = k.shape
        grid = (triton.cdiv(length, CHUNK), heads)
        dk, dv, dsummed, dgate = (torch.empty_like(t) for t in (k, v, gate, gate))
        state_backward_kernel[grid](
            k, v, gate, dstates.contiguous(), dk, dv, dsummed, length, DK=key_dim, DV=v.shape[-1], BT=CHUNK
        )
        suffix_sum_kernel[grid](dsummed, dgate, length, BT=CHUNK)
        return dk, dv, dgate


class ModelNew(nn.Module):
    def forward(self, k, v, gate):
        return ChunkStates.apply(k.contiguous(), v.contiguous(), gate.contiguous())


def get_inputs():
    k = torch.randn(HEADS, SEQ_LEN, KEY_DIM) * KEY_DIM**-0.5
    v = torch.randn(HEADS, SEQ_LEN, VALUE_DIM)
    return [k, v, nn.functional.logsigmoid(torch.randn(HEADS, SEQ_LEN) + 3)]


def get_init_inputs():
    return []
