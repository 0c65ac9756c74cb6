"""Tiled decode attention over large cache pages."""

import torch
import triton
import triton.language as tl
from torch import nn

SEQ_LENS = (130, 30, 96)
Q_HEADS = 4
KV_HEADS = 1
HEAD_DIM = 64
PAGE_SIZE = 48
PAGES = 16
MAX_PAGES = 5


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
def softmax_step(scores, v, row_max, row_sum, acc):
    new_max = tl.maximum(row_max, tl.max(scores, 1))
    shift = tl.where(new_max == float("-inf"), 0.0, new_max)
    p = tl.exp(scores - shift[:, None])
    alpha = tl.exp(row_max - shift)
    acc = acc * alpha[:, None] + tl.dot(p.to(v.dtype), v)
    return new_max, row_sum * alpha + tl.sum(p, 1), acc


@triton.jit
def tiled_decode_kernel(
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
    TILE: tl.constexpr,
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
    lanes = tl.arange(0, TILE)
    tiles_per_page = PAGE // TILE
    for tile in range(tl.cdiv(length, TILE)):
        page = tl.load(Table + seq * stride_table + tile // tiles_per_page).to(tl.int64)
        slots = (tile % tiles_per_page) * TILE + lanes
        live = tile * TILE + lanes < length
        offsets = page * stride_page + slots[:, None] * stride_slot + kv_head * stride_head + dims[None, :]
        k = tl.load(K + offsets, mask=live[:, None], other=0.0)
        v = tl.load(V + offsets, mask=live[:, None], other=0.0)
        scores = tl.where(live[None, :], tl.dot(q, tl.trans(k)) * scale, float("-inf"))
        row_max, row_sum, acc = softmax_step(scores, v, row_max, row_sum, acc)
    out = acc / row_sum[:, None]
    tl.store(Out + q_offsets, out.to(Out.dtype.element_ty), mask=members[:, None] < GROUP)


class ModelNew(nn.Module):
    def forward(self, q, k_cache, v_cache, table, lens):
        q, k, v = q.contiguous(), k_cache.contiguous(), v_cache.contiguous()
        seqs, heads, dim = q.shape
        _, page_size, kv_heads, _ = k.shape
        tile = next(width for width in (64, 32, 16) if width <= page_size)
        out = torch.empty_like(q)
        strides = (table.stride(0), *k.stride()[:3])
        tiled_decode_kernel[(seqs, kv_heads)](
            q, k, v, table, lens, out, dim**-0.5, *strides, heads // kv_heads, dim, page_size, tile
        )
        return out


def get_inputs():
    q = torch.randn(len(SEQ_LENS), Q_HEADS, HEAD_DIM, dtype=torch.float16)
    k, v = (torch.randn(PAGES, PAGE_SIZE, KV_HEADS, HEAD_DIM, dtype=torch.float16) for _ in range(2))
    table = torch.randperm(PAGES)[: len(SEQ_LENS) * MAX_PAGES].view(len(SEQ_LENS), MAX_PAGES).int()
    return [q, k, v, table, torch.tensor(SEQ_LENS, dtype=torch.int32)]


def get_init_inputs():
    return []
