import torch
import triton
import triton.language as tl
from torch import nn

SEQ = 42
DIM = 16
CHUNK = 16


class Model(nn.Module):
    """The state that each chunk of gated linear attention adds, from log decays summed within the chunk."""

    def forward(self, k, v, g):
        chunks = zip(k.split(CHUNK), v.split(CHUNK), g.split(CHUNK), strict=True)
        return torch.stack([(kc * (gc[-1] - gc).exp()[:, None]).t() @ vc for kc, vc, gc in chunks])


@triton.jit
def state_kernel(k_ptr, v_ptr, g_ptr, h_ptr, seq, dim, size, BT: tl.constexpr, BD: tl.constexpr):
    chunk = tl.program_id(0)
    pos = chunk * size + tl.arange(0, BT)
    end = tl.minimum((chunk + 1) * size, seq)
    feats = tl.arange(0, BD)
    offsets = pos[:, None] * dim + feats[None, :]
    mask = (pos[:, None] < end) & (feats[None, :] < dim)
    k = tl.load(k_ptr + offsets, mask=mask, other=0.0)
    v = tl.load(v_ptr + offsets, mask=mask, other=0.0)
    decay = tl.exp(tl.load(g_ptr + end - 1) - tl.load(g_ptr + pos, mask=pos < end, other=0.0))
    h = tl.dot(tl.trans(k * decay[:, None]), v, input_precision="ieee")
    h_mask = (feats[:, None] < dim) & (feats[None, :] < dim)
    tl.store(h_ptr + (chunk * dim + feats[:, None]) * dim + feats[None, :], h, mask=h_mask)


@triton.jit
def grad_kernel(
    k_ptr, v_ptr, g_ptr, dh_ptr, dk_ptr, dv_ptr, dg_ptr, seq, dim, size, BT: tl.constexpr, BD: tl.constexpr
):
    chunk = tl.program_id(0)
    lane = tl.arange(0, BT)
    pos = chunk * size + lane
    end = tl.minimum((chunk + 1) * size, seq)
    feats = tl.arange(0, BD)
    offsets = pos[:, None] * dim + feats[None, :]
    mask = (pos[:, None] < end) & (feats[None, :] < dim)
    h_mask = (feats[:, None] < dim) & (feats[None, :] < dim)
    k = tl.load(k_ptr + offsets, mask=mask, other=0.0)
    v = tl.load(v_ptr + offsets, mask=mask, other=0.0)
    dh = tl.load(dh_ptr + (chunk * dim + feats[:, None]) * dim + feats[None, :], mask=h_mask, other=0.0)
    decay = tl.exp(tl.load(g_ptr + end - 1) - tl.load(g_ptr + pos, mask=pos < end, other=0.0))
    dk = tl.dot(v, tl.trans(dh), input_precision="ieee") * decay[:, None]
    dv = tl.dot(k, dh, input_precision="ieee") * decay[:, None]
    flow = tl.sum(k * dk, 1)
    dg = tl.where(lane == size - 1, tl.sum(flow, 0), 0.0) - flow
    tl.store(dk_ptr + offsets, dk, mask=mask)
    tl.store(dv_ptr + offsets, dv, mask=mask)
    tl.store(dg_ptr + pos, dg, mask=pos < end)


def blocks(dim):
    return {"BT": max(16, triton.next_power_of_2(CHUNK)), "BD": max(16, triton.next_power_of_2(dim))}


class ChunkState(torch.autograd.Function):
    @staticmethod
    def forward(ctx, k, v, g):
        seq, dim = k.shape
        h = k.new_empty(triton.cdiv(seq, CHUNK), dim, dim)
        state_kernel[(len(h),)](k, v, g, h, seq, dim, CHUNK, **blocks(dim))
        ctx.save_for_backward(k, v, g)
        return h

    @staticmethod
    def backward(ctx, dh):
        k, v, g = ctx.saved_tensors
        seq, dim = k.shape
        dk, dv, dg = (torch.empty_like(t) for t in (k, v, g))
        grad_kernel[(len(dh),)](k, v, g, dh.contiguous(), dk, dv, dg, seq, dim, CHUNK, **blocks(dim))
        return dk, dv, dg


class ModelNew(nn.Module):
    def forward(self, k, v, g):
        return ChunkState.apply(k.contiguous(), v.contiguous(), g.contiguous())


def get_inputs():
    steps = -torch.rand(SEQ) / 8
    g = torch.cat([part.cumsum(0) for part in steps.split(CHUNK)])
    return [torch.randn(SEQ, DIM), torch.randn(SEQ, DIM), g]


def get_init_inputs():
    return []
