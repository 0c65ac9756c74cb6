"""Gathers tokens from a paged buffer. The contract is that of PyPTO's paged-attention gather test."""

from typing import Any

import torch

from kernelscope import Draw, Op, Preset, Require, Size, Tolerance
from kernelscope.references.common import HALF_FIRST, in_triton


def paged_gather(
    buffer: torch.Tensor,
    topk_indices: torch.Tensor,
    page_table: torch.Tensor,
    K: int,
    NL: int,
    NT: int,
    D: int,
    BS: int,
) -> torch.Tensor:
    indices, table = _flat("topk_indices", topk_indices, K), _flat("page_table", page_table, NL)
    if buffer.shape != (NT, D):
        raise ValueError(f"buffer must be [{NT}, {D}], not {list(buffer.shape)}")
    _check_range("logical index", indices, NL * BS)
    rows = table[indices // BS] * BS + indices % BS
    _check_range("physical row", rows, NT)
    return buffer[rows]


def _flat(name: str, tensor: torch.Tensor, length: int) -> torch.Tensor:
    if tensor.shape not in ((length,), (1, length)):
        raise ValueError(f"{name} must be [1, {length}] or [{length}], not {list(tensor.shape)}")
    return tensor.flatten().long()


def _check_range(name: str, values: torch.Tensor, stop: int) -> None:
    outside = values[(values < 0) | (values >= stop)]
    if len(outside):
        raise IndexError(f"{name} {outside[0]} is outside [0, {stop})")


def inputs(draw: Draw, K: int, NL: int, NT: int, D: int, BS: int, ramp: bool) -> dict[str, Any]:
    # The published case seeds the table with 42 and the indices with 123, which is 81 more.
    second = Draw(draw.seed + 81, draw.dtype, draw.device)
    table = draw.integers(1, NL, high=NT // BS, dtype=torch.int32)
    indices = second.integers(1, K, high=NL * BS, dtype=torch.int32)
    buffer = (10 * torch.arange(NT)[:, None] + torch.arange(D)).to(draw.dtype) if ramp else draw.normal(NT, D)
    return {
        "buffer": buffer,
        "topk_indices": indices,
        "page_table": table,
        "K": K,
        "NL": NL,
        "NT": NT,
        "D": D,
        "BS": BS,
    }


OP = Op(
    name="paged_gather",
    family="Attention",
    summary="Copies chosen tokens out of a buffer, finding each one's block through a page table.",
    formula="out[j] = buffer[table[i // BS]·BS + i % BS], i = indices[j]",
    sizes={
        "K": Size("Tokens to gather"),
        "NL": Size("Logical blocks"),
        "NT": Size("Tokens in the buffer", maximum=2**31 - 1),
        "D": Size("Width of a token"),
        "BS": Size("Tokens to a block"),
        "ramp": Size("Fill the buffer with 10·token + column, as published, and not at random", kind="bool"),
    },
    requires=(
        Require("K <= NL * BS", "K", "More tokens are asked for than the logical blocks hold."),
        Require("NT >= BS", "NT", "The buffer is smaller than one block."),
        Require("NT // BS > 0", "NT", "The buffer has no physical block."),
        Require("NL * BS <= 2147483647", "NL", "Logical indices are int32."),
        Require("not ramp or 10 * NT + D <= 65504", "ramp", "The ramp would overflow fp16; turn it off."),
    ),
    dtypes=HALF_FIRST,
    presets={
        "published": Preset({"K": 8, "NL": 3, "NT": 32, "D": 4, "BS": 4, "ramp": True}, "Eight tokens", seed=42),
        "large": Preset(
            {"K": 65536, "NL": 1024, "NT": 131072, "D": 512, "BS": 64, "ramp": False}, "Enough to fill a GPU"
        ),
        "ragged": Preset(
            {"K": 35, "NL": 7, "NT": 103, "D": 131, "BS": 5, "ramp": False}, "The buffer ends in part of a block"
        ),
        "small": Preset({"K": 48, "NL": 8, "NT": 256, "D": 64, "BS": 16, "ramp": False}, "Quick in the interpreter"),
    },
    inputs=inputs,
    reference=paged_gather,
    candidates=in_triton("paged_gather"),
    outputs={"out": ("K", "D")},
    published=Tolerance(3e-3, 3e-3),
)
