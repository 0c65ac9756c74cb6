"""Indexer logits for sparse attention, from a paged int8 key cache with a scale for each token."""

import torch
import triton
import triton.language as tl
from torch import nn

CONTEXT_LENS = (70, 23, 96)
HEADS = 16
HEAD_DIM = 32
PAGE_SIZE = 8
NUM_PAGES = 48


class Model(nn.Module):
    def forward(self, q, head_weights, k_cache, k_scales, page_table, context_lens):
        pages = page_table.long()
        k = (k_cache[pages].float() * k_scales[pages][..., None]).flatten(1, 2)
        logits = (torch.einsum("bhd,bnd->bhn", q.float(), k).relu() * head_weights[..., None]).sum(1)
        pos = torch.arange(k.shape[1], device=q.device)
        return logits.masked_fill(pos >= context_lens[:, None], float("-inf"))


@triton.jit
def indexer_logits_kernel(
    Q,
    Weights,
    KCache,
    KScales,
    Table,
    ContextLens,
    Logits,
    stride_table,
    max_len,
    H: tl.constexpr,
    D: tl.constexpr,
    PAGE: tl.constexpr,
    CHUNK: tl.constexpr,
):
    b, split = tl.program_id(0), tl.program_id(1)
    context_len = tl.load(ContextLens + b)
    per_split = tl.cdiv(tl.cdiv(context_len, CHUNK), tl.num_programs(1)) * CHUNK
    begin = split * per_split
    end = tl.minimum(begin + per_split, context_len)
    heads = tl.arange(0, H)
    dims = tl.arange(0, D)
    q = tl.load(Q + (b * H + heads[:, None]) * D + dims[None, :])
    weights = tl.load(Weights + b * H + heads)
    for start in range(begin, end, CHUNK):
        pos = start + tl.arange(0, CHUNK)
        live = pos < end
        page = tl.load(Table + b * stride_table + pos, mask=live, other=0)
        slot = page.to(tl.int64) * PAGE
        k = tl.load(KCache + slot[None, :] * D + dims[:, None], mask=live[None, :], other=0)
        k_scale = tl.load(KScales + slot, mask=live, other=0.0)
        scores = tl.dot(q, k.to(q.dtype)) * k_scale[None, :]
        scores = tl.maximum(scores, 0.0) * weights[:, None]
        tl.store(Logits + b * max_len + pos, tl.sum(scores, 0), mask=live)


class ModelNew(nn.Module):
    def forward(self, q, head_weights, k_cache, k_scales, page_table, context_lens):
        batch, heads, dim = q.shape
        page_size = k_cache.shape[1]
        max_len = page_table.shape[1] * page_size
        logits = torch.full((batch, max_len), float("-inf"), dtype=torch.float32, device=q.device)
        indexer_logits_kernel[(batch, 2)](
            q.contiguous(),
            head_weights.contiguous(),
            k_cache,
            k_scales.contiguous(),
            page_table,
            context_lens,
            logits,
            page_table.stride(0),
            max_len,
            H=heads,
            D=dim,
            PAGE=page_size,
            CHUNK=32,
        )
        return logits


def get_inputs():
    batch, width = len(CONTEXT_LENS), triton.cdiv(max(CONTEXT_LENS), PAGE_SIZE)
    return [
        torch.randn(batch, HEADS, HEAD_DIM).bfloat16(),
        torch.randn(batch, HEADS),
        torch.randint(-127, 128, (NUM_PAGES, PAGE_SIZE, HEAD_DIM), dtype=torch.int8),
        0.005 + 0.01 * torch.rand(NUM_PAGES, PAGE_SIZE),
        torch.randperm(NUM_PAGES)[: batch * width].view(batch, width).int(),
        torch.tensor(CONTEXT_LENS, dtype=torch.int32),
    ]


def get_init_inputs():
    return []
