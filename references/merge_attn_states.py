"""Joins two attention results that were computed over disjoint sets of keys."""

import torch

from kernelscope import Draw, Op, Size
from kernelscope.references.common import HALF_FIRST, Inputs, in_triton, presets, upcast

Tensor = torch.Tensor


def merge_attn_states(
    prefix_output: Tensor, prefix_lse: Tensor, suffix_output: Tensor, suffix_lse: Tensor
) -> tuple[Tensor, Tensor]:
    lse = torch.stack([prefix_lse, suffix_lse])
    lse = lse.masked_fill(lse == torch.inf, -torch.inf)  # +inf marks a part that saw no keys.
    largest = lse.amax(0)
    a, b = (lse - largest).exp()
    mixed = (a.T[..., None] * upcast(prefix_output) + b.T[..., None] * upcast(suffix_output)) / (a + b).T[..., None]
    return mixed.to(prefix_output.dtype), largest + (a + b).log()


def inputs(draw: Draw, T: int, H: int, D: int) -> Inputs:
    return {
        f"{part}_{kind}": draw.normal(T, H, D) if kind == "output" else draw.normal(H, T, dtype=torch.float32)
        for part in ("prefix", "suffix")
        for kind in ("output", "lse")
    }


def _infinite(given: Inputs) -> None:
    prefix, suffix = given["prefix_lse"], given["suffix_lse"]
    prefix[:, 0::4], suffix[:, 1::4] = torch.inf, -torch.inf
    prefix[:, 2::4], suffix[:, 2::4] = -torch.inf, torch.inf


def _weightless_nan(given: Inputs) -> None:
    given["suffix_lse"][:, 0] = -torch.inf
    given["suffix_output"][0] = torch.nan


OP = Op(
    name="merge_attn_states",
    family="Attention",
    summary="Joins two attention results over disjoint keys, each weighted by its log-sum-exp.",
    formula="out = (eᵖ·prefix + eˢ·suffix) / (eᵖ + eˢ)",
    sizes={"T": Size("Tokens"), "H": Size("Heads"), "D": Size("Width of a head")},
    dtypes=HALF_FIRST,
    presets=presets(
        inputs,
        default={"T": 613, "H": 12, "D": 96},
        published=("Aligned sizes", {"T": 512, "H": 16, "D": 64}),
        small={"T": 13, "H": 4, "D": 48},
        ragged={"T": 7, "H": 3, "D": 131},
        large={"T": 4096, "H": 64, "D": 128},
        infinite=("One lse infinite, or both, which gives NaN", {}, _infinite),
        wide_gap=("One side outweighs the other by e¹²⁰", {}, lambda given: given["prefix_lse"].add_(120)),
        weightless_nan=("A NaN of weight 0 still comes through", {}, _weightless_nan),
    ),
    inputs=inputs,
    reference=merge_attn_states,
    candidates=in_triton("merge_attn_states"),
    outputs={"output": ("T", "H", "D"), "output_lse": ("H", "T")},
    optional_outputs=("output_lse",),
)
