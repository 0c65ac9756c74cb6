import torch
import triton
import triton.language as tl
from torch import nn

TOKENS = 20
LOCAL_EXPERTS = 3
RANKS = 2
TOP_K = 2
HIDDEN = 32


class Model(nn.Module):
    """The share of an expert-parallel layer that the last rank computes."""

    def forward(self, x, w, ids, probs):
        first = (RANKS - 1) * w.shape[0]
        out = torch.zeros_like(x)
        for expert in range(w.shape[0]):
            gate = (probs * (ids == first + expert)).sum(1, keepdim=True)
            out = out + gate * (x @ w[expert])
        return out


@triton.jit
def shard_kernel(x_ptr, w_ptr, route_ptr, prob_ptr, out_ptr, tokens, hidden, top_k, first, local, BH: tl.constexpr):
    rows = tl.program_id(0) * 16 + tl.arange(0, 16)
    feats = tl.arange(0, BH)
    offsets = rows[:, None] * hidden + feats[None, :]
    mask = (rows[:, None] < tokens) & (feats[None, :] < hidden)
    w_mask = (feats[:, None] < hidden) & (feats[None, :] < hidden)
    x = tl.load(x_ptr + offsets, mask=mask, other=0.0)
    acc = tl.zeros([16, BH], tl.float32)
    for expert in range(local):
        gate = tl.zeros([16], tl.float32)
        for choice in range(top_k):
            route = tl.load(route_ptr + rows * top_k + choice, mask=rows < tokens, other=-1)
            prob = tl.load(prob_ptr + rows * top_k + choice, mask=rows < tokens, other=0.0)
            gate += tl.where(route - first == expert, prob, 0.0)
        w = tl.load(w_ptr + (expert * hidden + feats[:, None]) * hidden + feats[None, :], mask=w_mask, other=0.0)
        acc += gate[:, None] * tl.dot(x, w, input_precision="ieee")
    tl.store(out_ptr + offsets, acc, mask=mask)


class ModelNew(nn.Module):
    def forward(self, x, w, ids, probs):
        x, w, ids, probs = (t.contiguous() for t in (x, w, ids, probs))
        (tokens, hidden), local = x.shape, w.shape[0]
        first = (RANKS - 1) * local
        routes = (ids - first).to(torch.int32)
        out = torch.empty_like(x)
        block = max(16, triton.next_power_of_2(hidden))
        grid = (triton.cdiv(tokens, 16),)
        shard_kernel[grid](x, w, routes, probs, out, tokens, hidden, ids.shape[1], first, local, BH=block)
        return out


def get_inputs():
    logits, ids = torch.randn(TOKENS, RANKS * LOCAL_EXPERTS).topk(TOP_K)
    w = torch.randn(LOCAL_EXPERTS, HIDDEN, HIDDEN) / 6
    return [torch.randn(TOKENS, HIDDEN), w, ids, logits.softmax(-1)]


def get_init_inputs():
    return []
