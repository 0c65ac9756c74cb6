"""Sparse decode attention over the cache pages that an indexer chose."""

import torch
import triton
import triton.language as tl
from torch import nn

TOKENS = 5
KV_HEADS = 2
GROUP_SIZE = 4
HEAD_DIM = 32
PAGE_SIZE = 16
PAGES = 32
MAX_PAGES = 6
TOP_PAGES = 3


class Model(nn.Module):
    def forward(self, q, k_cache, v_cache, table, page_scores):
        tokens, _, dim = q.shape
        kv_heads = k_cache.shape[1]
        chosen = page_scores.topk(TOP_PAGES, -1).indices
        pages = table.long()[:, None].expand(-1, kv_heads, -1).gather(2, chosen)
        heads = torch.arange(kv_heads, device=q.device)[None, :, None]
        k, v = (cache[pages, heads].flatten(2, 3).float() for cache in (k_cache, v_cache))
        p = (q.reshape(tokens, kv_heads, -1, dim).float() @ k.mT * dim**-0.5).softmax(-1)
        return (p @ v).flatten(1, 2).to(q.dtype)


@triton.jit
def softmax_step(scores, v, row_max, row_sum, acc):
    new_max = tl.maximum(row_max, tl.max(scores, 1))
    shift = tl.where(new_max == float("-inf"), 0.0, new_max)
    p = tl.exp(scores - shift[:, None])
    alpha = tl.exp(row_max - shift)
    acc = acc * alpha[:, None] + tl.dot(p.to(v.dtype), v)
    return new_max, row_sum * alpha + tl.sum(p, 1), acc


@triton.jit
def sparse_decode_kernel(
    Q,
    K,
    V,
    Table,
    Chosen,
    Out,
    scale,
    stride_table,
    stride_page,
    stride_head,
    stride_chosen_head,
    stride_chosen_token,
    GROUP: tl.constexpr,
    D: tl.constexpr,
    PAGE: tl.constexpr,
    TOP: tl.constexpr,
):
    token = tl.program_id(0)
    kv_head = tl.program_id(1)
    members = tl.arange(0, 16)
    dims = tl.arange(0, D)
    q_rows = (token * tl.num_programs(1) + kv_head) * GROUP + members
    q_offsets = q_rows[:, None] * D + dims[None, :]
    q = tl.load(Q + q_offsets, mask=members[:, None] < GROUP, other=0.0)
    row_max = tl.full([16], float("-inf"), tl.float32)
    row_sum = tl.zeros([16], tl.float32)
    acc = tl.zeros([16, D], tl.float32)
    chosen_ptr = Chosen + kv_head * stride_chosen_head + token * stride_chosen_token
    within = kv_head * stride_head + tl.arange(0, PAGE)[:, None] * D + dims[None, :]
    for rank in range(TOP):
        logical = tl.load(chosen_ptr + rank)
        page = tl.load(Table + token * stride_table + logical).to(tl.int64)
        k = tl.load(K + page * stride_page + within)
        v = tl.load(V + page * stride_page + within)
        row_max, row_sum, acc = softmax_step(tl.dot(q, tl.trans(k)) * scale, v, row_max, row_sum, acc)
    out = acc / row_sum[:, None]
    tl.store(Out + q_offsets, out.to(Out.dtype.element_ty), mask=members[:, None] < GROUP)


class ModelNew(nn.Module):
    def forward(self, q, k_cache, v_cache, table, page_scores):
        q, k, v = q.contiguous(), k_cache.contiguous(), v_cache.contiguous()
        tokens, heads, dim = q.shape
        _, kv_heads, page_size, _ = k.shape
        indices = page_scores.topk(TOP_PAGES, -1).indices.int().contiguous()
        chosen = indices.view(kv_heads, tokens, TOP_PAGES)
        out = torch.empty_like(q)
        strides = (table.stride(0), *k.stride()[:2], *chosen.stride()[:2])
        sparse_decode_kernel[(tokens, kv_heads)](
            q, k, v, table, chosen, out, dim**-0.5, *strides, heads // kv_heads, dim, page_size, TOP_PAGES
        )
        return out


def get_inputs():
    q = torch.randn(TOKENS, KV_HEADS * GROUP_SIZE, HEAD_DIM, dtype=torch.bfloat16)
    k, v = (torch.randn(PAGES, KV_HEADS, PAGE_SIZE, HEAD_DIM, dtype=torch.bfloat16) for _ in range(2))
    table = torch.randperm(PAGES)[: TOKENS * MAX_PAGES].view(TOKENS, MAX_PAGES).int()
    return [q, k, v, table, torch.randn(TOKENS, KV_HEADS, MAX_PAGES)]


def get_init_inputs():
    return []
