import torch
import torch.nn as nn
import triton
import triton.language as tl

TOKENS = 200
EXPERTS = 64
GROUPS = 8
TOP_GROUPS = 3
TOP_K = 6


@triton.jit
def route_kernel(
    x_ptr,
    b_ptr,
    w_ptr,
    i_ptr,
    T,
    factor,
    E: tl.constexpr,
    NG: tl.constexpr,
    TG: tl.constexpr,
    K: tl.constexpr,
    KP: tl.constexpr,
    BT: tl.constexpr,
):
    rows = tl.program_id(0) * BT + tl.arange(0, BT)
    e = tl.arange(0, E)[None, :]
    x = tl.load(x_ptr + rows[:, None] * E + e, mask=rows[:, None] < T, other=0.0).to(tl.float32)
    score = 1.0 / (1.0 + tl.exp(-x))
    key = score + tl.load(b_ptr + e)
    cube = tl.reshape(key, (BT, NG, E // NG))
    lane = tl.arange(0, E // NG)[None, None, :]
    first = tl.max(cube, axis=2)
    at = tl.max(tl.where(cube == first[:, :, None], lane, -1), axis=2)
    group_score = first + tl.max(tl.where(lane == at[:, :, None], float("-inf"), cube), axis=2)
    g = tl.arange(0, NG)[None, :]
    pool = tl.full((BT, E), float("-inf"), tl.float32)
    for _ in tl.static_range(TG):
        best = tl.max(tl.where(group_score == tl.max(group_score, axis=1)[:, None], g, -1), axis=1)[:, None]
        pool = tl.where(e // (E // NG) == best, key, pool)
        group_score = tl.where(g == best, float("-inf"), group_score)
    slot = tl.arange(0, KP)[None, :]
    weights = tl.zeros((BT, KP), tl.float32)
    ids = tl.zeros((BT, KP), tl.int32)
    for j in tl.static_range(K):
        pick = tl.max(tl.where(pool == tl.max(pool, axis=1)[:, None], e, -1), axis=1)[:, None]
        weights = tl.where(slot == j, tl.sum(tl.where(e == pick, score, 0.0), axis=1)[:, None], weights)
        ids = tl.where(slot == j, pick, ids)
        pool = tl.where(e == pick, float("-inf"), pool)
    weights *= (factor / tl.sum(weights, axis=1))[:, None]
    ok = (rows[:, None] < T) & (slot < K)
    tl.store(w_ptr + rows[:, None] * K + slot, weights, mask=ok)
    tl.store(i_ptr + rows[:, None] * K + slot, ids, mask=ok)


class Model(nn.Module):
    def __init__(self, groups, top_groups, top_k):
        super().__init__()
        self.groups, self.top_groups, self.top_k = groups, top_groups, top_k

    def forward(self, logits, bias):
        score = logits.float().sigmoid()
        key = (score + bias).reshape(logits.shape[0], self.groups, -1)
        group_score = key.topk(2, dim=-1).values.sum(-1)
        chosen = group_score.topk(self.top_groups, dim=-1).indices
        allowed = torch.zeros_like(group_score, dtype=torch.bool).scatter(1, chosen, True)
        ids = key.masked_fill(~allowed[:, :, None], float("-inf")).flatten(1).topk(self.top_k, dim=-1).indices
        weights = score.gather(1, ids)
        return weights / weights.sum(-1, keepdim=True) * 2.5, ids.int()


class ModelNew(nn.Module):
    def __init__(self, groups, top_groups, top_k):
        super().__init__()
        self.groups, self.top_groups, self.top_k = groups, top_groups, top_k

    def forward(self, logits, bias):
        t, e = logits.shape
        weights = torch.empty(t, self.top_k, dtype=torch.float32, device=logits.device)
        ids = torch.empty(t, self.top_k, dtype=torch.int32, device=logits.device)
        route_kernel[(triton.cdiv(t, 128),)](
            logits.contiguous(),
            bias.contiguous(),
            weights,
            ids,
            t,
            2.5,
            E=e,
            NG=self.groups,
            TG=self.top_groups,
            K=self.top_k,
            KP=triton.next_power_of_2(self.top_k),
            BT=128,
        )
        return weights, ids


def get_inputs():
    logits = (torch.randn(TOKENS, EXPERTS) * 8).round() / 8
    return [logits.half(), torch.randint(-1, 2, (EXPERTS,)) / 32.0]


def get_init_inputs():
    return [GROUPS, TOP_GROUPS, TOP_K]
