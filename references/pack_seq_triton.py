"""Lays sequences that follow each other side by side, padded to the longest."""

import torch

from kernelscope import Draw, Op, Size
from kernelscope.references.common import HALF_FIRST, Inputs, fill, in_triton, presets, split

Tensor = torch.Tensor

SIZES = {"B": Size("Sequences"), "N": Size("Tokens in all"), "H": Size("Heads"), "D": Size("Width of a head")}


def pack_seq_triton(x: Tensor, lengths: Tensor, pad_value: float = -torch.inf) -> Tensor:
    packed = x.new_full((len(lengths), int(lengths.max()), *x.shape[1:]), pad_value)
    for row, sequence in zip(packed, x.split(lengths.tolist()), strict=True):
        row[: len(sequence)] = sequence
    return packed


def inputs(draw: Draw, B: int, N: int, H: int, D: int) -> Inputs:
    return {"x": draw.normal(N, H, D), "lengths": split(draw, N, B).diff(), "pad_value": -torch.inf}


def equal_lengths(tokens: int, sequences: int) -> list[int]:
    """Shares the tokens as equally as they can be."""
    return [(tokens + b) // sequences for b in range(sequences)]


def _published(given: Inputs) -> None:
    fill(lengths=equal_lengths(len(given["x"]), len(given["lengths"])))(given)


OP = Op(
    name="pack_seq_triton",
    family="Sequences",
    summary="Lays sequences side by side, each padded to the longest.",
    formula="out[b, t] = x[start[b] + t] if t < lengths[b], else pad",
    sizes=SIZES,
    dtypes=HALF_FIRST,
    presets=presets(
        inputs,
        default={"B": 5, "N": 200, "H": 16, "D": 30},
        published=("Equal lengths, so no padding at all", {"B": 4, "N": 20, "D": 32}, _published),
        small={"B": 3, "N": 30, "H": 2, "D": 16},
        ragged={"B": 4, "N": 37, "H": 3, "D": 47},
        large={"B": 16, "N": 4096, "H": 16, "D": 128},
        empty_and_long=("Lengths of 0 and 70", {"N": 75, "H": 3, "D": 5}, fill(lengths=[70, 0, 5])),
        zero_padding=("Padded with 0", {}, lambda given: {"pad_value": 0.0}),
        one_sequence=("B is 1", {"B": 1}),
    ),
    inputs=inputs,
    reference=pack_seq_triton,
    candidates=in_triton("pack_seq_triton"),
    outputs={"packed": ("B", "position", "H", "D")},
)
