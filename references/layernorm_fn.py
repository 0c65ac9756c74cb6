"""Layer normalisation, with optional groups and a gate."""

from collections.abc import Callable

import torch
from torch.nn.functional import silu

from kernelscope import Draw, Op, Require, Size
from kernelscope.references.common import HALF_FIRST, Inputs, fill, in_triton, presets, upcast

Tensor = torch.Tensor

SIZES = {
    "B": Size("Batch"),
    "T": Size("Positions"),
    "D": Size("Length of a row"),
    "groups": Size("Parts of a row that are normalised apart"),
    "gate": Size("Multiply by silu(z)", kind="bool"),
    "norm_before_gate": Size("The gate comes after the norm", kind="bool"),
}
WHOLE_GROUPS = Require("D % groups == 0", "groups", "They must be of equal length.")


def gated(
    norm: Callable[..., Tensor],
    x: Tensor,
    z: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    group_size: int | None,
    norm_before_gate: bool,
) -> Tensor:
    gate = 1.0 if z is None else silu(upcast(z))
    groups = torch.unflatten(upcast(x) if norm_before_gate else upcast(x) * gate, -1, (-1, group_size or x.shape[-1]))
    y = norm(groups).flatten(-2) * weight + (0.0 if bias is None else bias)
    return (y * gate if norm_before_gate else y).to(x.dtype)


def layernorm_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    z: Tensor | None = None,
    eps: float = 1e-6,
    group_size: int | None = None,
    norm_before_gate: bool = True,
) -> Tensor:
    def norm(groups: Tensor) -> Tensor:
        return (groups - groups.mean(-1, keepdim=True)) / (groups.var(-1, keepdim=True, correction=0) + eps).sqrt()

    return gated(norm, x, z, weight, bias, group_size, norm_before_gate)


def inputs(
    draw: Draw, B: int, T: int, D: int, groups: int, gate: bool, norm_before_gate: bool, mean: float = 0.0
) -> Inputs:
    return {
        "x": (draw.normal(B, T, D, dtype=torch.float32) + mean).to(draw.dtype),
        "weight": draw.uniform(D, low=0.5, high=1.5, dtype=torch.float32),
        "bias": draw.normal(D, dtype=torch.float32),
        "z": draw.normal(B, T, D) if gate else None,
        "eps": 1e-6,
        "group_size": D // groups,
        "norm_before_gate": norm_before_gate,
    }


OP = Op(
    name="layernorm_fn",
    family="Linear-attention layers",
    summary="Layer normalisation, optionally in groups and with a SiLU gate.",
    formula="y = ((x − mean) / √(var + ε) · weight + bias) · silu(z)",
    sizes=SIZES | {"mean": Size("Mean of x", -10000, 10000, "float")},
    requires=(WHOLE_GROUPS,),
    dtypes=HALF_FIRST,
    presets=presets(
        inputs,
        default={"B": 4, "T": 128, "D": 1000, "groups": 1, "gate": False, "norm_before_gate": True, "mean": 0.5},
        published=("Weights of one, and a bias of zero", {"D": 1024, "mean": 0.0}, fill(weight=1, bias=0)),
        small={"B": 2, "T": 5, "D": 100},
        ragged={"B": 1, "T": 3, "D": 4101},
        large={"B": 32, "T": 256, "D": 4096},
        constant_row=("It gives the bias", {}, lambda given: given["x"][0, 0].fill_(3)),
        large_mean=("A mean of 1000, with a spread of 1", {"mean": 1000.0}),
        no_bias=("Without a bias", {}, lambda given: {"bias": None}),
        gated_groups=("Four groups, with the gate first", {"groups": 4, "gate": True, "norm_before_gate": False}),
    ),
    inputs=inputs,
    reference=layernorm_fn,
    candidates=in_triton("layernorm_fn"),
    outputs={"y": ("B", "T", "D")},
)
