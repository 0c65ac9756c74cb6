"""Scales each row to length 1."""

import torch

from kernelscope import Draw, Op, Size
from kernelscope.references.common import HALF_FIRST, Inputs, in_triton, presets, upcast

Tensor = torch.Tensor


def l2norm_fwd(x: Tensor, eps: float = 1e-6, dtype: torch.dtype | None = None) -> Tensor:
    return (upcast(x) / (upcast(x).square().sum(-1, keepdim=True) + eps).sqrt()).to(dtype or x.dtype)


def inputs(draw: Draw, rows: int, D: int, scale: float) -> Inputs:
    return {"x": draw.normal(rows, D, std=scale)}


OP = Op(
    name="l2norm_fwd",
    family="Attention",
    summary="Scales each row to length 1.",
    formula="y = x / √(Σx² + ε)",
    sizes={
        "rows": Size("Rows"),
        "D": Size("Length of a row"),
        "scale": Size("Standard deviation of x", 0, 10000, "float"),
    },
    dtypes=HALF_FIRST,
    presets=presets(
        inputs,
        default={"rows": 1001, "D": 500, "scale": 0.001},
        published=("Rows so long that ε never shows", {"rows": 1024, "D": 512, "scale": 1.0}),
        small={"rows": 12, "D": 100},
        ragged={"rows": 33, "D": 4100},
        large={"rows": 65536, "D": 512},
        zero_row=("A row of zeros stays zeros", {}, lambda given: given["x"][0].zero_()),
        large_values=("Squares that overflow fp16", {"scale": 300.0}),
    ),
    inputs=inputs,
    reference=l2norm_fwd,
    candidates=in_triton("l2norm_fwd"),
    outputs={"y": ("rows", "D")},
)
