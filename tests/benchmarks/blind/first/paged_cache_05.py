"""Stores new keys and values in a paged int8 cache, with a scale for each token and head."""

import torch
import triton
import triton.language as tl
from torch import nn

TOKENS = 19
KV_HEADS = 3
HEAD_DIM = 40
PAGE_SIZE = 8
NUM_PAGES = 6


class Model(nn.Module):
    def forward(self, key, value, k_cache, v_cache, k_scales, v_scales, slot_mapping):
        live = slot_mapping >= 0
        page, offset = slot_mapping[live] // k_cache.shape[1], slot_mapping[live] % k_cache.shape[1]
        for new, cache, scales in ((key, k_cache, k_scales), (value, v_cache, v_scales)):
            x = new[live].float()
            scale = (x.abs().amax(-1) / 127).clamp(min=1e-6)
            cache[page, offset] = (x / scale[..., None]).round().clamp(-128, 127).to(torch.int8)
            scales[page, offset] = scale
        return k_cache, v_cache, k_scales, v_scales


@triton.jit
def store_head(src, dst, scale_dst, dims, dim):
    x = tl.load(src + dims, mask=dims < dim, other=0.0).to(tl.float32)
    scale = tl.maximum(tl.max(tl.abs(x), 0) / 127.0, 1e-6)
    scaled = x / scale
    levels = tl.clamp(scaled, -128.0, 127.0)
    tl.store(dst + dims, levels.to(tl.int8), mask=dims < dim)
    tl.store(scale_dst, scale)


@triton.jit
def reshape_and_cache_kernel(
    Key,
    Value,
    KCache,
    VCache,
    KScales,
    VScales,
    Slots,
    stride_token,
    stride_head,
    stride_cp,
    stride_cs,
    stride_ch,
    stride_sp,
    stride_ss,
    dim,
    PAGE: tl.constexpr,
    BLOCK_D: tl.constexpr,
):
    token, head = tl.program_id(0), tl.program_id(1)
    slot = tl.load(Slots + token)
    if slot < 0:
        return
    page = slot // PAGE
    offset = slot % PAGE
    dims = tl.arange(0, BLOCK_D)
    src = token * stride_token + head * stride_head
    dst = page * stride_cp + offset * stride_cs + head * stride_ch
    scale_dst = page * stride_sp + offset * stride_ss + head
    store_head(Key + src, KCache + dst, KScales + scale_dst, dims, dim)
    store_head(Value + src, VCache + dst, VScales + scale_dst, dims, dim)


class ModelNew(nn.Module):
    def forward(self, key, value, k_cache, v_cache, k_scales, v_scales, slot_mapping):
        key, value = key.contiguous(), value.contiguous()
        tokens, heads, dim = key.shape
        reshape_and_cache_kernel[(tokens, heads)](
            key,
            value,
            k_cache,
            v_cache,
            k_scales,
            v_scales,
            slot_mapping,
            *key.stride()[:2],
            *k_cache.stride()[:3],
            *k_scales.stride()[:2],
            dim,
            PAGE=k_cache.shape[1],
            BLOCK_D=triton.next_power_of_2(dim),
        )
        return k_cache, v_cache, k_scales, v_scales


def get_inputs():
    shape = (NUM_PAGES, PAGE_SIZE, KV_HEADS)
    new = [torch.randn(TOKENS, KV_HEADS, HEAD_DIM).half() for _ in range(2)]
    caches = [torch.randint(-127, 128, (*shape, HEAD_DIM), dtype=torch.int8) for _ in range(2)]
    scales = [0.01 + 0.02 * torch.rand(shape) for _ in range(2)]
    slots = torch.randperm(NUM_PAGES * PAGE_SIZE)[:TOKENS]
    slots[-2:] = -1
    return [*new, *caches, *scales, slots]


def get_init_inputs():
    return []
