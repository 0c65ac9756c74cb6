import torch
import triton
import triton.language as tl
from torch import nn

TOKENS = 12
EXPERTS = 6
TOP_K = 1
HIDDEN = 16


class Model(nn.Module):
    """Routes each token to its best experts and mixes their outputs with normalised weights."""

    def forward(self, x, logits, w):
        weights, ids = logits.softmax(-1).topk(TOP_K)
        weights = weights / weights.sum(-1, keepdim=True)
        return torch.einsum("tk,th,tkhn->tn", weights, x, w[ids])


@triton.jit
def softmax_kernel(logit_ptr, score_ptr, experts, BE: tl.constexpr):
    token = tl.program_id(0)
    cols = tl.arange(0, BE)
    logits = tl.load(logit_ptr + token * experts + cols, mask=cols < experts, other=float("-inf"))
    p = tl.exp(logits - tl.max(logits, 0))
    tl.store(score_ptr + token * experts + cols, p / tl.sum(p, 0), mask=cols < experts)


@triton.jit
def mix_kernel(x_ptr, w_ptr, id_ptr, weight_ptr, out_ptr, top_k, hidden, BH: tl.constexpr):
    token = tl.program_id(0)
    feats = tl.arange(0, BH)
    mask = (feats[:, None] < hidden) & (feats[None, :] < hidden)
    x = tl.load(x_ptr + token * hidden + feats, mask=feats < hidden, other=0.0)
    acc = tl.zeros([BH], tl.float32)
    for choice in range(top_k):
        expert = tl.load(id_ptr + token * top_k + choice)
        weight = tl.load(weight_ptr + token * top_k + choice)
        w = tl.load(w_ptr + (expert * hidden + feats[:, None]) * hidden + feats[None, :], mask=mask, other=0.0)
        acc += weight * tl.sum(x[:, None] * w, 0)
    tl.store(out_ptr + token * hidden + feats, acc, mask=feats < hidden)


def select(scores, k):
    if k == 1:
        return scores.max(dim=-1)
    return scores.topk(k, dim=-1)


class ModelNew(nn.Module):
    def forward(self, x, logits, w):
        x, logits, w = (t.contiguous() for t in (x, logits, w))
        (tokens, hidden), experts = x.shape, logits.shape[1]
        scores, out = torch.empty_like(logits), torch.empty_like(x)
        softmax_kernel[(tokens,)](logits, scores, experts, BE=triton.next_power_of_2(experts))
        weights, ids = select(scores, TOP_K)
        weights = weights / weights.sum(dim=-1, keepdim=True)
        mix_kernel[(tokens,)](x, w, ids, weights, out, TOP_K, hidden, BH=triton.next_power_of_2(hidden))
        return out


def get_inputs():
    return [torch.randn(TOKENS, HIDDEN), torch.randn(TOKENS, EXPERTS), torch.randn(EXPERTS, HIDDEN, HIDDEN) / 4]


def get_init_inputs():
    return []
