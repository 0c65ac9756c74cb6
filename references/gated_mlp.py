"""Three linear layers with a SiLU gate between them."""

import torch
from torch.nn.functional import linear, silu

from kernelscope import Draw, Op, Preset, RelativeMax, Size
from kernelscope.references.common import in_triton
from kernelscope.references.linear import default_weight


def gated_mlp(x: torch.Tensor, l1: torch.Tensor, l2: torch.Tensor, l3: torch.Tensor) -> torch.Tensor:
    return linear(silu(linear(x, l1)) * linear(x, l2), l3)


def inputs(draw: Draw, M: int, K: int, N: int) -> dict[str, torch.Tensor]:
    return {
        "x": draw.normal(M, K),
        "l1": default_weight(draw, N, K),
        "l2": default_weight(draw, N, K),
        "l3": default_weight(draw, K, N),
    }


OP = Op(
    name="gated_mlp",
    family="Matmul",
    summary="The gated feed-forward block of a transformer. One kernel computes both inner layers and the gate.",
    formula="y = l3(silu(l1(x)) · l2(x))",
    sizes={"M": Size("Rows of x"), "K": Size("Width of x and y"), "N": Size("Inner width")},
    dtypes=("bf16", "fp16", "fp32"),
    presets={
        "published": Preset({"M": 1, "K": 4096, "N": 11264}, "One token through a large block", seed=1111),
        "prefill": Preset({"M": 2048}, "The same block, with enough rows to fill a GPU"),
        "ragged": Preset({"M": 17, "K": 75, "N": 203}, "No size is a multiple of a tile"),
        "small": Preset({"M": 32, "K": 64, "N": 128}, "Quick in the interpreter"),
    },
    inputs=inputs,
    reference=gated_mlp,
    candidates=in_triton("gated_mlp"),
    outputs={"y": ("M", "K")},
    # No rule is published for the block. The reference rounds four times on the way to l3, which leaves an error
    # that follows the scale of y and not each element; these limits are three 16-bit steps at the largest value.
    published={"bf16": RelativeMax(2.4e-2), "fp16": RelativeMax(3e-3), "fp32": RelativeMax(5e-5)},
)
