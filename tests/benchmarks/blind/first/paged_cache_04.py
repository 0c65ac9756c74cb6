"""Writes the latent and rotary parts of new keys into a paged cache."""

import torch
import triton
import triton.language as tl
from torch import nn

NEW_LENS = (5, 1, 12)
LATENT_DIM = 144
ROPE_DIM = 32
PAGE_SIZE = 8
NUM_PAGES = 14
MAX_PAGES = 4


class Model(nn.Module):
    def forward(self, latent, rope, cache, page_table, request_ids, positions):
        page_size = cache.shape[1]
        pages = page_table[request_ids.long(), positions.long() // page_size].long()
        cache[pages, positions.long() % page_size] = torch.cat([latent, rope], -1)
        return cache


@triton.jit
def write_latent_kernel(
    Cache,
    Latent,
    Rope,
    Table,
    RequestIds,
    Positions,
    stride_page,
    stride_slot,
    stride_latent,
    stride_rope,
    stride_table,
    LATENT: tl.constexpr,
    ROPE: tl.constexpr,
    PAGE: tl.constexpr,
    BLOCK: tl.constexpr,
):
    token = tl.program_id(0)
    base = tl.program_id(1) * BLOCK
    cols = base + tl.arange(0, BLOCK)
    in_row = cols < LATENT + ROPE
    request = tl.load(RequestIds + token)
    position = tl.load(Positions + token)
    page = tl.load(Table + request * stride_table + position // PAGE).to(tl.int64)
    dst = Cache + page * stride_page + (position % PAGE) * stride_slot + cols
    if base + BLOCK <= LATENT:
        # The compressed part.
        src = tl.load(Latent + token * stride_latent + cols, mask=in_row)
    else:
        # The positional part.
        src = tl.load(Rope + token * stride_rope + (cols - LATENT), mask=in_row)
    tl.store(dst, src, mask=in_row)


class ModelNew(nn.Module):
    def forward(self, latent, rope, cache, page_table, request_ids, positions):
        latent, rope = latent.contiguous(), rope.contiguous()
        block = 64
        grid = (len(positions), triton.cdiv(cache.shape[-1], block))
        write_latent_kernel[grid](
            cache,
            latent,
            rope,
            page_table,
            request_ids,
            positions,
            cache.stride(0),
            cache.stride(1),
            latent.stride(0),
            rope.stride(0),
            page_table.stride(0),
            LATENT=latent.shape[1],
            ROPE=rope.shape[1],
            PAGE=cache.shape[1],
            BLOCK=block,
        )
        return cache


def get_inputs():
    batch, tokens = len(NEW_LENS), sum(NEW_LENS)
    starts = [int(torch.randint(0, MAX_PAGES * PAGE_SIZE - n, ())) for n in NEW_LENS]
    return [
        torch.randn(tokens, LATENT_DIM).bfloat16(),
        torch.randn(tokens, ROPE_DIM).bfloat16(),
        torch.randn(NUM_PAGES, PAGE_SIZE, LATENT_DIM + ROPE_DIM).bfloat16(),
        torch.randperm(NUM_PAGES)[: batch * MAX_PAGES].view(batch, MAX_PAGES).int(),
        torch.arange(batch).repeat_interleave(torch.tensor(NEW_LENS)).int(),
        torch.cat([torch.arange(s, s + n) for s, n in zip(starts, NEW_LENS, strict=True)]).int(),
    ]


def get_init_inputs():
    return []
