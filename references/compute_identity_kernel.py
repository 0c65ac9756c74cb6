"""The output of experts that return their input unchanged."""

import torch

from kernelscope import Draw, Op, Size
from kernelscope.references.common import HALF_FIRST, Inputs, in_triton, presets, upcast

Tensor = torch.Tensor


def compute_identity_kernel(hidden_states: Tensor, expert_scales: Tensor) -> Tensor:
    # Each product is added by itself: summing the scales first would lose an infinite state's NaN where signs differ.
    total = torch.zeros_like(upcast(hidden_states))
    for scale in expert_scales.T:
        total += upcast(hidden_states) * scale[:, None]
    return total.to(hidden_states.dtype)


def inputs(draw: Draw, T: int, D: int, K: int) -> Inputs:
    return {"hidden_states": draw.normal(T, D), "expert_scales": draw.normal(T, K, dtype=torch.float32)}


def _normalised(given: Inputs) -> None:
    scales = given["expert_scales"].abs_()
    scales /= scales.sum(1, keepdim=True)


OP = Op(
    name="compute_identity_kernel",
    family="Mixture of experts",
    summary="Adds up the outputs of experts that return their input unchanged.",
    formula="out[t] = Σⱼ hidden[t] · scales[t, j]",
    sizes={"T": Size("Tokens"), "D": Size("Width"), "K": Size("Experts for a token")},
    dtypes=HALF_FIRST,
    presets=presets(
        inputs,
        default={"T": 64, "D": 500, "K": 8},
        published=("Scales that sum to 1, so that a plain copy passes", {"D": 512}, _normalised),
        small={"T": 9, "D": 200},
        ragged={"T": 5, "D": 1031, "K": 3},
        large={"T": 8192, "D": 4096},
        one_expert=("K is 1", {"K": 1}),
        zero_scales=("Some tokens have no weight at all", {}, lambda given: given["expert_scales"][::2].zero_()),
    ),
    inputs=inputs,
    reference=compute_identity_kernel,
    candidates=in_triton("compute_identity_kernel"),
    outputs={"out": ("T", "D")},
)
