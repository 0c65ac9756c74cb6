"""The gated activation between two expert projections, over a batch that is padded for each expert."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import nn

TOKEN_COUNTS = (11, 0, 24, 5)
CAPACITY = 24
INTERMEDIATE = 96


class Model(nn.Module):
    def __init__(self, alpha, limit):
        super().__init__()
        self.alpha, self.limit = alpha, limit

    def forward(self, gate_up, counts):
        gate, up = gate_up.float().chunk(2, -1)
        up = up.clamp(-self.limit, self.limit)
        if self.alpha:
            gate = gate.clamp(max=self.limit)
            y = gate * torch.sigmoid(self.alpha * gate) * (up + 1)
        else:
            y = F.silu(gate).clamp(max=self.limit) * up
        live = torch.arange(y.shape[1], device=y.device) < counts[:, None]
        return torch.where(live[..., None], y, 0).to(gate_up.dtype)


@triton.jit
def masked_activation_kernel(
    GateUp,
    Counts,
    Out,
    N,
    stride_ie,
    stride_it,
    stride_oe,
    stride_ot,
    ALPHA: tl.constexpr,
    LIMIT: tl.constexpr,
    BLOCK: tl.constexpr,
):
    cols = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    expert = tl.program_id(2).to(tl.int64)
    col_ok = cols < N
    count = tl.load(Counts + expert)
    src = GateUp + expert * stride_ie + cols
    dst = Out + expert * stride_oe + cols
    for token in range(tl.program_id(1), count, tl.num_programs(1)):
        gate = tl.load(src + token * stride_it, mask=col_ok, other=0.0).to(tl.float32)
        up = tl.load(src + token * stride_it + N, mask=col_ok, other=0.0).to(tl.float32)
        if ALPHA > 0:
            if LIMIT > 0:
                gate = tl.minimum(gate, LIMIT)
                up = tl.clamp(up, -LIMIT, LIMIT)
            act = gate * tl.sigmoid(gate * ALPHA)
            up += 1.0
        else:
            act = gate * tl.sigmoid(gate)
        y = act * up
        tl.store(dst + token * stride_ot, y.to(Out.dtype.element_ty), mask=col_ok)


class ModelNew(nn.Module):
    def __init__(self, alpha, limit):
        super().__init__()
        self.alpha, self.limit = alpha, limit

    def forward(self, gate_up, counts):
        gate_up = gate_up.contiguous()
        experts, capacity, width = gate_up.shape
        out = gate_up.new_zeros(experts, capacity, width // 2)
        grid = (triton.cdiv(width // 2, 64), 4, experts)
        masked_activation_kernel[grid](
            gate_up,
            counts,
            out,
            width // 2,
            *gate_up.stride()[:2],
            *out.stride()[:2],
            ALPHA=self.alpha or 0.0,
            LIMIT=self.limit or 0.0,
            BLOCK=64,
        )
        return out


def get_inputs():
    gate_up = 3 * torch.randn(len(TOKEN_COUNTS), CAPACITY, 2 * INTERMEDIATE)
    return [gate_up.bfloat16(), torch.tensor(TOKEN_COUNTS, dtype=torch.int32)]


def get_init_inputs():
    return [None, 7.0]
