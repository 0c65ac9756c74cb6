"""RMS normalisation along the last axis."""

import torch

from kernelscope import Draw, Op, Size
from kernelscope.references.common import HALF_FIRST, Inputs, fill, in_triton, presets, upcast

Tensor = torch.Tensor


def rms_norm_kernel(x: Tensor, weight: Tensor, eps: float = 1e-6) -> Tensor:
    return (upcast(x) / (upcast(x).square().mean(-1, keepdim=True) + eps).sqrt() * weight).to(x.dtype)


def inputs(draw: Draw, B: int, T: int, D: int, scale: float) -> Inputs:
    return {"x": draw.normal(B, T, D, std=scale), "weight": draw.uniform(D, low=0.5, high=1.5, dtype=torch.float32)}


OP = Op(
    name="rms_norm_kernel",
    family="Batch-invariant",
    summary="RMS normalisation. A row's bits do not depend on the rest of the batch.",
    formula="y = x / √(mean(x²) + ε) · weight",
    sizes={
        "B": Size("Batch"),
        "T": Size("Positions"),
        "D": Size("Length of a row"),
        "scale": Size("Standard deviation of x", 0, 10000, "float"),
    },
    dtypes=HALF_FIRST,
    presets=presets(
        inputs,
        default={"B": 4, "T": 128, "D": 4100, "scale": 0.01},
        published=("Weights of one", {"B": 16, "D": 4096, "scale": 1.0}, fill(weight=1)),
        small={"B": 2, "T": 5, "D": 200},
        ragged={"B": 3, "T": 2, "D": 1500},
        large={"B": 32, "T": 256, "D": 4096},
        zero_row=("A row of zeros stays zeros", {}, lambda given: given["x"][0, 0].zero_()),
        tiny=("ε outweighs the values", {"scale": 1e-4}),
    ),
    inputs=inputs,
    reference=rms_norm_kernel,
    candidates=in_triton("rms_norm_kernel"),
    outputs={"y": ("B", "T", "D")},
)
