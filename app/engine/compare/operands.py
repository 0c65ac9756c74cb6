"""Two tensors and a limit, and their errors over a region: a block at a time, or pooled by one pass on a GPU."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch

from kernelscope.engine.compare import FUSED_FROM, can_fuse
from kernelscope.engine.compare.blocks import blocks, cut, extent, take, whole
from kernelscope.engine.compare.errors import Errors
from kernelscope.schema.queries import Metric, Region
from kernelscope.schema.rules import Limit


class Operands(NamedTuple):
    expected: torch.Tensor
    actual: torch.Tensor
    limit: Limit
    noise: torch.Tensor | None

    def flat(self) -> "Operands":
        noise = None if self.noise is None else self.noise.view(-1)
        return Operands(self.expected.view(-1), self.actual.view(-1), self.limit, noise)

    def errors(self, region: Region | None = None) -> Iterator[tuple[Region, Errors]]:
        """Yields each block of the region, or of the whole, with its errors."""
        for block in blocks(whole(self.actual) if region is None else region, self.actual.device):
            noise = None if self.noise is None else cut(self.noise, block)
            yield block, Errors(cut(self.expected, block), cut(self.actual, block), self.limit, noise)

    def errors_at(self, offsets: torch.Tensor) -> Errors:
        """Returns the errors of the elements at these row-major offsets."""
        expected, actual, limit, noise = self.flat()
        return Errors(
            take(expected, offsets), take(actual, offsets), limit, None if noise is None else take(noise, offsets)
        )

    def fused_cells(self, metric: Metric, region: Region, cell: list[int]) -> torch.Tensor | None:
        """Returns each cell's highest value, its lowest negated, and whether it holds a mismatch, if a GPU can help."""
        if math.prod(extent(region)) < FUSED_FROM or not can_fuse(self.actual):
            return None
        from kernelscope.engine.compare.picture_pass import fused_picture

        with torch.cuda.device(self.actual.device):
            return fused_picture((self.expected, self.actual, self.noise), self.limit, metric, region, cell)
