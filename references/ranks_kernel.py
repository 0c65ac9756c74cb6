"""How many tokens score above a given one."""

import torch

from kernelscope import Draw, Op, Size
from kernelscope.references.common import Inputs, fill, in_triton, presets

Tensor = torch.Tensor


def ranks_kernel(logits: Tensor, token_ids: Tensor) -> Tensor:
    return (logits > logits.gather(1, token_ids[:, None])).sum(1)


def inputs(draw: Draw, R: int, V: int, ties: bool) -> Inputs:
    logits = draw.normal(R, V, std=4.0)
    return {"logits": logits.round() if ties else logits, "token_ids": draw.integers(R, high=V)}


OP = Op(
    name="ranks_kernel",
    family="Sampling",
    summary="How many tokens score strictly above the given one; the best has rank 0.",
    formula="rank[r] = #{v : logits[r, v] > logits[r, ids[r]]}",
    sizes={
        "R": Size("Rows"),
        "V": Size("Vocabulary", maximum=2**30),
        "ties": Size("Whole numbers, which tell > from ≥", kind="bool"),
    },
    presets=presets(
        inputs,
        default={"R": 8, "V": 32003, "ties": True},
        published=("Hardly any ties", {"V": 32000, "ties": False}),
        small={"R": 6, "V": 500},
        ragged={"R": 3, "V": 8195},
        large={"R": 256, "V": 128256},
        constant=("All logits are equal", {}, fill(logits=-2)),
        smallest=("The worst token", {}, lambda given: {"token_ids": given["logits"].argmin(1)}),
        masked=(
            "A token whose logit is -inf",
            {},
            lambda given: given["logits"].scatter_(1, given["token_ids"][:, None], -torch.inf),
        ),
    ),
    inputs=inputs,
    reference=ranks_kernel,
    candidates=in_triton("ranks_kernel"),
    outputs={"rank": ("R",)},
)
