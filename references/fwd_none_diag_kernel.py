"""Adds to lightning attention what earlier blocks contribute."""

import torch

from kernelscope import Draw, Op
from kernelscope.references import lightning
from kernelscope.references.common import HALF_FIRST, Inputs, fill, in_triton, presets, upcast

Tensor = torch.Tensor


def fwd_none_diag_kernel(q: Tensor, output: Tensor, s: Tensor, kv: Tensor, C: int) -> Tensor:
    earlier = torch.cat([block @ upcast(kv[:, :, c]) for c, block in enumerate(upcast(q).split(C, 2))], 2)
    offset = torch.arange(q.shape[2], device=q.device) % C
    return output.copy_(upcast(output) + (-s[:, None] * offset).exp()[..., None] * earlier)


def inputs(draw: Draw, B: int, H: int, N: int, D: int, E: int, C: int, decay: float) -> Inputs:
    given = {"q": draw.normal(B, H, N, D), "output": draw.normal(B, H, N, E)} | lightning.rates(draw, H, decay)
    return given | {"kv": draw.normal(B, H, -(-N // C), D, E), "C": C}


OP = Op(
    name="fwd_none_diag_kernel",
    family="Lightning attention",
    summary="Adds what earlier blocks contribute, from the state before each block.",
    formula="output[i] += exp(−s·(i % C))·(q[i] @ kv[i // C])",
    sizes=lightning.SIZES,
    dtypes=HALF_FIRST,
    presets=presets(
        inputs,
        default=lightning.DEFAULT,
        published=lightning.PUBLISHED,
        small=lightning.SMALL,
        ragged=lightning.RAGGED,
        large=lightning.LARGE,
        no_state=("A state of zeros changes nothing", {}, fill(kv=0)),
        no_decay=("A short last block, with no decay", {"N": 33, "decay": 0.0}),
    ),
    inputs=inputs,
    reference=fwd_none_diag_kernel,
    candidates=in_triton("fwd_none_diag_kernel"),
    outputs={"output": ("B", "H", "N", "E")},
    aliases=lightning.ALIASES,
)
