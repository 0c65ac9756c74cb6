"""Combines the experts' outputs for each token, and adds the shared expert's."""

import torch
import triton
import triton.language as tl
from torch import nn

TOKENS = 45
HIDDEN = 112
TOP_K = 4


class Model(nn.Module):
    def __init__(self, routed_scale):
        super().__init__()
        self.routed_scale = routed_scale

    def forward(self, expert_out, shared_out, gates, row_map):
        routed = (expert_out.float()[row_map.long()] * gates[..., None]).sum(1)
        return (routed * self.routed_scale + shared_out.float()).to(expert_out.dtype)


@triton.jit
def combine_kernel(
    ExpertOut,
    Shared,
    Gates,
    RowMap,
    Out,
    M,
    N,
    routed_scale,
    stride_em,
    stride_en,
    stride_sm,
    stride_sn,
    TOPK: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
):
    tiles_n = tl.cdiv(N, BN)
    n_tiles = tl.cdiv(M, BM) * tiles_n
    for tile in range(tl.program_id(0), n_tiles, tl.num_programs(0)):
        tokens = (tile // tiles_n) * BM + tl.arange(0, BM)
        cols = (tile % tiles_n) * BN + tl.arange(0, BN)
        token_ok = tokens < M
        mask = token_ok[:, None] & (cols[None, :] < N)
        acc = tl.zeros([BM, BN], tl.float32)
        for choice in tl.static_range(TOPK):
            rows = tl.load(RowMap + tokens * TOPK + choice, mask=token_ok, other=0).to(tl.int64)
            part = tl.load(ExpertOut + rows[:, None] * stride_em + cols[None, :] * stride_en, mask=mask, other=0.0)
            gate = tl.load(Gates + tokens + choice, mask=token_ok, other=0.0)
            acc += part.to(tl.float32) * gate[:, None]
        shared = tl.load(Shared + tokens[:, None] * stride_sm + cols[None, :] * stride_sn, mask=mask, other=0.0)
        acc = acc * routed_scale + shared.to(tl.float32)
        tl.store(Out + tokens[:, None] * N + cols[None, :], acc.to(Out.dtype.element_ty), mask=mask)


class ModelNew(nn.Module):
    def __init__(self, routed_scale):
        super().__init__()
        self.routed_scale = routed_scale

    def forward(self, expert_out, shared_out, gates, row_map):
        m, n = shared_out.shape
        out = torch.empty(m, n, dtype=expert_out.dtype, device=expert_out.device)
        combine_kernel[(4,)](
            expert_out,
            shared_out,
            gates.contiguous(),
            row_map,
            out,
            m,
            n,
            self.routed_scale,
            *expert_out.stride(),
            *shared_out.stride(),
            TOPK=gates.shape[1],
            BM=16,
            BN=64,
        )
        return out


def get_inputs():
    return [
        torch.randn(TOKENS * TOP_K, HIDDEN).half(),
        torch.randn(TOKENS, HIDDEN).half(),
        torch.randn(TOKENS, TOP_K).softmax(-1),
        torch.randperm(TOKENS * TOP_K).view(TOKENS, TOP_K).int(),
    ]


def get_init_inputs():
    return [2.5]
