"""Append new keys and values of a ragged batch to a paged cache."""

import torch
import triton
import triton.language as tl
from torch import nn

SEQ_LENS = (21, 3, 30)
NEW_LENS = (7, 1, 18)
KV_HEADS = 2
HEAD_DIM = 48
PAGE_SIZE = 16
PAGES = 12
MAX_PAGES = 3


class Model(nn.Module):
    def forward(self, k, v, k_cache, v_cache, table, past, cu_new):
        k_cache, v_cache = k_cache.clone(), v_cache.clone()
        for i in range(len(past)):
            first, last = int(cu_new[i]), int(cu_new[i + 1])
            pos = int(past[i]) + torch.arange(last - first, device=k.device)
            pages = table[i, pos // PAGE_SIZE].long()
            k_cache[pages, :, pos % PAGE_SIZE] = k[first:last]
            v_cache[pages, :, pos % PAGE_SIZE] = v[first:last]
        return k_cache, v_cache


@triton.jit
def append_kernel(
    K,
    V,
    KCache,
    VCache,
    Table,
    Past,
    CuNew,
    stride_table,
    stride_token,
    stride_head,
    stride_cache_page,
    stride_cache_head,
    stride_cache_slot,
    head_dim,
    PAGE: tl.constexpr,
    BLOCK_T: tl.constexpr,
    BLOCK_D: tl.constexpr,
):
    seq = tl.program_id(0)
    head = tl.program_id(1)
    first = tl.load(CuNew + seq)
    count = tl.load(CuNew + seq + 1) - first
    past = tl.load(Past + seq)
    dims = tl.arange(0, BLOCK_D)
    for start in range(0, count, BLOCK_T):
        tokens = start + tl.arange(0, BLOCK_T)
        live = tokens < count
        pos = past + tokens
        pages = tl.load(Table + seq * stride_table + pos // PAGE, mask=live, other=0).to(tl.int64)
        source = (first + tokens) * stride_token + head * stride_head
        target = pages * stride_cache_page + head * stride_cache_head + (pos % PAGE) * stride_cache_slot
        mask = live[:, None]
        k = tl.load(K + source[:, None] + dims[None, :], mask=mask, other=0.0)
        v = tl.load(V + source[:, None] + dims[None, :], mask=mask, other=0.0)
        tl.store(KCache + target[:, None] + dims[None, :], k, mask=mask)
        tl.store(VCache + target[:, None] + dims[None, :], v, mask=mask)


class ModelNew(nn.Module):
    def forward(self, k, v, k_cache, v_cache, table, past, cu_new):
        k, v, k_cache, v_cache = k.contiguous(), v.contiguous(), k_cache.clone(), v_cache.clone()
        _, heads, dim = k.shape
        strides = (table.stride(0), *k.stride()[:2], *k_cache.stride()[:3])
        tiles = (k_cache.shape[2], 8, triton.next_power_of_2(dim))
        append_kernel[(len(past), heads)](k, v, k_cache, v_cache, table, past, cu_new, *strides, dim, *tiles)
        return k_cache, v_cache


def get_inputs():
    k, v = (torch.randn(sum(NEW_LENS), KV_HEADS, HEAD_DIM, dtype=torch.float16) for _ in range(2))
    caches = [torch.randn(PAGES, KV_HEADS, PAGE_SIZE, HEAD_DIM, dtype=torch.float16) for _ in range(2)]
    table = torch.randperm(PAGES)[: len(SEQ_LENS) * MAX_PAGES].view(len(SEQ_LENS), MAX_PAGES).int()
    return [k, v, *caches, table, torch.tensor(SEQ_LENS).int(), torch.tensor((0, *NEW_LENS)).cumsum(0).int()]


def get_init_inputs():
    return []
