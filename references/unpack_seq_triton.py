"""Puts padded sequences one after another, without their padding."""

import torch

from kernelscope import Draw, Op, Size
from kernelscope.references import pack_seq_triton
from kernelscope.references.common import HALF_FIRST, Inputs, in_triton, presets, split

Tensor = torch.Tensor


def unpack_seq_triton(packed: Tensor, lengths: Tensor) -> Tensor:
    return packed[torch.arange(packed.shape[1], device=packed.device) < lengths[:, None]]


def inputs(draw: Draw, B: int, N: int, H: int, D: int, spare: int) -> Inputs:
    lengths = split(draw, N, B).diff()
    packed = draw.normal(B, int(lengths.max()) + spare, H, D)
    packed[torch.arange(packed.shape[1]) >= lengths[:, None]] = torch.nan  # The padding must never be read.
    return {"packed": packed, "lengths": lengths}


def _repacked(given: Inputs, lengths: list[int]) -> Inputs:
    """Returns the same tokens, cut into sequences of other lengths."""
    cut = torch.tensor(lengths, dtype=torch.int32)
    return {"packed": pack_seq_triton.pack_seq_triton(unpack_seq_triton(**given), cut, torch.nan), "lengths": cut}


def _published(given: Inputs) -> Inputs:
    drawn = given["lengths"]
    return _repacked(given, pack_seq_triton.equal_lengths(int(drawn.sum()), len(drawn)))


OP = Op(
    name="unpack_seq_triton",
    family="Sequences",
    summary="Puts padded sequences one after another. The padding is never read.",
    formula="out[start[b] + t] = packed[b, t],  t < lengths[b]",
    sizes=pack_seq_triton.SIZES | {"spare": Size("Padding past the longest", minimum=0)},
    dtypes=HALF_FIRST,
    presets=presets(
        inputs,
        default={"B": 5, "N": 200, "H": 16, "D": 30, "spare": 3},
        published=("Equal lengths, so no padding at all", {"B": 4, "N": 20, "D": 32, "spare": 0}, _published),
        small={"B": 3, "N": 30, "H": 2, "D": 16},
        ragged={"B": 4, "N": 37, "H": 3, "D": 47},
        large={"B": 16, "N": 4096, "H": 16, "D": 128},
        empty_sequence=("A length of 0", {}, lambda given: _repacked(given, [21, 0, 9])),
    ),
    inputs=inputs,
    reference=unpack_seq_triton,
    candidates=in_triton("unpack_seq_triton"),
    outputs={"out": ("N", "H", "D")},
)
