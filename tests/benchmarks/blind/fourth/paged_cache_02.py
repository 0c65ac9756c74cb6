import torch
import triton
import triton.language as tl
from torch import nn

TOKENS = 12
PAGES = 4
PAGE = 8
DIM = 32


class Model(nn.Module):
    """Rotates the new keys and appends keys and values to a paged cache."""

    def forward(self, k, v, cos, sin, cache, slots):
        left, right = k.chunk(2, -1)
        k = torch.cat([left * cos - right * sin, right * cos + left * sin], -1)
        cache = cache.clone()
        rows = cache.view(2, -1, cache.shape[-1])
        keep = slots >= 0
        rows[0, slots[keep]] = k[keep]
        rows[1, slots[keep]] = v[keep]
        return cache


@triton.jit
def append_kernel(k_ptr, v_ptr, cos_ptr, sin_ptr, cache_ptr, slot_ptr, kv_stride, half, BLOCK: tl.constexpr):
    token = tl.program_id(0)
    slot = tl.load(slot_ptr + token)
    feats = tl.arange(0, BLOCK)
    mask = feats < half
    source = token * 2 * half + feats
    cos = tl.load(cos_ptr + token * half + feats, mask=mask)
    sin = tl.load(sin_ptr + token * half + feats, mask=mask)
    left = tl.load(k_ptr + source, mask=mask)
    right = tl.load(k_ptr + source + half, mask=mask)
    v_left = tl.load(v_ptr + source, mask=mask)
    v_right = tl.load(v_ptr + source + half, mask=mask)
    target = cache_ptr + slot * 2 * half + feats
    write = feats < half
    tl.store(target, left * cos - right * sin, mask=write)
    tl.store(target + half, right * cos + left * sin, mask=write)
    tl.store(target + kv_stride, v_left, mask=write)
    tl.store(target + kv_stride + half, v_right, mask=write)


class ModelNew(nn.Module):
    def forward(self, k, v, cos, sin, cache, slots):
        k, v, cos, sin, slots = (t.contiguous() for t in (k, v, cos, sin, slots))
        cache = cache.clone(memory_format=torch.contiguous_format)
        tokens, half = cos.shape
        block = triton.next_power_of_2(half)
        append_kernel[(tokens,)](k, v, cos, sin, cache, slots, cache.stride(0), half, BLOCK=block)
        return cache


def get_inputs():
    angles = torch.rand(TOKENS, DIM // 2) * 6
    slots = torch.randperm(PAGES * PAGE)[:TOKENS]
    slots[TOKENS - 1] = -1
    k, v = torch.randn(TOKENS, DIM), torch.randn(TOKENS, DIM)
    return [k, v, angles.cos(), angles.sin(), torch.randn(2, PAGES, PAGE, DIM), slots]


def get_init_inputs():
    return []
