"""A fused router: projection, top-k and softmax over the chosen experts."""

import torch
import triton
import triton.language as tl
from torch import nn

TOKENS = 50
HIDDEN = 96
EXPERTS = 24
TOP_K = 4


class Model(nn.Module):
    def __init__(self, hidden, experts):
        super().__init__()
        self.router = nn.Linear(hidden, experts)

    def forward(self, x):
        logits = self.router(x)
        top, ids = logits.topk(TOP_K, -1)
        return torch.zeros_like(logits).scatter(1, ids, top.softmax(-1))


@triton.jit
def router_kernel(
    X,
    W,
    Out,
    tokens,
    hidden,
    experts,
    stride_x,
    stride_w,
    TOP: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_E: tl.constexpr,
    BLOCK_K: tl.constexpr,
    Bias=None,
):
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    cols = tl.arange(0, BLOCK_E)
    row_ok = rows[:, None] < tokens
    col_ok = cols[None, :] < experts
    logits = tl.zeros([BLOCK_M, BLOCK_E], tl.float32)
    for start in range(0, hidden, BLOCK_K):
        depth = start + tl.arange(0, BLOCK_K)
        x = tl.load(X + rows[:, None] * stride_x + depth[None, :], mask=row_ok & (depth[None, :] < hidden), other=0.0)
        w = tl.load(W + cols[None, :] * stride_w + depth[:, None], mask=col_ok & (depth[:, None] < hidden), other=0.0)
        logits = tl.dot(x, w, logits, input_precision="ieee")
    if Bias is not None:
        logits += tl.load(Bias + cols[None, :], mask=col_ok, other=0.0)
    remaining = tl.where(col_ok, logits, float("-inf"))
    top = tl.max(remaining, 1)
    weights = tl.zeros([BLOCK_M, BLOCK_E], tl.float32)
    for _ in tl.static_range(TOP):
        winner = cols[None, :] == tl.argmax(remaining, 1)[:, None]
        weights = tl.where(winner, tl.exp(remaining - top[:, None]), weights)
        remaining = tl.where(winner, float("-inf"), remaining)
    weights /= tl.sum(weights, 1)[:, None]
    tl.store(Out + rows[:, None] * experts + cols[None, :], weights, mask=row_ok & col_ok)


def fused_router(x, weight, top_k, bias=None):
    tokens, hidden = x.shape
    experts = len(weight)
    out = x.new_empty(tokens, experts)
    tiles = (16, max(16, triton.next_power_of_2(experts)), 32)
    router_kernel[(triton.cdiv(tokens, 16),)](
        x, weight, out, tokens, hidden, experts, x.stride(0), weight.stride(0), top_k, *tiles, Bias=bias
    )
    return out


class ModelNew(nn.Module):
    def __init__(self, hidden, experts):
        super().__init__()
        self.router = nn.Linear(hidden, experts)

    def forward(self, x):
        return fused_router(x.contiguous(), self.router.weight, TOP_K)


def get_inputs():
    return [torch.randn(TOKENS, HIDDEN)]


def get_init_inputs():
    return [HIDDEN, EXPERTS]
