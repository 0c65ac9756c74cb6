"""Grouped-query decode attention over a paged key/value cache."""

import torch
import triton
import triton.language as tl
from torch import nn

SEQ_LENS = (37, 64, 5)
Q_HEADS = 8
KV_HEADS = 2
HEAD_DIM = 32
PAGE_SIZE = 16
PAGES = 14
MAX_PAGES = 4


class Model(nn.Module):
    def forward(self, q, kv_cache, table, lens):
        outs = []
        for i, length in enumerate(lens.tolist()):
            k, v = (c[table[i].long()].flatten(0, 1)[:length].float() for c in kv_cache.unbind(1))
            k, v = (t.repeat_interleave(q.shape[1] // t.shape[1], 1) for t in (k, v))
            p = (torch.einsum("hd,khd->hk", q[i].float(), k) * q.shape[-1] ** -0.5).softmax(-1)
            outs.append(torch.einsum("hk,khd->hd", p, v))
        return torch.stack(outs).to(q.dtype)


@triton.jit
def softmax_step(scores, v, row_max, row_sum, acc):
    new_max = tl.maximum(row_max, tl.max(scores, 1))
    shift = tl.where(new_max == float("-inf"), 0.0, new_max)
    p = tl.exp(scores - shift[:, None])
    alpha = tl.exp(row_max - shift)
    acc = acc * alpha[:, None] + tl.dot(p.to(v.dtype), v)
    return new_max, row_sum * alpha + tl.sum(p, 1), acc


@triton.jit
def paged_decode_kernel(
    Q,
    K,
    V,
    Table,
    Lens,
    Out,
    scale,
    stride_table,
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
    within = slots[:, None] * stride_slot + kv_head * stride_head + dims[None, :]
    for index in range(tl.cdiv(length, PAGE)):
        page = tl.load(Table + seq * stride_table + index).to(tl.int64)
        page_base = page * PAGE * stride_slot
        live = index * PAGE + slots < length
        k = tl.load(K + page_base + within, mask=live[:, None], other=0.0)
        v = tl.load(V + page_base + within, mask=live[:, None], other=0.0)
        scores = tl.where(live[None, :], tl.dot(q, tl.trans(k)) * scale, float("-inf"))
        row_max, row_sum, acc = softmax_step(scores, v, row_max, row_sum, acc)
    out = acc / row_sum[:, None]
    tl.store(Out + q_offsets, out.to(Out.dtype.element_ty), mask=members[:, None] < GROUP)


class ModelNew(nn.Module):
    def forward(self, q, kv_cache, table, lens):
        q = q.contiguous()
        k, v = kv_cache.unbind(1)
        seqs, heads, dim = q.shape
        _, page_size, kv_heads, _ = k.shape
        out = torch.empty_like(q)
        strides = (table.stride(0), k.stride(1), k.stride(2))
        paged_decode_kernel[(seqs, kv_heads)](
            q, k, v, table, lens, out, dim**-0.5, *strides, heads // kv_heads, dim, page_size
        )
        return out


def get_inputs():
    q = torch.randn(len(SEQ_LENS), Q_HEADS, HEAD_DIM, dtype=torch.bfloat16)
    kv_cache = torch.randn(PAGES, 2, PAGE_SIZE, KV_HEADS, HEAD_DIM, dtype=torch.bfloat16)
    table = torch.randperm(PAGES)[: len(SEQ_LENS) * MAX_PAGES].view(len(SEQ_LENS), MAX_PAGES).int()
    return [q, kv_cache, table, torch.tensor(SEQ_LENS, dtype=torch.int32)]


def get_init_inputs():
    return []
