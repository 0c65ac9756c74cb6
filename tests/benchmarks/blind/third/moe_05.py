import torch
import triton
import triton.language as tl
from torch import nn

TOKENS = 12
EXPERTS = 12
TOP_K = 2
HIDDEN = 40


class Model(nn.Module):
    """A mixture of per-channel gains, with renormalised top-k routing."""

    def forward(self, x, logits, gains):
        values, ids = logits.topk(TOP_K)
        return x * (values.softmax(1)[..., None] * gains[ids]).sum(1)


@triton.jit
def router_kernel(logits_ptr, w_ptr, ids_ptr, experts, K: tl.constexpr, BLOCK: tl.constexpr):
    token = tl.program_id(0)
    cols = tl.arange(0, BLOCK)
    ranks = tl.arange(0, K)
    logits = tl.load(logits_ptr + token * experts + cols, mask=cols < experts, other=0.0)
    values = tl.zeros([K], tl.float32)
    for rank in range(K):
        index = tl.argmax(logits, 0)
        values = tl.where(ranks == rank, tl.max(logits, 0), values)
        tl.store(ids_ptr + token * K + rank, index)
        logits = tl.where(cols == index, float("-inf"), logits)
    weights = tl.exp(values - tl.max(values, 0))
    tl.store(w_ptr + token * K + ranks, weights / tl.sum(weights, 0))


@triton.jit
def experts_kernel(x_ptr, gains_ptr, w_ptr, ids_ptr, out_ptr, experts, hidden, K: tl.constexpr, BLOCK: tl.constexpr):
    token = tl.program_id(0)
    cols = tl.arange(0, BLOCK)
    live = cols < hidden
    acc = tl.zeros([BLOCK], tl.float32)
    for rank in range(K):
        expert = tl.load(ids_ptr + token * K + rank)
        gain = tl.load(gains_ptr + expert * hidden + cols, mask=live & (expert < experts), other=0.0)
        acc += gain * tl.load(w_ptr + token * K + rank)
    x = tl.load(x_ptr + token * hidden + cols, mask=live, other=0.0)
    tl.store(out_ptr + token * hidden + cols, x * acc, mask=live)


class ModelNew(nn.Module):
    def forward(self, x, logits, gains):
        x, logits, gains = x.contiguous(), logits.contiguous(), gains.contiguous()
        tokens, (experts, hidden) = len(x), gains.shape
        weights, out = x.new_empty(tokens, TOP_K), torch.empty_like(x)
        ids = torch.empty_like(weights, dtype=torch.int32)
        router_kernel[(tokens,)](logits, weights, ids, experts, K=TOP_K, BLOCK=triton.next_power_of_2(experts))
        block = triton.next_power_of_2(hidden)
        experts_kernel[(tokens,)](x, gains, weights, ids, out, experts, hidden, K=TOP_K, BLOCK=block)
        return out


def get_inputs():
    return [torch.randn(TOKENS, HIDDEN), torch.randn(TOKENS, EXPERTS) - 1.2, torch.randn(EXPERTS, HIDDEN)]


def get_init_inputs():
    return []
