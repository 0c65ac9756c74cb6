import torch
import triton
import triton.language as tl
from torch import nn

TOKENS = 14
HEADS = 3
HEAD_DIM = 48
PAGES = 4
PAGE_SIZE = 8


class Model(nn.Module):
    """Appends keys and values to an int8 paged cache, with a scale for each token and head."""

    def forward(self, key, value, cache, scales, slot_mapping):
        cache, scales = cache.clone(), scales.clone()
        live = slot_mapping >= 0
        pages, slots = slot_mapping[live] // cache.shape[2], slot_mapping[live] % cache.shape[2]
        for half, source in enumerate((key, value)):
            x = source[live].float()
            scale = x.abs().amax(-1).clamp(min=1e-6) / 127
            cache[half, pages, slots] = (x / scale[..., None]).round().clamp(-128, 127).to(torch.int8)
            scales[half, pages, slots] = scale
        return cache, scales


@triton.jit
def quantise_heads(x):
    peak = tl.maximum(tl.max(tl.abs(x), 1), 1e-6)
    scale = peak / 127.0
    scaled = x / scale[:, None]
    codes = tl.clamp(scaled, -128.0, 127.0)
    return codes.to(tl.int8), scale


@triton.jit
def append_kernel(
    key_ptr,
    value_ptr,
    cache_ptr,
    scale_ptr,
    slot_ptr,
    stride_token,
    stride_c_half,
    stride_c_page,
    stride_c_slot,
    stride_s_half,
    stride_s_page,
    stride_s_slot,
    heads,
    dim,
    PAGE: tl.constexpr,
    BLOCK_H: tl.constexpr,
    BLOCK_D: tl.constexpr,
):
    token = tl.program_id(0)
    slot = tl.load(slot_ptr + token)
    if slot < 0:
        return
    page = slot // PAGE
    within = slot % PAGE
    offs_h = tl.arange(0, BLOCK_H)
    offs_d = tl.arange(0, BLOCK_D)
    tile = offs_h[:, None] * dim + offs_d[None, :]
    mask = (offs_h[:, None] < heads) & (offs_d[None, :] < dim)
    cache_ptrs = cache_ptr + page * stride_c_page + within * stride_c_slot + tile
    scale_ptrs = scale_ptr + page * stride_s_page + within * stride_s_slot + offs_h

    key = tl.load(key_ptr + token * stride_token + tile, mask=mask, other=0.0)
    key_codes, key_scale = quantise_heads(key.to(tl.float32))
    tl.store(cache_ptrs, key_codes, mask=mask)
    tl.store(scale_ptrs, key_scale, mask=offs_h < heads)

    value = tl.load(value_ptr + token * stride_token + tile, mask=mask, other=0.0)
    value_codes, value_scale = quantise_heads(value.to(tl.float32))
    tl.store(cache_ptrs + stride_c_half, value_codes, mask=mask)
    tl.store(scale_ptrs + stride_s_half, value_scale, mask=offs_h < heads)


class ModelNew(nn.Module):
    def forward(self, key, value, cache, scales, slot_mapping):
        key, value = key.contiguous(), value.contiguous()
        cache, scales = cache.contiguous().clone(), scales.contiguous().clone()
        tokens, heads, dim = key.shape
        append_kernel[(tokens,)](
            key,
            value,
            cache,
            scales,
            slot_mapping,
            key.stride(0),
            *cache.stride()[:3],
            *scales.stride()[:3],
            heads,
            dim,
            PAGE=cache.shape[2],
            BLOCK_H=triton.next_power_of_2(heads),
            BLOCK_D=triton.next_power_of_2(dim),
        )
        return cache, scales


def get_inputs():
    key, value = (torch.randn(TOKENS, HEADS, HEAD_DIM).half() for _ in range(2))
    cache = torch.randint(-127, 128, (2, PAGES, PAGE_SIZE, HEADS, HEAD_DIM), dtype=torch.int8)
    scales = 0.01 + 0.02 * torch.rand(2, PAGES, PAGE_SIZE, HEADS)
    slot_mapping = torch.randperm(PAGES * PAGE_SIZE)[:TOKENS]
    slot_mapping[-2:] = -1
    return [key, value, cache, scales, slot_mapping]


def get_init_inputs():
    return []
