import torch
import triton
import triton.language as tl
from torch import nn

TOKENS = 40
EXPERTS = 32
TOP_K = 4


class Model(nn.Module):
    """Top-k routing on clamped logits, with a softmax over the chosen ones. Lower ids come first."""

    def forward(self, logits):
        values, ids = logits.clamp(-7.0, 7.0).sort(dim=1, descending=True, stable=True)
        return values[:, :TOP_K].softmax(1), ids[:, :TOP_K].int()


@triton.jit
def topk_kernel(x_ptr, w_ptr, ids_ptr, tokens, experts, limit, K: tl.constexpr, BM: tl.constexpr, BE: tl.constexpr):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    cols = tl.arange(0, BE)
    ranks = tl.arange(0, K)
    live = rows[:, None] < tokens
    inside = cols[None, :] < experts
    logits = tl.load(x_ptr + rows[:, None] * experts + cols[None, :], mask=live & inside, other=0.0)
    logits = tl.where(inside, tl.minimum(tl.maximum(logits, -limit), limit), float("-inf"))
    values = tl.zeros([BM, K], tl.float32)
    ids = tl.zeros([BM, K], tl.int32)
    for rank in range(K):
        best = tl.max(logits, 1)
        index = tl.sum(tl.where(logits == best[:, None], cols[None, :], 0), 1)
        values = tl.where(ranks[None, :] == rank, best[:, None], values)
        ids = tl.where(ranks[None, :] == rank, index[:, None], ids)
        logits = tl.where(cols[None, :] == index[:, None], float("-inf"), logits)
    weights = tl.exp(values - tl.max(values, 1)[:, None])
    weights = weights / tl.sum(weights, 1)[:, None]
    offsets = rows[:, None] * K + ranks[None, :]
    tl.store(w_ptr + offsets, weights, mask=live)
    tl.store(ids_ptr + offsets, ids, mask=live)


class ModelNew(nn.Module):
    def forward(self, logits):
        logits = logits.contiguous()
        tokens, experts = logits.shape
        weights = logits.new_empty(tokens, TOP_K)
        ids = torch.empty_like(weights, dtype=torch.int32)
        block = triton.next_power_of_2(experts)
        topk_kernel[(triton.cdiv(tokens, 16),)](logits, weights, ids, tokens, experts, 7.0, K=TOP_K, BM=16, BE=block)
        return weights, ids


def get_inputs():
    return [4 * torch.randn(TOKENS, EXPERTS)]


def get_init_inputs():
    return []
