"""A decayed, exclusive scan over the blocks' key-value summaries."""

import torch

from kernelscope import Draw, Op, Steps
from kernelscope.references import lightning
from kernelscope.references.common import HALF_FIRST, Inputs, fill, in_triton, presets, upcast

Tensor = torch.Tensor


def fwd_kv_reduce(s: Tensor, kv: Tensor, kv_history: Tensor, N: int, C: int) -> Tensor:
    state = upcast(kv_history).clone()
    for block in range(kv.shape[2]):
        after = (-s[:, None, None] * min(C, N - block * C)).exp() * state + upcast(kv[:, :, block])
        kv[:, :, block] = state
        state = after
    return kv_history.copy_(state)


def inputs(draw: Draw, B: int, H: int, N: int, D: int, E: int, C: int, decay: float) -> Inputs:
    buffers = {"kv": draw.normal(B, H, -(-N // C), D, E), "kv_history": draw.normal(B, H, D, E)}
    return lightning.rates(draw, H, decay) | buffers | {"N": N, "C": C}


OP = Op(
    name="fwd_kv_reduce",
    family="Lightning attention",
    summary="Replaces each block's summary by the state before it. Each block is one step.",
    formula="P[c+1] = exp(−s·len[c])·P[c] + kv[c];  kv[c] ← P[c];  history ← P[last]",
    sizes=lightning.SIZES,
    dtypes=HALF_FIRST,
    presets=presets(
        inputs,
        default=lightning.DEFAULT | {"N": 1000, "decay": 0.002},
        published=lightning.PUBLISHED,
        small=lightning.SMALL | {"N": 300, "decay": 0.004},
        ragged=lightning.RAGGED | {"N": 130},
        large=lightning.LARGE | {"N": 8192},
        one_block=("A single, short block", {"N": 5}),
        no_history=("The state starts at zero", {}, fill(kv_history=0)),
        no_decay=("Many blocks add up", {"N": 100, "C": 1, "D": 8, "decay": 0.0}),
    ),
    inputs=inputs,
    reference=fwd_kv_reduce,
    candidates=in_triton("fwd_kv_reduce"),
    steps=Steps("block", "cdiv(N, C)"),
    outputs={"kv_history": ("B", "H", "D", "E"), "kv": {"B": "B", "H": "H", "block": "cdiv(N, C)", "D": "D", "E": "E"}},
    aliases=lightning.ALIASES,
)
