"""A matmul of fp8 operands that are scaled block by block."""

import torch

from kernelscope import Draw, Op, Size
from kernelscope.references.common import Inputs, in_triton, presets

Tensor = torch.Tensor
BLOCK = 128
_E4M3_MAX = torch.finfo(torch.float8_e4m3fn).max
_STORED_STD = 150.0  # The largest of 128 normal values then comes near e4m3's largest, as a quantiser makes it.


def fp8_block_matmul(
    a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor, out_dtype: torch.dtype = torch.bfloat16
) -> Tensor:
    N, K = b.shape
    left = a.float() * a_scales.repeat_interleave(BLOCK, 1)[:, :K]
    right = b.float() * b_scales.repeat_interleave(BLOCK, 0).repeat_interleave(BLOCK, 1)[:N, :K]
    return (left @ right.T).to(out_dtype)


def inputs(draw: Draw, M: int, K: int, N: int) -> Inputs:
    def values(rows: int) -> Tensor:
        drawn = draw.normal(rows, K, std=_STORED_STD, dtype=torch.float32)
        return drawn.clamp(-_E4M3_MAX, _E4M3_MAX).to(torch.float8_e4m3fn)

    def scales(rows: int, std: float) -> Tensor:
        return draw.uniform(rows, -(-K // BLOCK), low=0.5, high=1.5, dtype=torch.float32) * (std / _STORED_STD)

    return {
        "a": values(M),
        "b": values(N),
        "a_scales": scales(M, 1.0),
        "b_scales": scales(-(-N // BLOCK), K**-0.5),
        "out_dtype": draw.dtype,
    }


OP = Op(
    name="fp8_block_matmul",
    family="Quantised, routed and random",
    summary="A matmul of e4m3 operands, with a scale for each 1×128 block of a and each 128×128 block of b.",
    formula="y = (a · a_scales) @ (b · b_scales)ᵀ",
    sizes={"M": Size("Rows of a"), "K": Size("Length of each dot product"), "N": Size("Columns of y")},
    dtypes=("bf16", "fp16", "fp32"),
    presets=presets(
        inputs,
        default={"M": 500, "K": 4160, "N": 2112},
        published=("16 tokens through an expert of DeepSeek-V3", {"M": 16, "K": 7168, "N": 2048}),
        small={"M": 24, "K": 384, "N": 160},
        ragged={"M": 67, "K": 203, "N": 130},
        large={"M": 4096, "K": 7168, "N": 2048},
    ),
    inputs=inputs,
    reference=fp8_block_matmul,
    candidates=in_triton("fp8_block_matmul"),
    outputs={"y": ("M", "N")},
)
