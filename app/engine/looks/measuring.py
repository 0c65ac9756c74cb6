"""A subject's errors over a region: a block at a time, or pooled by one pass on a GPU."""

import math
from collections.abc import Iterator

import torch

from kernelscope.engine.compare import can_fuse
from kernelscope.engine.compare.blocks import blocks, cut, extent
from kernelscope.engine.compare.errors import Errors
from kernelscope.engine.run import Run
from kernelscope.model.rules import NOISE
from kernelscope.model.views import (
    Region,
    Subject,
)

FUSED_FROM = 2**22


def tensors_of(
    run: Run, subject: Subject, flat: bool = False
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]:
    expected, actual = (run.tensors[side, subject.output] for side in (subject.expected, subject.actual))
    noise = run.tensors.get((NOISE, subject.output))
    return (
        (expected.view(-1), actual.view(-1), None if noise is None else noise.view(-1))
        if flat
        else (expected, actual, noise)
    )


def errors_in(run: Run, subject: Subject, region: Region) -> Iterator[tuple[Region, Errors]]:
    expected, actual, noise = tensors_of(run, subject)
    for block in blocks(region, actual.device):
        yield (
            block,
            Errors(
                cut(expected, block), cut(actual, block), subject.limit, None if noise is None else cut(noise, block)
            ),
        )


def fused_cells(run: Run, subject: Subject, region: Region, cell: list[int], flat: bool = False) -> torch.Tensor | None:
    """For a region that is large enough to be worth compiling for. It may be one of the `flat` tensors."""
    expected, actual, noise = tensors_of(run, subject, flat)
    if math.prod(extent(region)) < FUSED_FROM or not can_fuse(actual):
        return None
    from kernelscope.engine.compare.picture_pass import fused_picture

    with torch.cuda.device(actual.device):
        return fused_picture((expected, actual, noise), subject.limit, subject.metric, region, cell)
