"""A linear layer whose weight is stored in 4 bits, with a scale and a zero point for each group along K."""

import torch

from kernelscope import Draw, Op, Size
from kernelscope.references.common import HALF_FIRST, Inputs, fill, in_triton, presets, upcast

Tensor = torch.Tensor


def int4_matmul(x: Tensor, packed: Tensor, scales: Tensor, zeros: Tensor, group_size: int) -> Tensor:
    K = x.shape[1]
    codes = torch.stack([packed & 15, packed >> 4], -1).flatten(1)[:, :K]
    group = torch.arange(K, device=x.device) // group_size
    weight = (codes.int() - zeros[:, group].int()) * upcast(scales)[:, group]
    return torch.nn.functional.linear(x, weight.to(x.dtype))


def inputs(draw: Draw, M: int, K: int, N: int, group_size: int) -> Inputs:
    groups = -(-K // group_size)
    step = K**-0.5 / 8  # The 16 codes then span about the range in which torch.nn.Linear draws its weights.
    return {
        "x": draw.normal(M, K),
        "packed": draw.integers(N, -(-K // 2), high=256, dtype=torch.uint8),
        "scales": draw.uniform(N, groups, low=step / 2, high=step * 1.5),
        "zeros": draw.integers(N, groups, high=16, dtype=torch.uint8),
        "group_size": group_size,
    }


OP = Op(
    name="int4_matmul",
    family="Quantised, routed and random",
    summary="A linear layer with 4-bit weights, two to a byte, and a scale and a zero point for each group.",
    formula="y = x @ ((unpack(packed) − zeros) · scales)ᵀ",
    sizes={
        "M": Size("Rows of x"),
        "K": Size("Length of each dot product"),
        "N": Size("Columns of y"),
        "group_size": Size("Weights along K that share a scale and a zero point", maximum=2**20),
    },
    dtypes=HALF_FIRST,
    presets=presets(
        inputs,
        default={"M": 50, "K": 4160, "N": 4100, "group_size": 128},
        published=(
            "One token through a symmetric layer, whose zero points are all 8",
            {"M": 1, "K": 4096, "N": 4096},
            fill(zeros=8),
        ),
        small={"M": 8, "K": 256, "N": 48},
        ragged={"M": 67, "K": 203, "N": 70, "group_size": 48},
        large={"M": 4096, "K": 4096, "N": 4096},
    ),
    inputs=inputs,
    reference=int4_matmul,
    candidates=in_triton("int4_matmul"),
    outputs={"y": ("M", "N")},
)
