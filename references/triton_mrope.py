"""Rotary embedding whose frequencies draw on three position axes: time, height and width."""

import torch

from kernelscope import Draw, Op, Require, Size
from kernelscope.references.common import HALF_FIRST, Inputs, in_triton, presets, upcast

Tensor = torch.Tensor


def axis_of(j: int, section: tuple[int, int, int], interleaved: bool) -> int:
    time, height, width = section
    if interleaved:
        return 1 if j % 3 == 1 and j < 3 * height else 2 if j % 3 == 2 and j < 3 * width else 0
    return 0 if j < time else 1 if j < time + height else 2


def triton_mrope(
    q: Tensor,
    k: Tensor,
    cos: Tensor,
    sin: Tensor,
    mrope_section: tuple[int, int, int],
    head_size: int,
    rotary_dim: int,
    interleaved: bool = False,
) -> tuple[Tensor, Tensor]:
    half = rotary_dim // 2
    axes = [axis_of(j, mrope_section, interleaved) for j in range(half)]
    c, s = (each[axes, :, list(range(half))].T[:, None] for each in (cos, sin))

    def rotate(x: Tensor) -> Tensor:
        x1, x2, rest = torch.unflatten(upcast(x), 1, (-1, head_size)).tensor_split([half, rotary_dim], -1)
        return torch.cat([x1 * c - x2 * s, x2 * c + x1 * s, rest], -1).flatten(1).to(x.dtype)

    return rotate(q), rotate(k)


def inputs(
    draw: Draw, T: int, Hq: int, Hk: int, D: int, Rd: int, time: int, height: int, width: int, interleaved: bool
) -> Inputs:
    given: Inputs = {"q": draw.normal(T, Hq * D), "k": draw.normal(T, Hk * D)}
    given |= {name: draw.normal(3, T, Rd // 2, dtype=torch.float32) for name in ("cos", "sin")}
    return given | {
        "mrope_section": (time, height, width),
        "head_size": D,
        "rotary_dim": Rd,
        "interleaved": interleaved,
    }


OP = Op(
    name="triton_mrope",
    family="Sequences",
    summary="Rotary embedding in which each frequency follows one of three position axes.",
    formula="(x₁, x₂) → (x₁·cos − x₂·sin, x₂·cos + x₁·sin)",
    sizes={
        "T": Size("Tokens"),
        "Hq": Size("Query heads"),
        "Hk": Size("Key heads"),
        "D": Size("Width of a head", minimum=2, maximum=1024),
        "Rd": Size("How much of it rotates", minimum=2),
        **{axis: Size(f"Frequencies that follow {axis}", minimum=0) for axis in ("time", "height", "width")},
        "interleaved": Size("The axes take turns", kind="bool"),
    },
    requires=(
        Require("Rd <= D", "Rd", "It must fit in a head."),
        Require("Rd % 2 == 0", "Rd", "Features rotate in pairs."),
    ),
    dtypes=HALF_FIRST,
    presets=presets(
        inputs,
        default={
            "T": 128,
            "Hq": 28,
            "Hk": 4,
            "D": 128,
            "Rd": 96,
            "time": 12,
            "height": 18,
            "width": 18,
            "interleaved": False,
        },
        published=(
            "Sections so long that width is never used",
            {"Hq": 32, "Hk": 8, "Rd": 128, "time": 32, "height": 32, "width": 32},
        ),
        small={"T": 6, "Hq": 3, "Hk": 2},
        ragged={"T": 5, "Hq": 11, "Hk": 1, "D": 37, "Rd": 22, "time": 3, "height": 4, "width": 4},
        large={"T": 8192, "Hq": 32, "Hk": 8, "Rd": 128, "time": 16, "height": 24, "width": 24},
        whole_head=("Sections of 16, 24 and 24", {"Rd": 128, "time": 16, "height": 24, "width": 24}),
        interleaved=(
            "Interleaved sections of 24, 20 and 20",
            {"Rd": 128, "time": 24, "height": 20, "width": 20, "interleaved": True},
        ),
        half_head=("Half of each head stays as it is", {"Rd": 64, "time": 8, "height": 12, "width": 12}),
        real_angles=(
            "Each pair keeps its length",
            {},
            lambda given: {"cos": given["cos"].cos(), "sin": given["cos"].sin()},
        ),
    ),
    inputs=inputs,
    reference=triton_mrope,
    candidates=in_triton("triton_mrope"),
    outputs={"q_rotated": {"T": "T", "feature": "Hq * D"}, "k_rotated": {"T": "T", "feature": "Hk * D"}},
)
