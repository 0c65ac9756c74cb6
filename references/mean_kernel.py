"""The mean along one axis."""

from typing import Any

import torch

from kernelscope import Draw, Op, Require, Size
from kernelscope.references.common import HALF_FIRST, Inputs, in_triton, presets, upcast

Tensor = torch.Tensor

_AXES = "ABCD"


def mean_kernel(x: Tensor, dim: int, keepdim: bool = False, dtype: torch.dtype | None = None) -> Tensor:
    x = x.to(dtype or (x.dtype if x.is_floating_point() else torch.float32))
    return upcast(x).mean(dim, keepdim).to(x.dtype)


def inputs(draw: Draw, rank: int, dim: int, keepdim: bool, mean: float, **lengths: int) -> Inputs:
    x = draw.normal(*(lengths[axis] for axis in _AXES[:rank]), dtype=torch.float32) + mean
    return {"x": x.to(draw.dtype), "dim": dim, "keepdim": keepdim, "dtype": None}


def _kept_axes(rank: int, dim: int, keepdim: bool, **_: Any) -> dict[str, str]:
    reduced = _AXES[dim % rank]
    return {axis: "1" if axis == reduced else axis for axis in _AXES[:rank] if keepdim or axis != reduced}


OP = Op(
    name="mean_kernel",
    family="Batch-invariant",
    summary="The mean along one axis. A result's bits do not depend on the rest of the batch.",
    formula="y[m, k] = Σₙ x[m, n, k] / N",
    sizes={
        **{axis: Size(f"Length of axis {position}") for position, axis in enumerate(_AXES)},
        "rank": Size("Number of axes of x", maximum=4),
        "dim": Size("The axis to reduce", -4, 3),
        "keepdim": Size("Keep the reduced axis, with length 1", kind="bool"),
        "mean": Size("Mean of x", -1000, 1000, "float"),
    },
    requires=(Require("-rank <= dim < rank", "dim", "x has no such axis."),),
    dtypes=HALF_FIRST,
    presets=presets(
        inputs,
        default={"A": 8, "B": 1100, "C": 250, "D": 3, "rank": 3, "dim": 1, "keepdim": False, "mean": 0.5},
        published=("Means close to 0", {"B": 256, "C": 1024, "mean": 0.0}),
        small={"A": 3, "B": 70, "C": 40},
        ragged={"A": 2, "B": 37, "C": 67},
        large={"A": 64, "B": 512, "C": 1024},
        first_axis=("The first axis, which is kept", {"dim": 0, "keepdim": True, "B": 5}),
        last_axis=("The last of four", {"rank": 4, "dim": -1, "B": 2, "C": 4, "D": 1030}),
        one_axis=("A single number comes out", {"rank": 1, "dim": 0, "A": 3000}),
        length_one=("The mean of one value", {"B": 1}),
        integers=("Integers give fp32", {}, lambda given: {"x": (given["x"] * 50).int()}),
        cast=("x is cast to fp32 first", {}, lambda given: {"dtype": torch.float32}),
    ),
    inputs=inputs,
    reference=mean_kernel,
    candidates=in_triton("mean_kernel"),
    outputs={"y": _kept_axes},
)
