import torch
import triton
import triton.language as tl
from torch import nn

TOKENS = 14
EXPERTS = 4
TOP_K = 2
HIDDEN = 24
CAPACITY = 24


class Model(nn.Module):
    """Copies tokens into a buffer in the order of their experts, as far as it has room."""

    def forward(self, x, routing):
        tokens = routing.t().nonzero()[:CAPACITY, 1]
        out = x.new_zeros(CAPACITY, x.shape[1])
        out[: len(tokens)] = x[tokens]
        return out


@triton.jit
def count_kernel(routing_ptr, count_ptr, tokens, experts, BT: tl.constexpr):
    expert = tl.program_id(0)
    token = tl.arange(0, BT)
    chosen = tl.load(routing_ptr + token * experts + expert, mask=token < tokens, other=0)
    tl.store(count_ptr + expert, tl.sum(chosen, 0))


@triton.jit
def row_map_kernel(routing_ptr, count_ptr, map_ptr, tokens, experts, capacity, BT: tl.constexpr, BE: tl.constexpr):
    expert = tl.program_id(0)
    token = tl.arange(0, BT)
    others = tl.arange(0, BE)
    first = tl.sum(tl.load(count_ptr + others, mask=others < expert, other=0), 0)
    chosen = tl.load(routing_ptr + token * experts + expert, mask=token < tokens, other=0)
    row = first + tl.cumsum(chosen, 0) - 1
    row = tl.where(chosen != 0, row, -1)
    tl.store(map_ptr + token * experts + expert, row, mask=token < tokens)


@triton.jit
def permute_kernel(x_ptr, map_ptr, out_ptr, experts, hidden, capacity, BH: tl.constexpr):
    token = tl.program_id(0)
    feats = tl.arange(0, BH)
    x = tl.load(x_ptr + token * hidden + feats, mask=feats < hidden)
    for expert in range(experts):
        row = tl.load(map_ptr + token * experts + expert)
        if row >= 0:
            tl.store(out_ptr + row * hidden + feats, x, mask=feats < hidden)


class ModelNew(nn.Module):
    def forward(self, x, routing):
        x, routing = x.contiguous(), routing.contiguous()
        (tokens, hidden), experts = x.shape, routing.shape[1]
        bt, be, bh = (triton.next_power_of_2(n) for n in (tokens, experts, hidden))
        counts, row_map = routing.new_empty(experts), torch.empty_like(routing)
        out = x.new_zeros(CAPACITY, hidden)
        count_kernel[(experts,)](routing, counts, tokens, experts, BT=bt)
        row_map_kernel[(experts,)](routing, counts, row_map, tokens, experts, CAPACITY, BT=bt, BE=be)
        permute_kernel[(tokens,)](x, row_map, out, experts, hidden, CAPACITY, BH=bh)
        return out


def get_inputs():
    chosen = torch.rand(TOKENS, EXPERTS).topk(TOP_K).indices
    routing = torch.zeros(TOKENS, EXPERTS, dtype=torch.int32).scatter_(1, chosen, 1)
    return [torch.randn(TOKENS, HIDDEN), routing]


def get_init_inputs():
    return []
