"""Top-k routing followed by the weighted mix of the experts' outputs."""

import torch
import triton
import triton.language as tl
from torch import nn

TOKENS = 28
HIDDEN = 96
EXPERTS = 12
TOP_K = 2
RENORMALIZE = False


class Model(nn.Module):
    def forward(self, logits, expert_out):
        gates, ids = logits.softmax(-1).topk(TOP_K, -1)
        if RENORMALIZE:
            gates = gates / gates.sum(-1, keepdim=True)
        picked = expert_out.gather(1, ids[..., None].expand(-1, -1, expert_out.shape[-1]))
        return (picked.float() * gates[..., None]).sum(1).to(expert_out.dtype)


@triton.jit
def routing_kernel(Logits, Gates, Ids, experts, TOP: tl.constexpr, SOFTMAX_FIRST: tl.constexpr, BLOCK: tl.constexpr):
    token = tl.program_id(0)
    cols = tl.arange(0, BLOCK)
    slots = tl.arange(0, TOP)
    logits = tl.load(Logits + token * experts + cols, mask=cols < experts, other=float("-inf"))
    scores = tl.exp(logits - tl.max(logits, 0))
    everything = tl.sum(scores, 0)
    gates = tl.zeros([TOP], tl.float32)
    ids = tl.zeros([TOP], tl.int32)
    for slot in tl.static_range(TOP):
        best = tl.argmax(scores, 0)
        gates = tl.where(slots == slot, tl.max(scores, 0), gates)
        ids = tl.where(slots == slot, best, ids)
        scores = tl.where(cols == best, -1.0, scores)
    denominator = everything if SOFTMAX_FIRST else tl.sum(gates, 0)
    tl.store(Gates + token * TOP + slots, gates / denominator)
    tl.store(Ids + token * TOP + slots, ids)


@triton.jit
def mix_kernel(Y, Gates, Ids, Out, hidden, stride_token, stride_expert, TOP: tl.constexpr, BLOCK: tl.constexpr):
    token = tl.program_id(0)
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    acc = tl.zeros([BLOCK], tl.float32)
    for slot in tl.static_range(TOP):
        expert = tl.load(Ids + token * TOP + slot)
        y = tl.load(Y + token * stride_token + expert * stride_expert + cols, mask=cols < hidden, other=0.0)
        acc += y.to(tl.float32) * tl.load(Gates + token * TOP + slot)
    tl.store(Out + token * hidden + cols, acc.to(Out.dtype.element_ty), mask=cols < hidden)


def routing(logits, top_k, softmax_first=False):
    tokens, experts = logits.shape
    gates = logits.new_empty(tokens, top_k)
    ids = logits.new_empty(tokens, top_k, dtype=torch.int32)
    routing_kernel[(tokens,)](logits, gates, ids, experts, top_k, softmax_first, triton.next_power_of_2(experts))
    return gates, ids


class ModelNew(nn.Module):
    def forward(self, logits, expert_out):
        y = expert_out.contiguous()
        tokens, _, hidden = y.shape
        gates, ids = routing(logits.contiguous(), TOP_K, RENORMALIZE)
        out = y.new_empty(tokens, hidden)
        mix_kernel[(tokens, triton.cdiv(hidden, 128))](y, gates, ids, out, hidden, *y.stride()[:2], TOP_K, 128)
        return out


def get_inputs():
    return [torch.randn(TOKENS, EXPERTS), torch.randn(TOKENS, EXPERTS, HIDDEN, dtype=torch.bfloat16)]


def get_init_inputs():
    return []
