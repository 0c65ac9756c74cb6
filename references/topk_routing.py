"""Routes each token to its k most probable experts. Which of several equal ones is chosen is left open."""

import torch

from kernelscope import Draw, Op, Require, Size
from kernelscope.references.common import Inputs, in_triton, presets, upcast

Tensor = torch.Tensor


def topk_routing(logits: Tensor, k: int, renormalise: bool = True) -> tuple[Tensor, Tensor]:
    weights, indices = upcast(logits).softmax(1).topk(k)
    return weights / weights.sum(1, keepdim=True) if renormalise else weights, indices.int()


def inputs(draw: Draw, T: int, E: int, k: int, renormalise: bool) -> Inputs:
    return {"logits": draw.normal(T, E), "k": k, "renormalise": renormalise}


def make_ties(given: Inputs) -> None:
    """Rounds the logits to halves, so that most tokens have ties both among their best k and at the cut."""
    given["logits"].mul_(2).round_().div_(2)


OP = Op(
    name="topk_routing",
    family="Quantised, routed and random",
    summary="Chooses each token's k most probable experts, and their weights.",
    formula="weights, indices = topk(softmax(logits), k);  if renormalise, weights /= Σ weights",
    sizes={
        "T": Size("Tokens"),
        "E": Size("Experts", maximum=4096),
        "k": Size("Experts for each token"),
        "renormalise": Size("Make each token's weights add up to 1", kind="bool"),
    },
    requires=(Require("k <= E", "k", "More experts are asked for than there are."),),
    dtypes=("bf16", "fp16", "fp32"),
    presets=presets(
        inputs,
        default={"T": 4099, "E": 160, "k": 6, "renormalise": True},
        published=("The router of Mixtral 8x7B", {"T": 4096, "E": 8, "k": 2}),
        small={"T": 24, "E": 32, "k": 4},
        ragged={"T": 19, "E": 60, "k": 3},
        large={"T": 65536, "E": 256, "k": 8},
        ties=("Many equal logits", {}, make_ties),
        unnormalised=("The weights are the softmax's own", {"renormalise": False}),
    ),
    inputs=inputs,
    reference=topk_routing,
    candidates=in_triton("topk_routing"),
    outputs={"weights": ("T", "k"), "indices": ("T", "k")},
)
