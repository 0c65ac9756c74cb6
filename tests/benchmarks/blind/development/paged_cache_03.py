import torch
import triton
import triton.language as tl
from torch import nn

REQUESTS = 4
MAX_PAGES = 12
PAGE_SIZE = 8
KV_HEADS = 2
GROUP = 4
HEAD_DIM = 32
WINDOW = 36


class Model(nn.Module):
    """Grouped-query decoding over a paged cache, with a sliding window."""

    def __init__(self, window):
        super().__init__()
        self.window = window

    def forward(self, q, k_cache, v_cache, block_table, seq_lens):
        group = q.shape[1] // k_cache.shape[2]
        rows = []
        for query, pages, length in zip(q, block_table.long(), seq_lens.tolist(), strict=True):
            span = slice(max(length - self.window, 0), length)
            k = k_cache[pages].flatten(0, 1)[span].float().repeat_interleave(group, 1)
            v = v_cache[pages].flatten(0, 1)[span].float().repeat_interleave(group, 1)
            scores = torch.einsum("hd,nhd->hn", query.float(), k) * q.shape[-1] ** -0.5
            rows.append(torch.einsum("hn,nhd->hd", scores.softmax(-1), v))
        return torch.stack(rows).to(q.dtype)


@triton.jit
def windowed_decode_kernel(
    q_ptr,
    k_ptr,
    v_ptr,
    table_ptr,
    lens_ptr,
    out_ptr,
    stride_qb,
    stride_page,
    stride_slot,
    stride_table,
    sm_scale,
    WINDOW: tl.constexpr,
    GROUP: tl.constexpr,
    PAGE: tl.constexpr,
    D: tl.constexpr,
    BLOCK_H: tl.constexpr,
    TILE: tl.constexpr,
):
    request = tl.program_id(0)
    kv_head = tl.program_id(1)
    members = tl.arange(0, BLOCK_H)
    dims = tl.arange(0, D)
    q_offsets = request * stride_qb + (kv_head * GROUP + members[:, None]) * D + dims[None, :]
    q = tl.load(q_ptr + q_offsets, mask=members[:, None] < GROUP, other=0.0)
    length = tl.load(lens_ptr + request)
    oldest = tl.maximum(length - WINDOW, 0)

    m_i = tl.full([BLOCK_H], float("-inf"), tl.float32)
    l_i = tl.zeros([BLOCK_H], tl.float32)
    acc = tl.zeros([BLOCK_H, D], tl.float32)
    for tile in range(oldest // TILE, tl.cdiv(length, TILE)):
        positions = tile * TILE + tl.arange(0, TILE)
        in_sequence = positions < length
        pages = tl.load(table_ptr + request * stride_table + positions // PAGE, mask=in_sequence, other=0)
        tokens = pages.to(tl.int64) * stride_page + (positions % PAGE) * stride_slot + kv_head * D
        k = tl.load(k_ptr + tokens[None, :] + dims[:, None], mask=in_sequence[None, :], other=0.0)
        scores = tl.dot(q, k) * sm_scale
        attended = in_sequence & (positions >= oldest)
        scores = tl.where(attended[None, :], scores, float("-inf"))
        m_new = tl.maximum(m_i, tl.max(scores, 1))
        p = tl.exp(scores - m_new[:, None])
        alpha = tl.exp(m_i - m_new)
        l_i = l_i * alpha + tl.sum(p, 1)
        v = tl.load(v_ptr + tokens[:, None] + dims[None, :], mask=in_sequence[:, None], other=0.0)
        acc = acc * alpha[:, None] + tl.dot(p.to(v.dtype), v)
        m_i = m_new
    tl.store(out_ptr + q_offsets, (acc / l_i[:, None]).to(q.dtype), mask=members[:, None] < GROUP)


class ModelNew(nn.Module):
    def __init__(self, window):
        super().__init__()
        self.window = window

    def forward(self, q, k_cache, v_cache, block_table, seq_lens):
        q, k_cache, v_cache = q.contiguous(), k_cache.contiguous(), v_cache.contiguous()
        requests, heads, dim = q.shape
        _, page_size, kv_heads, _ = k_cache.shape
        out = torch.empty_like(q)
        windowed_decode_kernel[(requests, kv_heads)](
            q,
            k_cache,
            v_cache,
            block_table,
            seq_lens,
            out,
            q.stride(0),
            k_cache.stride(0),
            k_cache.stride(1),
            block_table.stride(0),
            dim**-0.5,
            WINDOW=self.window,
            GROUP=heads // kv_heads,
            PAGE=page_size,
            D=dim,
            BLOCK_H=16,
            TILE=32,
        )
        return out


def get_inputs():
    pages = REQUESTS * MAX_PAGES
    q = torch.randn(REQUESTS, KV_HEADS * GROUP, HEAD_DIM).bfloat16()
    k_cache, v_cache = (torch.randn(pages + 1, PAGE_SIZE, KV_HEADS, HEAD_DIM).bfloat16() for _ in range(2))
    table = (1 + torch.randperm(pages)).int().view(REQUESTS, MAX_PAGES)
    seq_lens = torch.linspace(20, MAX_PAGES * PAGE_SIZE - 3, REQUESTS).int()
    k_cache[0] = v_cache[0] = float("nan")
    table[(torch.arange(MAX_PAGES) + 1) * PAGE_SIZE <= seq_lens[:, None] - WINDOW] = 0
    return [q, k_cache, v_cache, table, seq_lens]


def get_init_inputs():
    return [WINDOW]
