"""Decode attention that walks a paged cache one page at a time."""

import torch
import triton
import triton.language as tl
from torch import nn

SEQ_LENS = (64, 41, 90, 32)
Q_HEADS = 6
KV_HEADS = 2
HEAD_DIM = 32
PAGE_SIZE = 32
PAGES = 13
MAX_PAGES = 3


class Model(nn.Module):
    def forward(self, q, k_cache, v_cache, table, lens):
        outs = []
        for i, length in enumerate(lens.tolist()):
            k, v = (c[table[i].long()].flatten(0, 1)[:length].float() for c in (k_cache, v_cache))
            k, v = (t.repeat_interleave(q.shape[1] // t.shape[1], 1) for t in (k, v))
            p = (torch.einsum("hd,khd->hk", q[i].float(), k) * q.shape[-1] ** -0.5).softmax(-1)
            outs.append(torch.einsum("hk,khd->hd", p, v))
        return torch.stack(outs).to(q.dtype)


@triton.jit
def page_walk_kernel(
    Q,
    K,
    V,
    Table,
    Lens,
    Out,
    scale,
    stride_table,
    stride_page,
    stride_slot,
    stride_head,
    GROUP: tl.constexpr,
    D: tl.constexpr,
    PAGE: tl.constexpr,
):
    seq = tl.program_id(0)
    kv_head = tl.program_id(1)
    members = tl.arange(0, 16)
    dims = tl.arange(0, D)
    q_rows = (seq * tl.num_programs(1) + kv_head) * GROUP + members
    q_offsets = q_rows[:, None] * D + dims[None, :]
    q = tl.load(Q + q_offsets, mask=members[:, None] < GROUP, other=0.0)
    length = tl.load(Lens + seq)
    row_max = tl.full([16], float("-inf"), tl.float32)
    row_sum = tl.zeros([16], tl.float32)
    acc = tl.zeros([16, D], tl.float32)
    slots = tl.arange(0, PAGE)
    k_ptrs = K + kv_head * stride_head + slots[None, :] * stride_slot + dims[:, None]
    v_ptrs = V + kv_head * stride_head + slots[:, None] * stride_slot + dims[None, :]
    for start in range(0, length, PAGE):
        page = tl.load(Table + seq * stride_table + start // PAGE).to(tl.int64)
        kt = tl.load(k_ptrs + page * stride_page)
        scores = tl.dot(q, kt) * scale
        new_max = tl.maximum(row_max, tl.max(scores, 1))
        p = tl.exp(scores - new_max[:, None])
        alpha = tl.exp(row_max - new_max)
        v = tl.load(v_ptrs + page * stride_page)
        acc = acc * alpha[:, None] + tl.dot(p.to(v.dtype), v)
        row_sum = row_sum * alpha + tl.sum(p, 1)
        row_max = new_max
    out = acc / row_sum[:, None]
    tl.store(Out + q_offsets, out.to(Out.dtype.element_ty), mask=members[:, None] < GROUP)


class ModelNew(nn.Module):
    def forward(self, q, k_cache, v_cache, table, lens):
        q, k, v = q.contiguous(), k_cache.contiguous(), v_cache.contiguous()
        seqs, heads, dim = q.shape
        _, page_size, kv_heads, _ = k.shape
        out = torch.empty_like(q)
        strides = (table.stride(0), *k.stride()[:3])
        page_walk_kernel[(seqs, kv_heads)](
            q, k, v, table, lens, out, dim**-0.5, *strides, heads // kv_heads, dim, page_size
        )
        return out


def get_inputs():
    q = torch.randn(len(SEQ_LENS), Q_HEADS, HEAD_DIM, dtype=torch.float16)
    k, v = (torch.randn(PAGES, PAGE_SIZE, KV_HEADS, HEAD_DIM, dtype=torch.float16) for _ in range(2))
    table = torch.randperm(PAGES)[: len(SEQ_LENS) * MAX_PAGES].view(len(SEQ_LENS), MAX_PAGES).int()
    return [q, k, v, table, torch.tensor(SEQ_LENS, dtype=torch.int32)]


def get_init_inputs():
    return []
