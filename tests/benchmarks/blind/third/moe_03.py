import torch
import triton
import triton.language as tl
from torch import nn

TOKENS = 14
EXPERTS = 24
TOP_K = 4


class Model(nn.Module):
    """Sigmoid routing with a selection bias, as a dense matrix of weights."""

    def forward(self, logits, bias):
        scores = logits.sigmoid()
        ids = (scores + bias).topk(TOP_K).indices
        weights = scores.gather(1, ids)
        weights = 2.5 * weights / weights.sum(1, keepdim=True)
        return torch.zeros_like(scores).scatter(1, ids, weights)


@triton.jit
def route_kernel(x_ptr, bias_ptr, out_ptr, experts, factor, K: tl.constexpr, RENORM: tl.constexpr, BLOCK: tl.constexpr):
    token = tl.program_id(0)
    cols = tl.arange(0, BLOCK)
    live = cols < experts
    scores = tl.sigmoid(tl.load(x_ptr + token * experts + cols, mask=live, other=0.0))
    ranking = scores + tl.load(bias_ptr + cols, mask=live, other=float("-inf"))
    weights = tl.zeros([BLOCK], tl.float32)
    for _ in range(K):
        chosen = cols == tl.argmax(ranking, 0)
        weights = tl.where(chosen, scores, weights)
        ranking = tl.where(chosen, float("-inf"), ranking)
    if RENORM:
        weights /= tl.sum(weights, 0)
    else:
        weights *= factor
    tl.store(out_ptr + token * experts + cols, weights, mask=live)


def route(logits, bias, top_k, renormalise, factor):
    tokens, experts = logits.shape
    out = torch.empty_like(logits)
    block = triton.next_power_of_2(experts)
    route_kernel[(tokens,)](logits, bias, out, experts, factor, K=top_k, RENORM=renormalise, BLOCK=block)
    return out


class ModelNew(nn.Module):
    def forward(self, logits, bias):
        return route(logits.contiguous(), bias.contiguous(), TOP_K, True, 2.5)


def get_inputs():
    return [torch.randn(TOKENS, EXPERTS), 0.2 * torch.randn(EXPERTS)]


def get_init_inputs():
    return []
