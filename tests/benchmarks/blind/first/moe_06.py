"""A softmax router with a load-balancing correction, which picks the top experts of each token."""

import torch
import triton
import triton.language as tl
from torch import nn

TOKENS = 37
EXPERTS = 24
TOP_K = 4


class Model(nn.Module):
    def __init__(self, top_k):
        super().__init__()
        self.top_k = top_k

    def forward(self, logits, correction):
        scores = logits.float().softmax(-1)
        ids = (scores + correction).topk(self.top_k).indices
        weights = scores.gather(1, ids)
        return weights / weights.sum(-1, keepdim=True), ids.int()


@triton.jit
def route_kernel(
    Logits,
    Correction,
    Weights,
    Ids,
    M,
    E,
    stride_m,
    stride_e,
    TOPK: tl.constexpr,
    RENORMALISE: tl.constexpr,
    BM: tl.constexpr,
    BE: tl.constexpr,
    BK: tl.constexpr,
):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    experts = tl.arange(0, BE)
    places = tl.arange(0, BK)
    expert_ok = experts[None, :] < E
    offs = rows[:, None] * stride_m + experts[None, :] * stride_e
    logits = tl.load(Logits + offs, mask=(rows[:, None] < M) & expert_ok, other=0.0).to(tl.float32)
    logits = tl.where(expert_ok, logits, float("-inf"))
    numer = tl.exp(logits - tl.max(logits, 1)[:, None])
    scores = numer / tl.sum(numer, 1)[:, None]
    correction = tl.load(Correction + experts, mask=experts < E, other=0.0)
    ranking = tl.where(expert_ok, scores + correction[None, :], float("-inf"))
    weights = tl.zeros([BM, BK], tl.float32)
    ids = tl.zeros([BM, BK], tl.int32)
    for place in tl.static_range(TOPK):
        best = tl.argmax(ranking, 1)
        hit = experts[None, :] == best[:, None]
        weight = tl.sum(tl.where(hit, ranking, 0.0), 1)
        weights = tl.where(places[None, :] == place, weight[:, None], weights)
        ids = tl.where(places[None, :] == place, best[:, None], ids)
        ranking = tl.where(hit, float("-inf"), ranking)
    if RENORMALISE:
        weights /= tl.sum(weights, 1)[:, None]
    out_offs = rows[:, None] * TOPK + places[None, :]
    out_mask = (rows[:, None] < M) & (places[None, :] < TOPK)
    tl.store(Weights + out_offs, weights, mask=out_mask)
    tl.store(Ids + out_offs, ids, mask=out_mask)


class ModelNew(nn.Module):
    def __init__(self, top_k):
        super().__init__()
        self.top_k = top_k

    def forward(self, logits, correction):
        m, e = logits.shape
        weights = torch.empty(m, self.top_k, dtype=torch.float32, device=logits.device)
        ids = torch.empty(m, self.top_k, dtype=torch.int32, device=logits.device)
        route_kernel[(triton.cdiv(m, 8),)](
            logits,
            correction,
            weights,
            ids,
            m,
            e,
            *logits.stride(),
            TOPK=self.top_k,
            RENORMALISE=True,
            BM=8,
            BE=triton.next_power_of_2(e),
            BK=triton.next_power_of_2(self.top_k),
        )
        return weights, ids


def get_inputs():
    return [torch.randn(TOKENS, EXPERTS).bfloat16(), 0.02 * torch.randn(EXPERTS)]


def get_init_inputs():
    return [TOP_K]
