"""Dropout and its gradient. The contract is the mask's distribution: another generator gives another mask."""

import torch

from kernelscope import Draw, Op, Size
from kernelscope.references.common import HALF_FIRST, Inputs, in_triton, presets, upcast
from kernelscope.references.gradients import with_gradients

Tensor = torch.Tensor
_SEED_OFFSET = 1_000_003  # With the case's own seed, the mask would come from the numbers that made x.


def dropout(x: Tensor, d_out: Tensor, p: float, seed: int) -> tuple[Tensor, ...]:
    generator = torch.Generator(x.device).manual_seed(seed)
    keep = torch.rand(x.shape, generator=generator, dtype=torch.float32, device=x.device) >= p
    scale = 1 / (1 - p) if p < 1 else 0.0
    return with_gradients(lambda leaf: torch.where(keep, upcast(leaf) * scale, 0.0).to(leaf.dtype), (x,), d_out)


def inputs(draw: Draw, rows: int, width: int, p: float) -> Inputs:
    seed = (draw.seed + _SEED_OFFSET) % 2**63
    return {"x": draw.normal(rows, width), "d_out": draw.normal(rows, width), "p": p, "seed": seed}


OP = Op(
    name="dropout",
    family="Quantised, routed and random",
    summary="Seeded dropout, forward and backward; the backward pass regenerates the mask.",
    formula="keep = uniform(seed) ≥ p;  y = keep · x / (1 − p);  dx = keep · d_out / (1 − p)",
    sizes={
        "rows": Size("Rows"),
        "width": Size("Length of a row"),
        "p": Size("Probability that an element is dropped", 0, 1, "float"),
    },
    dtypes=HALF_FIRST,
    presets=presets(
        inputs,
        default={"rows": 1001, "width": 1000, "p": 0.3},
        published=("The hidden states of BERT-base", {"rows": 2048, "width": 768, "p": 0.1}),
        small={"rows": 8, "width": 512},
        ragged={"rows": 7, "width": 331},
        large={"rows": 8192, "width": 4096},
        keep_all=("With p at 0, nothing is random", {"p": 0.0}),
    ),
    inputs=inputs,
    reference=dropout,
    candidates=in_triton("dropout"),
    outputs={"y": ("rows", "width"), "dx": ("rows", "width")},
)
