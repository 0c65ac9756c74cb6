"""One program for each token copies its key and its value. The cache is contiguous, so a slot is simply a row."""

import torch
import triton
import triton.language as tl

from kernelscope.kernels import checks
from kernelscope.kernels.checks import require

Tensor = torch.Tensor


@triton.jit
def _copy(
    source_ptr: tl.tensor,
    target_ptr: tl.tensor,
    scale_ptr: tl.tensor,
    width: tl.tensor,
    SCALED: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    for start in range(0, width, BLOCK):
        at = start + tl.arange(0, BLOCK)
        values = tl.load(source_ptr + at, at < width)
        if SCALED:
            tl.store(target_ptr + at, tl.div_rn(values.to(tl.float32), tl.load(scale_ptr)), at < width)
        else:
            tl.store(target_ptr + at, values, at < width)


@triton.jit
def _scatter(
    key_ptr: tl.tensor,
    value_ptr: tl.tensor,
    key_cache_ptr: tl.tensor,
    value_cache_ptr: tl.tensor,
    slots_ptr: tl.tensor,
    k_scale_ptr: tl.tensor,
    v_scale_ptr: tl.tensor,
    key_stride: tl.tensor,
    value_stride: tl.tensor,
    width: tl.tensor,
    SCALED: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    token = tl.program_id(0).to(tl.int64)
    slot = tl.load(slots_ptr + token).to(tl.int64)
    if slot >= 0:
        _copy(key_ptr + token * key_stride, key_cache_ptr + slot * width, k_scale_ptr, width, SCALED, BLOCK)
        _copy(value_ptr + token * value_stride, value_cache_ptr + slot * width, v_scale_ptr, width, SCALED, BLOCK)


def reshape_and_cache_flash(
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    slot_mapping: Tensor,
    k_scale: Tensor,
    v_scale: Tensor,
) -> tuple[Tensor, Tensor]:
    blocks, block_size, H, D = key_cache.shape
    checks.contiguous(key_cache=key_cache, value_cache=value_cache)
    require(key.shape == value.shape == (len(slot_mapping), H, D), "key and value need one [H, D] for each slot")
    require(value_cache.shape == key_cache.shape, "both caches must have one shape")
    real = slot_mapping[slot_mapping >= 0]
    require(
        checks.within(real, 0, blocks * block_size - 1) and checks.distinct(real), "slots must be distinct, and exist"
    )
    key, value = (each if each[:1].is_contiguous() else each.contiguous() for each in (key, value))
    _scatter[(len(key),)](
        key,
        value,
        key_cache,
        value_cache,
        slot_mapping.contiguous(),
        k_scale.float(),
        v_scale.float(),
        key.stride(0),
        value.stride(0),
        H * D,
        SCALED=key_cache.itemsize == 1 < key.itemsize,
        BLOCK=1024,
    )
    return key_cache, value_cache
