"""RMS normalisation with a gate, optionally in groups."""

from typing import Any

import torch

from kernelscope import Draw, Op
from kernelscope.references import layernorm_fn
from kernelscope.references.common import HALF_FIRST, Inputs, fill, in_triton, presets

Tensor = torch.Tensor


def rms_norm_gated_triton(
    x: Tensor,
    z: Tensor | None,
    weight: Tensor,
    eps: float = 1e-6,
    group_size: int | None = None,
    norm_before_gate: bool = True,
) -> Tensor:
    def norm(groups: Tensor) -> Tensor:
        return groups / (groups.square().mean(-1, keepdim=True) + eps).sqrt()

    return layernorm_fn.gated(norm, x, z, weight, None, group_size, norm_before_gate)


def inputs(draw: Draw, **sizes: Any) -> Inputs:
    given = layernorm_fn.inputs(draw, **sizes)
    return {name: given[name] for name in ("x", "z", "weight", "eps", "group_size", "norm_before_gate")}


OP = Op(
    name="rms_norm_gated_triton",
    family="Linear-attention layers",
    summary="RMS normalisation with a SiLU gate, optionally in groups.",
    formula="y = x / √(mean(x²) + ε) · weight · silu(z)",
    sizes=layernorm_fn.SIZES,
    requires=(layernorm_fn.WHOLE_GROUPS,),
    dtypes=HALF_FIRST,
    presets=presets(
        inputs,
        default={"B": 4, "T": 128, "D": 1000, "groups": 1, "gate": True, "norm_before_gate": True},
        published=("Weights of one", {"D": 1024}, fill(weight=1)),
        small={"B": 2, "T": 5, "D": 100},
        ragged={"B": 1, "T": 3, "D": 4101},
        large={"B": 32, "T": 256, "D": 4096},
        no_gate=("A plain RMS norm, with a row of zeros", {"gate": False}, lambda given: given["x"][0, 0].zero_()),
        gate_first=("Five groups, with the gate first", {"groups": 5, "norm_before_gate": False}),
        extreme_gate=("z is 0, 50 or -50", {}, lambda given: given["z"].round_().sign_().mul_(50)),
    ),
    inputs=inputs,
    reference=rms_norm_gated_triton,
    candidates=in_triton("rms_norm_gated_triton"),
    outputs={"y": ("B", "T", "D")},
)
