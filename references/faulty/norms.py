import torch

from kernelscope import Draw
from kernelscope.references.gallery import ROWS, Tensor, entries, layer_norm, rms_norm, rows_of

entry = entries(__name__)


def affine_inputs(draw: Draw, rows: int, width: int) -> dict[str, Tensor]:
    return rows_of(weight=True)(draw, rows, width) | {"bias": draw.uniform(width, low=-0.005, high=0.005)}


OPS = (
    entry(
        "sample_variance",
        "A layer norm that divides the variance by one less than the width.",
        layer_norm,
        rows_of(),
        ROWS,
    ),
    entry(
        "one_pass_variance",
        "A layer norm that takes the variance as E[x²] − E[x]², on inputs near 1000.",
        layer_norm,
        rows_of(1000, 4),
        ROWS,
    ),
    entry(
        "padded_variance",
        "A layer norm whose variance includes the lanes past the row's end.",
        layer_norm,
        rows_of(0.5),
        ROWS,
    ),
    entry(
        "epsilon_outside",
        "An RMS norm that adds its epsilon after the root.",
        rms_norm,
        rows_of(std=0.05, weight=True),
        ROWS,
    ),
    entry(
        "half_squares",
        "An RMS norm that squares in fp16, which overflows.",
        rms_norm,
        rows_of(std=80, weight=True),
        ROWS,
    ),
    entry(
        "lost_bias",
        "A scale and shift that forgets its small bias.",
        lambda x, weight, bias: torch.addcmul(bias, x, weight),
        affine_inputs,
        ROWS,
    ),
)
