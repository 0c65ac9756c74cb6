import torch
import triton
import triton.language as tl
from torch import nn

TOKENS = 10
PAGES = 5
PAGE = 8
HEADS = 4
DIM = 16


class Model(nn.Module):
    """Writes new keys and values into their slots of a paged cache."""

    def forward(self, k, v, k_cache, v_cache, slots):
        k_cache, v_cache = k_cache.clone(), v_cache.clone()
        page, offset = slots // k_cache.shape[1], slots % k_cache.shape[1]
        k_cache[page, offset] = k
        v_cache[page, offset] = v
        return torch.stack([k_cache, v_cache])


@triton.jit
def write_kernel(src_ptr, cache_ptr, slot_ptr, page_size, heads, dim, stride_p, stride_h, stride_t, BD: tl.constexpr):
    token = tl.program_id(0)
    head = tl.program_id(1)
    slot = tl.load(slot_ptr + token)
    page = slot // page_size
    offset = slot % page_size
    feats = tl.arange(0, BD)
    data = tl.load(src_ptr + (token * heads + head) * dim + feats, mask=feats < dim)
    target = page * stride_p + head * stride_h + offset * stride_t
    tl.store(cache_ptr + target + feats, data, mask=feats < dim)


def write(src, cache, slots):
    tokens, heads, dim = src.shape
    page_size = cache.shape[1]
    stride_p, stride_h, stride_t, _ = cache.stride()
    block = triton.next_power_of_2(dim)
    grid = (tokens, heads)
    write_kernel[grid](src, cache, slots, page_size, heads, dim, stride_p, stride_h, stride_t, BD=block)


class ModelNew(nn.Module):
    def forward(self, k, v, k_cache, v_cache, slots):
        caches = torch.stack([k_cache, v_cache]).contiguous()
        slots = slots.contiguous()
        write(k.contiguous(), caches[0], slots)
        write(v.contiguous(), caches[1], slots)
        return caches


def get_inputs():
    new = [torch.randn(TOKENS, HEADS, DIM) for _ in range(2)]
    caches = [torch.randn(PAGES, PAGE, HEADS, DIM) for _ in range(2)]
    return [*new, *caches, torch.randperm(PAGES * PAGE)[:TOKENS]]


def get_init_inputs():
    return []
