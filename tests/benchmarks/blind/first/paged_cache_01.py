"""Decode attention with grouped query heads over a paged cache."""

import torch
import triton
import triton.language as tl
from torch import nn

SEQ_LENS = (37, 64, 9, 48)
Q_HEADS = 8
KV_HEADS = 2
HEAD_DIM = 32
PAGE_SIZE = 16
NUM_PAGES = 20


class Model(nn.Module):
    def forward(self, q, k_cache, v_cache, page_table, seq_lens):
        group = q.shape[1] // k_cache.shape[2]
        outs = []
        for b, n in enumerate(seq_lens.tolist()):
            pages = page_table[b].long()
            k, v = (c[pages].flatten(0, 1)[:n].float().repeat_interleave(group, 1) for c in (k_cache, v_cache))
            probs = (torch.einsum("hd,nhd->hn", q[b].float(), k) * q.shape[-1] ** -0.5).softmax(-1)
            outs.append(torch.einsum("hn,nhd->hd", probs, v))
        return torch.stack(outs).to(q.dtype)


@triton.jit
def paged_decode_kernel(
    Q,
    KCache,
    VCache,
    Table,
    SeqLens,
    Out,
    scale,
    stride_qb,
    stride_qh,
    stride_page,
    stride_slot,
    stride_head,
    stride_table,
    GROUP: tl.constexpr,
    GROUP_PAD: tl.constexpr,
    PAGE: tl.constexpr,
    D: tl.constexpr,
):
    seq, kv_head = tl.program_id(0), tl.program_id(1)
    members = tl.arange(0, GROUP_PAD)
    dims = tl.arange(0, D)
    slots = tl.arange(0, PAGE)
    q_offs = seq * stride_qb + (kv_head * GROUP + members[:, None]) * stride_qh + dims[None, :]
    q = tl.load(Q + q_offs, mask=members[:, None] < GROUP, other=0.0)
    seq_len = tl.load(SeqLens + seq)
    m = tl.full([GROUP_PAD], float("-inf"), tl.float32)
    denom = tl.zeros([GROUP_PAD], tl.float32)
    acc = tl.zeros([GROUP_PAD, D], tl.float32)
    for j in range(tl.cdiv(seq_len, PAGE)):
        page = tl.load(Table + seq * stride_table + j).to(tl.int64)
        live = j * PAGE + slots < seq_len
        kv_offs = page * stride_page + slots[:, None] * stride_slot + kv_head * stride_head + dims[None, :]
        k = tl.load(KCache + kv_offs)
        v = tl.load(VCache + kv_offs)
        s = tl.where(live[None, :], scale * tl.dot(q, tl.trans(k)), float("-inf"))
        m_next = tl.maximum(m, tl.max(s, 1))
        p = tl.exp(s - m_next[:, None])
        alpha = tl.exp(m - m_next)
        denom = denom * alpha + tl.sum(p, 1)
        acc = acc * alpha[:, None] + tl.dot(p.to(v.dtype), v)
        m = m_next
    tl.store(Out + q_offs, (acc / denom[:, None]).to(Out.dtype.element_ty), mask=members[:, None] < GROUP)


class ModelNew(nn.Module):
    def forward(self, q, k_cache, v_cache, page_table, seq_lens):
        q, k_cache, v_cache = q.contiguous(), k_cache.contiguous(), v_cache.contiguous()
        batch, heads, dim = q.shape
        _, page_size, kv_heads, _ = k_cache.shape
        group = heads // kv_heads
        out = torch.empty_like(q)
        paged_decode_kernel[(batch, kv_heads)](
            q,
            k_cache,
            v_cache,
            page_table,
            seq_lens,
            out,
            dim**-0.5,
            q.stride(0),
            q.stride(1),
            *k_cache.stride()[:3],
            page_table.stride(0),
            GROUP=group,
            GROUP_PAD=max(16, triton.next_power_of_2(group)),
            PAGE=page_size,
            D=dim,
        )
        return out


def get_inputs():
    width = triton.cdiv(max(SEQ_LENS), PAGE_SIZE)
    table = torch.randperm(NUM_PAGES)[: len(SEQ_LENS) * width].view(-1, width)
    caches = [torch.full((NUM_PAGES, PAGE_SIZE, KV_HEADS, HEAD_DIM), torch.nan).half() for _ in range(2)]
    for b, n in enumerate(SEQ_LENS):
        pos = torch.arange(n)
        for cache in caches:
            cache[table[b, pos // PAGE_SIZE], pos % PAGE_SIZE] = torch.randn(n, KV_HEADS, HEAD_DIM).half()
    q = torch.randn(len(SEQ_LENS), Q_HEADS, HEAD_DIM).half()
    return [q, *caches, table.int(), torch.tensor(SEQ_LENS, dtype=torch.int32)]


def get_init_inputs():
    return []
