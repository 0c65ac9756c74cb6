"""Log-softmax along the last axis."""

import torch

from kernelscope import Draw, Op, Size
from kernelscope.references.common import HALF_FIRST, Inputs, in_triton, presets, upcast

Tensor = torch.Tensor


def log_softmax_kernel(x: Tensor, dim: int = -1) -> Tensor:
    return upcast(x).log_softmax(dim).to(x.dtype)


def inputs(draw: Draw, B: int, T: int, V: int, scale: float) -> Inputs:
    return {"x": draw.normal(B, T, V, std=scale)}


def _masked(given: Inputs) -> None:
    given["x"][..., ::3] = given["x"][0, 0] = -torch.inf


OP = Op(
    name="log_softmax_kernel",
    family="Batch-invariant",
    summary="Log-softmax along the last axis. A row's bits do not depend on the rest of the batch.",
    formula="y = x − m − log Σ exp(x − m),  m = max x",
    sizes={
        "B": Size("Batch"),
        "T": Size("Positions"),
        "V": Size("Vocabulary"),
        "scale": Size("Standard deviation of x", 0, 10000, "float"),
    },
    dtypes=HALF_FIRST,
    presets=presets(
        inputs,
        default={"B": 4, "T": 16, "V": 32003, "scale": 30.0},
        published=("131 million small logits", {"B": 32, "T": 128, "V": 32000, "scale": 1.0}),
        small={"B": 2, "T": 5, "V": 300},
        ragged={"B": 3, "T": 2, "V": 1025},
        large={"B": 8, "T": 32, "V": 128256},
        one_class=("V is 1, which gives 0", {"V": 1}),
        masked=("-inf stays -inf, and a row of only that is NaN", {}, _masked),
        large_values=("Logits near 10,000", {}, lambda given: given["x"].add_(1e4)),
    ),
    inputs=inputs,
    reference=log_softmax_kernel,
    candidates=in_triton("log_softmax_kernel"),
    outputs={"y": ("B", "T", "V")},
)
