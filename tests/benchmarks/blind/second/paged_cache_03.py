"""Write one context-parallel rank's share of a batch into its paged latent cache."""

import torch
import triton
import triton.language as tl
from torch import nn

SEQ_LENS = (100, 45)
LATENT_DIM = 64
WORLD_SIZE = 2
RANK = 1
INTERLEAVE = 32
BLOCK_SIZE = 32
KERNEL_BLOCK_SIZE = 16
PAGES = 10
MAX_PAGES = 4


class Model(nn.Module):
    def forward(self, latent, cache, table, requests, positions):
        cache = cache.clone()
        mine = positions // INTERLEAVE % WORLD_SIZE == RANK
        local = (positions // (INTERLEAVE * WORLD_SIZE) * INTERLEAVE + positions % INTERLEAVE)[mine]
        pages = table[requests[mine], local // cache.shape[1]].long()
        cache[pages, local % cache.shape[1]] = latent[mine]
        return cache


@triton.jit
def slot_mapping_kernel(
    Table,
    Requests,
    Positions,
    Slots,
    tokens,
    stride_table,
    block_size,
    page_size,
    rank,
    WORLD: tl.constexpr,
    STRIPE: tl.constexpr,
    BLOCK: tl.constexpr,
):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = offsets < tokens
    request = tl.load(Requests + offsets, mask=live, other=0)
    position = tl.load(Positions + offsets, mask=live, other=0)
    span = page_size * WORLD
    block = position // span
    in_span = position % span
    owned = (in_span // STRIPE) % WORLD == rank
    in_block = in_span // (STRIPE * WORLD) * STRIPE + in_span % STRIPE
    column = block * (block_size // page_size) + in_block // page_size
    page = tl.load(Table + request * stride_table + column, mask=live & owned, other=0)
    slot = page.to(tl.int64) * page_size + in_block % page_size
    tl.store(Slots + offsets, tl.where(owned, slot, -1), mask=live)


@triton.jit
def write_latent_kernel(Latent, Cache, Slots, tokens, stride_latent, D: tl.constexpr, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    dims = tl.arange(0, D)
    slots = tl.load(Slots + rows, mask=rows < tokens, other=-1)
    keep = slots[:, None] >= 0
    values = tl.load(Latent + rows[:, None] * stride_latent + dims[None, :], mask=keep)
    tl.store(Cache + slots[:, None] * D + dims[None, :], values, mask=keep)


class ModelNew(nn.Module):
    def forward(self, latent, cache, table, requests, positions):
        latent, cache = latent.contiguous(), cache.clone()
        tokens, dim = latent.shape
        slots = torch.empty_like(positions)
        sizes = (BLOCK_SIZE, cache.shape[1])
        slot_mapping_kernel[(triton.cdiv(tokens, 64),)](
            table, requests, positions, slots, tokens, table.stride(0), *sizes, RANK, WORLD_SIZE, INTERLEAVE, 64
        )
        write_latent_kernel[(triton.cdiv(tokens, 16),)](latent, cache, slots, tokens, latent.stride(0), dim, 16)
        return cache


def get_inputs():
    latent = torch.randn(sum(SEQ_LENS), LATENT_DIM, dtype=torch.bfloat16)
    cache = torch.randn(PAGES, KERNEL_BLOCK_SIZE, LATENT_DIM, dtype=torch.bfloat16)
    table = torch.randperm(PAGES)[: len(SEQ_LENS) * MAX_PAGES].view(len(SEQ_LENS), MAX_PAGES).int()
    requests = torch.repeat_interleave(torch.tensor(SEQ_LENS))
    return [latent, cache, table, requests, torch.cat([torch.arange(n) for n in SEQ_LENS])]


def get_init_inputs():
    return []
