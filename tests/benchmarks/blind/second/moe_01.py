"""Dispatch token rows into expert order, with the count of rows for each expert."""

import torch
import triton
import triton.language as tl
from torch import nn

TOKENS = 45
HIDDEN = 64
EXPERTS = 8
TOP_K = 2


class Model(nn.Module):
    def forward(self, x, ids):
        flat = ids.flatten().long()
        return x[flat.argsort(stable=True) // ids.shape[1]], torch.bincount(flat, minlength=EXPERTS).int()


@triton.jit
def count_kernel(Ids, Counts, total, BLOCK: tl.constexpr):
    expert = tl.program_id(0)
    count = 0
    for start in range(0, total, BLOCK):
        pairs = start + tl.arange(0, BLOCK)
        ids = tl.load(Ids + pairs, mask=pairs < total, other=0)
        count += tl.sum((ids == expert).to(tl.int32), 0)
    tl.store(Counts + expert, count)


@triton.jit
def dispatch_kernel(X, Ids, Counts, Out, total, top_k, stride_x, E: tl.constexpr, H: tl.constexpr, BLOCK: tl.constexpr):
    expert = tl.program_id(0)
    experts = tl.arange(0, E)
    cursor = tl.sum(tl.load(Counts + experts, mask=experts < expert, other=0), 0)
    dims = tl.arange(0, H)
    for start in range(0, total, BLOCK):
        pairs = start + tl.arange(0, BLOCK)
        mine = tl.load(Ids + pairs, mask=pairs < total, other=-1) == expert
        hits = mine.to(tl.int32)
        targets = cursor + tl.cumsum(hits, 0) - 1
        rows = tl.load(X + (pairs // top_k)[:, None] * stride_x + dims[None, :], mask=mine[:, None], other=0.0)
        tl.store(Out + targets[:, None] * H + dims[None, :], rows, mask=(mine & (targets < total))[:, None])
        cursor += tl.sum(hits, 0)


class ModelNew(nn.Module):
    def forward(self, x, ids):
        x, ids = x.contiguous(), ids.contiguous()
        total, hidden = ids.numel(), x.shape[1]
        counts = ids.new_empty(EXPERTS)
        out = x.new_empty(total, hidden)
        count_kernel[(EXPERTS,)](ids, counts, total, 32)
        dispatch_kernel[(EXPERTS,)](
            x, ids, counts, out, total, ids.shape[1], x.stride(0), triton.next_power_of_2(EXPERTS), hidden, 32
        )
        return out, counts


def get_inputs():
    ids = torch.randn(TOKENS, EXPERTS).topk(TOP_K, -1).indices.int()
    return [torch.randn(TOKENS, HIDDEN, dtype=torch.bfloat16), ids]


def get_init_inputs():
    return []
