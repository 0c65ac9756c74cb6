"""The batch that the four input ops share: entry b belongs to slot idx_mapping[b], and owns a range of tokens."""

from collections.abc import Iterator
from itertools import pairwise

import torch

from kernelscope import Draw, Require, Size
from kernelscope.references.common import Inputs, split

VOCABULARY = 32000
SIZES = {"R": Size("Entries in the batch", minimum=0), "Q": Size("Request slots"), "T": Size("Tokens", maximum=2**24)}
FITS = Require("R <= Q", "R", "Each entry needs a slot of its own.")
PUBLISHED = {"R": 4, "Q": 16, "T": 64}


def draw_batch(draw: Draw, R: int, Q: int, T: int, fewest: int = 0) -> Inputs:
    """Draws shuffled slots, and ragged ranges of at least `fewest` tokens that leave the last few unowned."""
    spare = T - R * fewest
    starts = split(draw, spare - spare // 8, R) + fewest * torch.arange(R + 1)
    return {"idx_mapping": draw.permutation(Q)[:R].int(), "query_start_loc": starts.int()}


def as_published(inputs: Inputs, tokens: int = PUBLISHED["T"]) -> None:
    """Shares the tokens equally and puts the slots in order, which hides a mix-up of entry and slot."""
    R = len(inputs["idx_mapping"])
    inputs["idx_mapping"].copy_(torch.arange(R))
    inputs["query_start_loc"].copy_(tokens // max(R, 1) * torch.arange(R + 1))


def numbers(draw: Draw, *shape: int, low: int = 1, high: int = VOCABULARY) -> torch.Tensor:
    return draw.integers(*shape, low=low, high=high, dtype=torch.int32)


def entries(idx_mapping: torch.Tensor, query_start_loc: torch.Tensor) -> Iterator[tuple[int, int, int, int]]:
    """Yields each entry's number, its slot, and the start and end of its tokens."""
    for b, (slot, (lo, hi)) in enumerate(zip(idx_mapping.tolist(), pairwise(query_start_loc.tolist()), strict=True)):
        yield b, slot, lo, hi
