"""Lightning attention within each block of positions."""

import torch

from kernelscope import Draw, Op
from kernelscope.references import lightning
from kernelscope.references.common import HALF_FIRST, Inputs, in_triton, presets, upcast

Tensor = torch.Tensor


def fwd_diag_kernel(q: Tensor, k: Tensor, v: Tensor, s: Tensor, C: int) -> Tensor:
    blocks = []
    for queries, keys, values in zip(*(upcast(each).split(C, 2) for each in (q, k, v)), strict=True):
        positions = torch.arange(queries.shape[2], device=q.device)
        distance = positions[:, None] - positions
        decay = (-s[:, None, None] * distance.clamp_min(0)).exp() * (distance >= 0)
        blocks.append((queries @ keys.mT * decay) @ values)
    return torch.cat(blocks, 2).to(v.dtype)


def inputs(draw: Draw, B: int, H: int, N: int, D: int, E: int, C: int, decay: float) -> Inputs:
    given = {"q": draw.normal(B, H, N, D), "k": draw.normal(B, H, N, D), "v": draw.normal(B, H, N, E)}
    return given | lightning.rates(draw, H, decay) | {"C": C}


OP = Op(
    name="fwd_diag_kernel",
    family="Lightning attention",
    summary="Causal linear attention with decay, within each block of C positions.",
    formula="o[i] = Σ exp(−s·(i−j))·(q[i]·k[j])·v[j],  j ≤ i in i's block",
    sizes=lightning.SIZES,
    dtypes=HALF_FIRST,
    presets=presets(
        inputs,
        default=lightning.DEFAULT,
        published=lightning.PUBLISHED,
        small=lightning.SMALL,
        ragged=lightning.RAGGED,
        large=lightning.LARGE,
        one_position=("N is 1", {"N": 1}),
        part_block=("N is below C", {"N": 20}),
        one_over=("N is C + 1, with no decay", {"N": 33, "decay": 0.0}),
        steep=("exp overflows unless the future is masked first", {"decay": 50.0}),
    ),
    inputs=inputs,
    reference=fwd_diag_kernel,
    candidates=in_triton("fwd_diag_kernel"),
    outputs={"o": ("B", "H", "N", "E")},
    aliases=lightning.ALIASES,
)
