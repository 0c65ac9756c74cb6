"""A linear layer without bias."""

import torch

from kernelscope import Draw, Op, Preset, Size, Tolerance
from kernelscope.references.common import in_triton


def linear(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.linear(x, weight)


def default_weight(draw: Draw, outputs: int, inputs: int, dtype: torch.dtype | None = None) -> torch.Tensor:
    """Draws a weight as torch.nn.Linear initialises it."""
    return draw.uniform(outputs, inputs, low=-(inputs**-0.5), high=inputs**-0.5, dtype=dtype)


def inputs(draw: Draw, M: int, K: int, N: int) -> dict[str, torch.Tensor]:
    return {"x": draw.normal(M, K), "weight": default_weight(draw, N, K)}


# The published rule is for bf16, and scales by the kernel's value. In fp32 it lets TF32 pass, so ours is tighter.
_PUBLISHED = Tolerance(1e-3, 1e-2, relative_to="candidate")

OP = Op(
    name="linear",
    family="Matmul",
    summary="A linear layer without bias, accumulated in fp32 and rounded once.",
    formula="y = x @ weightᵀ",
    sizes={"M": Size("Rows of x"), "K": Size("Length of each dot product"), "N": Size("Columns of y")},
    dtypes=("bf16", "fp16", "fp32"),
    presets={
        "published": Preset({"M": 1, "K": 4096, "N": 11264}, "One token through a large layer", seed=1111),
        "prefill": Preset({"M": 4096}, "The same layer, with enough rows to fill a GPU"),
        "ragged": Preset({"M": 65, "K": 203, "N": 130}, "No size is a multiple of a tile"),
        "small": Preset({"M": 48, "K": 128, "N": 96}, "Quick in the interpreter"),
    },
    inputs=inputs,
    reference=linear,
    candidates=in_triton("linear"),
    outputs={"y": ("M", "N")},
    published={"bf16": _PUBLISHED, "fp16": _PUBLISHED, "fp32": Tolerance(5e-5, 5e-5)},
)
