"""Perturbs float64 values by about as much as rounding would, to see how far that moves the result."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import torch

from kernelscope.engine.float64 import thresholds
from kernelscope.engine.float64.choice_ops import Chooser


class Source(NamedTuple):
    """Floats that were there before the call: an input, a weight or a table."""

    dtype: torch.dtype
    elements: int
    checksum: torch.Tensor  # of the values in any order, so that a transposed copy has the same

    @classmethod
    def of(cls, dtype: torch.dtype, values: torch.Tensor) -> "Source":
        """`values` is the whole storage in float64, and `dtype` is its real one."""
        return cls(dtype, len(values), values.view(torch.int64).sum())

    def identity(self) -> tuple[int, int]:
        return self.elements, int(self.checksum)


class Jitter:
    """A relative perturbation, uniform within ±`size`. The same seed with the opposite size perturbs the other way."""

    def __init__(
        self, size: float = 0.0, seed: int = 0, every_op: bool = False, chooser: Chooser | None = None
    ) -> None:
        self._size, self._seed, self._every_op = size, seed, every_op
        self.chooser = chooser or Chooser()
        self._generators: dict[torch.device, torch.Generator] = {}

    def input(self, values: torch.Tensor, source: Source) -> None:
        """Perturbs an input in place, unless it is quantised or holds only small whole numbers, which are exact."""
        if source.dtype.itemsize > 1 and (size := self._size_for(source)):
            real = values.to(source.dtype)  # These are the same values, in fewer bytes to read.
            inexact = (real.floor() < real) | (real.abs().nan_to_num_(posinf=0) > thresholds.SMALL_INTEGERS)
            del real
            self._perturb(values, inexact, size)

    def result(self, values: torch.Tensor, dtype: torch.dtype) -> None:
        """Perturbs an op's result in place, unless it holds only whole numbers, which have come from positions."""
        if self._size and self._every_op:
            self._perturb(values, values.floor() < values, self._size)

    def factors(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """Lets a subclass give a matrix product or a convolution other operands."""
        return arguments

    def cast(self, values: torch.Tensor, dtype: torch.dtype) -> None:
        """Lets a subclass perturb what the real run rounds by a cast."""

    def first_result(self, operands: Sequence[torch.Tensor], real: torch.Tensor, shadow: torch.Tensor) -> None:
        """Lets a subclass change an op's main result. Any others are statistics and indices for the backward pass."""

    def _size_for(self, source: Source) -> float:
        return self._size

    def _perturb(self, values: torch.Tensor, inexact: torch.Tensor, size: float) -> None:
        if values.device not in self._generators:
            self._generators[values.device] = torch.Generator(values.device).manual_seed(self._seed)
        draw = torch.empty(values.shape, dtype=torch.float32, device=values.device)
        draw.uniform_(-1, 1, generator=self._generators[values.device])
        # A tensor with no axes would not promote the draw to float64.
        one = values.new_ones([1] * values.dim(), dtype=torch.float64)
        values.mul_(torch.addcmul(one, draw, one * inexact.any(), value=size))


class TableJitter(Jitter):
    """Perturbs only these sources, each by as much as it may have been rounded when it was made."""

    def __init__(self, identities: Collection[tuple[int, int]], seed: int) -> None:
        super().__init__(seed=seed)
        self._identities = identities

    def _size_for(self, source: Source) -> float:
        if source.identity() not in self._identities:
            return 0.0
        return torch.finfo(source.dtype).eps * (thresholds.FP32_TABLE_ROUNDINGS if source.dtype.itemsize > 2 else 1)
