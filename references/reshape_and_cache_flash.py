"""Scatters new keys and values into a paged cache."""

import torch

from kernelscope import Draw, Op, Require, Size
from kernelscope.references.common import Inputs, fill, in_triton, presets, require_distinct, upcast

Tensor = torch.Tensor


def reshape_and_cache_flash(
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    slot_mapping: Tensor,
    k_scale: Tensor,
    v_scale: Tensor,
) -> tuple[Tensor, Tensor]:
    real = slot_mapping >= 0
    slots, block_size = slot_mapping[real], key_cache.shape[1]
    require_distinct("slot_mapping", slots)
    for new, cache, scale in ((key, key_cache, k_scale), (value, value_cache, v_scale)):
        is_quantised = cache.itemsize == 1 < new.itemsize  # Only data that goes into fp8 is scaled.
        stored = upcast(new[real]) / scale if is_quantised else new[real]
        cache[slots // block_size, slots % block_size] = stored.to(cache.dtype)
    return key_cache, value_cache


def inputs(draw: Draw, T: int, H: int, D: int, BS: int, NB: int, strided: bool, fp8: bool) -> Inputs:
    key, value = draw.normal(T, 2, H, D).unbind(1) if strided else draw.normal(2, T, H, D).unbind()
    caches = (draw.normal(NB, BS, H, D, dtype=torch.float8_e4m3fn if fp8 else None) for _ in range(2))
    slots = draw.permutation(NB * BS)[:T]
    slots[2::5] = -1
    given = {"key": key, "value": value, "key_cache": next(caches), "value_cache": next(caches), "slot_mapping": slots}
    return given | {"k_scale": torch.tensor(0.3), "v_scale": torch.tensor(1.7)}


def _published(given: Inputs) -> None:
    fill(key_cache=0, value_cache=0, k_scale=1, v_scale=1)(given)
    slots = given["slot_mapping"]
    slots.copy_((slots[0] + 389 * torch.arange(len(slots))) % given["key_cache"].shape[:2].numel())


_CACHE = {"block": "NB", "offset": "BS", "H": "H", "D": "D"}
OP = Op(
    name="reshape_and_cache_flash",
    family="Attention",
    summary="Stores each token's key and value in its slot of a paged cache. A negative slot is padding.",
    formula="cache[s // BS, s % BS] = new[t],  s = slot_mapping[t] ≥ 0",
    sizes={
        "T": Size("Tokens"),
        "H": Size("Heads"),
        "D": Size("Width of a head"),
        "BS": Size("Slots to a block"),
        "NB": Size("Blocks"),
        "strided": Size("Key and value are views of one tensor", kind="bool"),
        "fp8": Size("The caches hold fp8, divided by a scale", kind="bool"),
    },
    requires=(Require("T <= NB * BS", "T", "Each token needs a slot of its own."),),
    dtypes=("bf16", "fp16", "fp32"),
    presets=presets(
        inputs,
        default={"T": 42, "H": 8, "D": 80, "BS": 16, "NB": 32, "strided": True, "fp8": False},
        published=("Caches of zeros, and no padding", {"D": 64, "NB": 1024, "strided": False}, _published),
        small={"T": 12, "H": 2, "D": 24, "BS": 8, "NB": 4},
        ragged={"T": 9, "H": 5, "D": 211, "BS": 3, "NB": 7},
        large={"T": 8192, "D": 128, "NB": 640},
        all_padding=("No token is stored", {}, fill(slot_mapping=-1)),
        ends=("The first and the last slot", {"T": 2, "BS": 32, "D": 256}, fill(slot_mapping=[127, 0])),
        fp8=("Scaled, and stored in fp8", {"fp8": True}),
    ),
    inputs=inputs,
    reference=reshape_and_cache_flash,
    candidates=in_triton("reshape_and_cache_flash"),
    outputs={"key_cache": _CACHE, "value_cache": _CACHE},
)
