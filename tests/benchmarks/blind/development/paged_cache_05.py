import torch
import triton
import triton.language as tl
from torch import nn

REQUESTS = 3
HEADS = 16
HEAD_DIM = 32
PAGE_SIZE = 8
MAX_PAGES = 10


class Model(nn.Module):
    """The logits of a sparse attention's indexer: many query heads against one paged, quantised key."""

    def forward(self, q, head_weights, k_cache, k_scales, block_table, seq_lens):
        pages = block_table.long()
        keys = k_cache[pages].flatten(1, 2).float() * k_scales[pages].flatten(1)[..., None]
        scores = torch.einsum("bhd,bnd->bhn", q.float(), keys).relu()
        logits = (scores * head_weights[..., None]).sum(1)
        padding = torch.arange(logits.shape[1], device=q.device) >= seq_lens[:, None]
        return logits.masked_fill(padding, float("-inf"))


@triton.jit
def indexer_logits_kernel(
    q_ptr,
    weight_ptr,
    k_ptr,
    scale_ptr,
    table_ptr,
    lens_ptr,
    out_ptr,
    stride_k_page,
    stride_s_page,
    stride_table,
    stride_out,
    PAGE: tl.constexpr,
    H: tl.constexpr,
    D: tl.constexpr,
    CHUNK: tl.constexpr,
):
    request = tl.program_id(0)
    split = tl.program_id(1)
    length = tl.load(lens_ptr + request)
    chunks_per_split = tl.cdiv(tl.cdiv(length, CHUNK), tl.num_programs(1))
    begin = split * chunks_per_split * CHUNK
    end = tl.minimum(begin + chunks_per_split * CHUNK, length)

    heads = tl.arange(0, H)
    dims = tl.arange(0, D)
    q = tl.load(q_ptr + (request * H + heads[:, None]) * D + dims[None, :])
    weights = tl.load(weight_ptr + request * H + heads)
    for start in range(begin, end, CHUNK):
        positions = start + tl.arange(0, CHUNK)
        live = positions < end
        pages = tl.load(table_ptr + request * stride_table + positions // PAGE, mask=live, other=0).to(tl.int64)
        key_offsets = pages * stride_k_page
        scale_offsets = pages * stride_s_page
        k = tl.load(k_ptr + key_offsets[None, :] + dims[:, None], mask=live[None, :], other=0)
        scale = tl.load(scale_ptr + scale_offsets, mask=live, other=0.0)
        scores = tl.dot(q, k.to(q.dtype)) * scale[None, :]
        scores = tl.maximum(scores, 0.0) * weights[:, None]
        tl.store(out_ptr + request * stride_out + positions, tl.sum(scores, 0), mask=live)


class ModelNew(nn.Module):
    def forward(self, q, head_weights, k_cache, k_scales, block_table, seq_lens):
        q, head_weights, k_cache, k_scales = (t.contiguous() for t in (q, head_weights, k_cache, k_scales))
        requests, heads, dim = q.shape
        page_size = k_cache.shape[1]
        out = head_weights.new_full((requests, block_table.shape[1] * page_size), float("-inf"))
        indexer_logits_kernel[(requests, 2)](
            q,
            head_weights,
            k_cache,
            k_scales,
            block_table,
            seq_lens,
            out,
            k_cache.stride(0),
            k_scales.stride(0),
            block_table.stride(0),
            out.stride(0),
            PAGE=page_size,
            H=heads,
            D=dim,
            CHUNK=16,
        )
        return out


def get_inputs():
    pages = REQUESTS * MAX_PAGES
    q = torch.randn(REQUESTS, HEADS, HEAD_DIM).bfloat16()
    head_weights = torch.randn(REQUESTS, HEADS) / HEADS
    k_cache = torch.randint(-127, 128, (pages, PAGE_SIZE, HEAD_DIM), dtype=torch.int8)
    k_scales = 0.01 + 0.01 * torch.rand(pages, PAGE_SIZE)
    table = torch.randperm(pages).int().view(REQUESTS, MAX_PAGES)
    seq_lens = torch.randint(3 * PAGE_SIZE, MAX_PAGES * PAGE_SIZE + 1, (REQUESTS,), dtype=torch.int32)
    return [q, head_weights, k_cache, k_scales, table, seq_lens]


def get_init_inputs():
    return []
