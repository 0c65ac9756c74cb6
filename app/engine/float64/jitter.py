"""Perturbs float64 values by about as much as rounding would, to see how far that moves the result."""

import torch

from kernelscope.engine.float64 import thresholds


class Jitter:
    """A relative perturbation, uniform within ±`size`. The same seed with the opposite size perturbs the other way."""

    def __init__(self, size: float = 0.0, seed: int = 0, every_op: bool = False) -> None:
        self._size, self._seed, self._every_op = size, seed, every_op
        self._generators: dict[torch.device, torch.Generator] = {}

    def input(self, values: torch.Tensor) -> None:
        """Perturbs an input in place, unless it holds only small whole numbers, which are exact."""
        if self._size:
            self._perturb(
                values, (values.floor() < values) | (values.abs().nan_to_num(posinf=0) > thresholds.SMALL_INTEGERS)
            )

    def result(self, values: torch.Tensor) -> None:
        """Perturbs an op's result in place, unless it holds only whole numbers, which have come from positions."""
        if self._size and self._every_op:
            self._perturb(values, values.floor() < values)

    def _perturb(self, values: torch.Tensor, inexact: torch.Tensor) -> None:
        if values.device not in self._generators:
            self._generators[values.device] = torch.Generator(values.device).manual_seed(self._seed)
        draw = torch.empty(values.shape, dtype=torch.float32, device=values.device)
        draw.uniform_(-1, 1, generator=self._generators[values.device])
        # A tensor with no axes would not promote the draw to float64.
        one = values.new_ones([1] * values.dim(), dtype=torch.float64)
        values.mul_(torch.addcmul(one, draw, one * inexact.any(), value=self._size))
