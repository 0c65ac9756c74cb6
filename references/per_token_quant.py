"""Quantises each token symmetrically, to int8 or fp8, with a scale of its own."""

import torch

from kernelscope import Draw, Op, Size
from kernelscope.references.common import HALF_FIRST, Inputs, in_triton, presets, upcast

Tensor = torch.Tensor
_SMALLEST_AMAX = 1e-10  # This keeps a row of zeros from dividing by 0.


def per_token_quant(x: Tensor, fp8: bool = False) -> tuple[Tensor, Tensor]:
    limit = 448.0 if fp8 else 127.0
    scales = upcast(x).abs().amax(1).clamp(min=_SMALLEST_AMAX) / limit
    scaled = (upcast(x) / scales[:, None]).clamp(-limit, limit)
    return scaled.to(torch.float8_e4m3fn) if fp8 else scaled.round().to(torch.int8), scales


def inputs(draw: Draw, T: int, D: int, fp8: bool) -> Inputs:
    magnitudes = draw.uniform(T, 1, low=0.25, high=4.0, dtype=torch.float32)
    return {"x": (draw.normal(T, D, dtype=torch.float32) * magnitudes).to(draw.dtype), "fp8": fp8}


def _halfway(given: Inputs) -> None:
    """Makes each row's scale a whole number, and every other value an odd multiple of half of it."""
    x = given["x"]
    scales = torch.arange(1, len(x) + 1, device=x.device)[:, None]
    x.copy_(((x.float() * 4).floor() + 0.5) * scales)
    x[:, :1] = 127 * scales


OP = Op(
    name="per_token_quant",
    family="Quantised, routed and random",
    summary="Quantises each token to int8 or fp8, with an fp32 scale from its largest magnitude.",
    formula="scales = max|x| / limit;  q = round(x / scales), where limit is 127, or 448 in fp8",
    sizes={
        "T": Size("Tokens"),
        "D": Size("Width of a token"),
        "fp8": Size("Quantise to e4m3, not int8", kind="bool"),
    },
    dtypes=HALF_FIRST,
    presets=presets(
        inputs,
        default={"T": 1001, "D": 4100, "fp8": False},
        published=("The hidden states of Llama 3 8B", {"T": 1024, "D": 4096}),
        small={"T": 8, "D": 256},
        ragged={"T": 5, "D": 2051},
        large={"T": 8192, "D": 7168},
        fp8=("e4m3 in place of int8", {"fp8": True}),
        zero_row=("A row of zeros stays zeros", {}, lambda given: given["x"][0].zero_()),
        halfway=("Values halfway between two integers", {}, _halfway),
    ),
    inputs=inputs,
    reference=per_token_quant,
    candidates=in_triton("per_token_quant"),
    outputs={"q": ("T", "D"), "scales": ("T",)},
)
