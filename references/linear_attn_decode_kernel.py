"""Linear attention, one token at a time, on a cache of states."""

from collections.abc import Callable

import torch

from kernelscope import Candidate, Draw, Op, Require, Size, Stepped, Steps
from kernelscope.references import lightning
from kernelscope.references.common import HALF_FIRST, Inputs, fill, presets, require_distinct, upcast

Tensor = torch.Tensor


def decode(q: Tensor, k: Tensor, v: Tensor, kv_caches: Tensor, slope_rate: Tensor, slot_idx: Tensor) -> Tensor:
    real = slot_idx >= 0
    slots = slot_idx[real]
    require_distinct("slot_idx", slots)
    state = (-slope_rate[:, None, None]).exp() * upcast(kv_caches[slots]) + upcast(k[real]).mT * upcast(v[real])
    kv_caches[slots] = state.to(kv_caches.dtype)
    out = torch.zeros_like(q)
    out[real] = (upcast(q[real]) @ state).to(q.dtype)
    return out


def stepped(one_token: Callable[..., Tensor]) -> Stepped:
    """Returns an implementation that runs one token at a time, given q, k and v with a leading axis of steps."""
    return Stepped(
        lambda q, k, v, kv_caches, *_: {"kv_caches": kv_caches},
        lambda t, state, q, k, v, _, *rest: one_token(q[t], k[t], v[t], state["kv_caches"], *rest),
    )


def inputs(draw: Draw, T: int, B: int, H: int, D: int, S: int, decay: float) -> Inputs:
    given: Inputs = {name: draw.normal(T, B, H, 1, D) for name in "qkv"}
    slots = draw.permutation(S)[:B]
    slots[2::3] = -1
    rate = lightning.rates(draw, H, decay)["s"]
    return given | {"kv_caches": draw.normal(S, H, D, D), "slope_rate": rate, "slot_idx": slots}


def _published(given: Inputs) -> None:
    """Gives every sequence a slot: four scattered ones where those fit the sizes, and otherwise the first ones."""
    B, scattered = len(given["slot_idx"]), [77, 3, 120, 41]
    fits = len(scattered) == B and max(scattered) < len(given["kv_caches"])
    fill(slot_idx=scattered if fits else list(range(B)))(given)


OP = Op(
    name="linear_attn_decode_kernel",
    family="Lightning attention",
    summary="Decodes token by token, with each sequence's state in a slot of a cache. Slot −1 is padding.",
    formula="M = exp(−slope)·cache[slot] + kᵀv;  out = q @ M;  cache[slot] ← M",
    sizes={
        "T": Size("Steps"),
        "B": Size("Batch"),
        "H": Size("Heads"),
        "D": Size("Width of a head", maximum=256),
        "S": Size("Slots in the cache"),
        "decay": lightning.SIZES["decay"],
    },
    requires=(Require("B <= S", "B", "Each sequence needs a slot of its own."),),
    dtypes=HALF_FIRST,
    presets=presets(
        inputs,
        default={"T": 24, "B": 4, "H": 8, "D": 64, "S": 6, "decay": 0.02},
        published=("One step, with fast decay", {"T": 1, "S": 128, "decay": 1.0}, _published),
        small={"T": 8, "B": 3, "H": 2, "D": 16, "S": 4},
        ragged={"T": 3, "B": 4, "H": 3, "D": 35, "S": 5},
        large={"T": 1, "B": 64, "H": 16, "D": 128, "S": 64},
        all_padding=("No sequence is real", {"T": 2}, fill(slot_idx=-1)),
        long_run=(
            "200 steps with no decay, so that the cache's rounding adds up",
            {"T": 200, "B": 1, "H": 1, "S": 2, "decay": 0.0},
        ),
    ),
    inputs=inputs,
    reference=stepped(decode),
    candidates={"triton": Candidate("kernelscope.kernels.linear_attn_decode_kernel:STEPPED", needs=("triton",))},
    steps=Steps("step", "T"),
    outputs={
        "out": {"step": "T", "B": "B", "H": "H", "token": "1", "D": "D"},
        "kv_caches": {"step": "T", "slot": "S", "H": "H", "key": "D", "value": "D"},
    },
    one_step=decode,
)
