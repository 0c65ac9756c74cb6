"""One rank's share of an expert-parallel projection, for a small decode batch."""

import torch
import triton
import triton.language as tl
from torch import nn

TOKENS = 14
HIDDEN = 96
OUT_DIM = 56
EXPERTS = 8
LOCAL_EXPERTS = 4
TOP_K = 3


class Model(nn.Module):
    def forward(self, x, weight, topk_weights, topk_ids, expert_map):
        terms = []
        for expert, local in enumerate(expert_map.tolist()):
            if local >= 0:
                gate = (topk_weights * (topk_ids == expert)).sum(-1, keepdim=True)
                terms.append(gate * (x.float() @ weight[local].float().T))
        return torch.stack(terms).sum(0).to(x.dtype)


@triton.jit
def expert_gemv_kernel(
    X,
    W,
    Gates,
    Ids,
    Out,
    N,
    K,
    stride_x,
    stride_we,
    stride_wn,
    stride_out,
    TOPK: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
):
    token = tl.program_id(0)
    rows = tl.program_id(1) * BN + tl.arange(0, BN)
    row_ok = rows < N
    total = tl.zeros([BN], tl.float32)
    for choice in range(TOPK):
        expert = tl.load(Ids + token * TOPK + choice).to(tl.int64)
        if expert >= 0:
            w_rows = W + expert * stride_we + rows[:, None] * stride_wn
            acc = tl.zeros([BN, BK], tl.float32)
            for start in range(0, K, BK):
                ks = start + tl.arange(0, BK)
                x = tl.load(X + token * stride_x + ks, mask=ks < K, other=0.0)
                w = tl.load(w_rows + ks[None, :], mask=row_ok[:, None] & (ks[None, :] < K), other=0.0)
                acc += w.to(tl.float32) * x.to(tl.float32)[None, :]
            total += tl.sum(acc, 1) * tl.load(Gates + token * TOPK + choice)
    tl.store(Out + token * stride_out + rows, total.to(Out.dtype.element_ty), mask=row_ok)


class ModelNew(nn.Module):
    def forward(self, x, weight, topk_weights, topk_ids, expert_map):
        x, weight, gates = x.contiguous(), weight.contiguous(), topk_weights.contiguous()
        tokens, top_k = topk_ids.shape
        _, n, k = weight.shape
        local_ids = expert_map[topk_ids.long()]
        out = torch.empty(tokens, n, dtype=x.dtype, device=x.device)
        expert_gemv_kernel[(tokens, triton.cdiv(n, 32))](
            x,
            weight,
            gates,
            local_ids,
            out,
            n,
            k,
            x.stride(0),
            weight.stride(0),
            weight.stride(1),
            out.stride(0),
            TOPK=top_k,
            BN=32,
            BK=64,
        )
        return out


def get_inputs():
    weights, ids = torch.randn(TOKENS, EXPERTS).softmax(-1).topk(TOP_K)
    ids[torch.rand(TOKENS, TOP_K) < 0.2] = -1
    expert_map = (torch.arange(EXPERTS) - (EXPERTS - LOCAL_EXPERTS)).clamp(min=-1)
    weight = torch.randn(LOCAL_EXPERTS, OUT_DIM, HIDDEN) * HIDDEN**-0.5
    return [torch.randn(TOKENS, HIDDEN).bfloat16(), weight.bfloat16(), weights, ids.int(), expert_map.int()]


def get_init_inputs():
    return []
