"""Attention of a few draft tokens over a paged 8-bit cache, with one scale for each tensor."""

import torch
import triton
import triton.language as tl
from torch import nn

SEQ_LENS = (45, 20, 63)
DRAFT_LEN = 4
HEADS = 2
HEAD_DIM = 32
PAGE_SIZE = 16
NUM_PAGES = 14


class Model(nn.Module):
    def forward(self, q, k_cache, v_cache, q_scale, k_scale, v_scale, page_table, seq_lens):
        n_q = q.shape[1]
        outs = []
        for b, n in enumerate(seq_lens.tolist()):
            pages = page_table[b].long()
            k = k_cache[pages].flatten(0, 1)[:n].float() * k_scale
            v = v_cache[pages].flatten(0, 1)[:n].float() * v_scale
            scores = torch.einsum("qhd,nhd->hqn", q[b].float() * q_scale, k) * q.shape[-1] ** -0.5
            future = torch.ones(n_q, n, dtype=torch.bool, device=q.device).triu(n - n_q + 1)
            outs.append(torch.einsum("hqn,nhd->qhd", scores.masked_fill(future, float("-inf")).softmax(-1), v))
        return torch.stack(outs).half()


@triton.jit
def convert_tile(data, scale_ptr, Q_QUANT: tl.constexpr, KV_QUANT: tl.constexpr):
    if not KV_QUANT:
        tile = data
    elif Q_QUANT:
        tile = data.to(tl.float16)
    else:
        wide = data.to(tl.float32) * tl.load(scale_ptr)
        tile = wide.to(tl.float16)
    return tile


@triton.jit
def draft_attention_kernel(
    Q,
    KCache,
    VCache,
    QScale,
    KScale,
    VScale,
    Table,
    SeqLens,
    Out,
    sm_scale,
    n_q,
    heads,
    stride_table,
    Q_QUANT: tl.constexpr,
    KV_QUANT: tl.constexpr,
    PAGE: tl.constexpr,
    D: tl.constexpr,
    BLOCK_Q: tl.constexpr,
    TILE: tl.constexpr,
):
    b, h = tl.program_id(0), tl.program_id(1)
    rows = tl.arange(0, BLOCK_Q)
    dims = tl.arange(0, D)
    q_offs = ((b * n_q + rows[:, None]) * heads + h) * D + dims[None, :]
    q = tl.load(Q + q_offs, mask=rows[:, None] < n_q, other=0).to(tl.float16)
    if Q_QUANT:
        sm_scale *= tl.load(QScale)
    seq_len = tl.load(SeqLens + b)
    q_pos = seq_len - n_q + rows
    m = tl.full([BLOCK_Q], float("-inf"), tl.float32)
    denom = tl.zeros([BLOCK_Q], tl.float32)
    acc = tl.zeros([BLOCK_Q, D], tl.float32)
    for start in range(0, seq_len, TILE):
        pos = start + tl.arange(0, TILE)
        live = pos < seq_len
        page = tl.load(Table + b * stride_table + pos // PAGE, mask=live, other=0).to(tl.int64)
        offs = ((page * PAGE + pos % PAGE)[:, None] * heads + h) * D + dims[None, :]
        k = convert_tile(tl.load(KCache + offs, mask=live[:, None], other=0), KScale, Q_QUANT, KV_QUANT)
        v = convert_tile(tl.load(VCache + offs, mask=live[:, None], other=0), VScale, Q_QUANT, KV_QUANT)
        s = tl.where(pos[None, :] <= q_pos[:, None], tl.dot(q, tl.trans(k)) * sm_scale, float("-inf"))
        m_next = tl.maximum(m, tl.max(s, 1))
        p = tl.exp(s - m_next[:, None])
        alpha = tl.exp(m - m_next)
        denom = denom * alpha + tl.sum(p, 1)
        acc = acc * alpha[:, None] + tl.dot(p.to(v.dtype), v)
        m = m_next
    tl.store(Out + q_offs, (acc / denom[:, None]).to(Out.dtype.element_ty), mask=rows[:, None] < n_q)


class ModelNew(nn.Module):
    def forward(self, q, k_cache, v_cache, q_scale, k_scale, v_scale, page_table, seq_lens):
        batch, n_q, heads, dim = q.shape
        out = torch.empty(q.shape, dtype=torch.float16, device=q.device)
        draft_attention_kernel[(batch, heads)](
            q,
            k_cache,
            v_cache,
            q_scale,
            k_scale,
            v_scale,
            page_table,
            seq_lens,
            out,
            dim**-0.5,
            n_q,
            heads,
            page_table.stride(0),
            Q_QUANT=q.element_size() == 1,
            KV_QUANT=k_cache.element_size() == 1,
            PAGE=k_cache.shape[1],
            D=dim,
            BLOCK_Q=max(16, triton.next_power_of_2(n_q)),
            TILE=32,
        )
        return out


def quantise(x):
    scale = x.abs().max().view(1) / 127
    return (x / scale).round().to(torch.int8), scale


def get_inputs():
    batch, width = len(SEQ_LENS), triton.cdiv(max(SEQ_LENS), PAGE_SIZE)
    q, q_scale = quantise(torch.randn(batch, DRAFT_LEN, HEADS, HEAD_DIM))
    k, k_scale = quantise(torch.randn(NUM_PAGES, PAGE_SIZE, HEADS, HEAD_DIM))
    v, v_scale = quantise(torch.randn(NUM_PAGES, PAGE_SIZE, HEADS, HEAD_DIM))
    table = torch.randperm(NUM_PAGES)[: batch * width].view(batch, width).int()
    return [q, k, v, q_scale, k_scale, v_scale, table, torch.tensor(SEQ_LENS, dtype=torch.int32)]


def get_init_inputs():
    return []
