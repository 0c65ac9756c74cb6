import torch
import triton
import triton.language as tl
from torch import nn

HEADS = 4
CACHE_PAGES = 8
NEW_PAGES = 3
START = 2
PAGE = 8
DIM = 16


class Model(nn.Module):
    """Writes a chunk of whole pages into every head of a cache, and returns the new cache."""

    def forward(self, cache, chunk):
        out = cache.clone()
        out[:, START : START + chunk.shape[1]] = chunk
        return out


@triton.jit
def update_kernel(chunk_ptr, cache_ptr, blocks, share, new_pages, cache_pages, start, P: tl.constexpr, D: tl.constexpr):
    first = tl.program_id(0) * share
    last = tl.minimum(first + share, blocks)
    within = tl.arange(0, P)[:, None] * D + tl.arange(0, D)[None, :]
    head = first // new_pages
    row = first % new_pages
    target = head * cache_pages + start + row
    for block in range(first, last):
        values = tl.load(chunk_ptr + block * P * D + within)
        tl.store(cache_ptr + target * P * D + within, values)
        target += 1


def split_work(blocks, most_programs=6):
    share = triton.cdiv(blocks, most_programs)
    return triton.cdiv(blocks, share), share


class ModelNew(nn.Module):
    def forward(self, cache, chunk):
        heads, new_pages, page, dim = chunk.shape
        out = cache.contiguous().clone()
        blocks = heads * new_pages
        programs, share = split_work(blocks)
        update_kernel[(programs,)](
            chunk.contiguous(), out, blocks, share, new_pages, out.shape[1], START, P=page, D=dim
        )
        return out


def get_inputs():
    cache = torch.randn(HEADS, CACHE_PAGES, PAGE, DIM).half()
    chunk = torch.randn(HEADS, NEW_PAGES, PAGE, DIM).half()
    return [cache, chunk]


def get_init_inputs():
    return []
