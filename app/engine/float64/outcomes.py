"""The values that each element of an output has taken over many runs, in memory that does not grow with them."""

import torch


def is_near(first: torch.Tensor, second: torch.Tensor, tolerance: torch.Tensor | float) -> torch.Tensor:
    return (first == second) | (first.isnan() & second.isnan()) | ((first - second).abs() <= tolerance)


class Outcomes:
    """Keeps the first two distinct values, the range, and how often there was a third. All are in float64."""

    def __init__(self, first: torch.Tensor, tolerance: torch.Tensor | float) -> None:
        self.first = self.second = self.lowest = self.highest = first.double()
        self._tolerance, self.runs = tolerance, 1
        self.varies = torch.zeros_like(first, dtype=torch.bool)
        self.others = torch.zeros_like(first, dtype=torch.int16)

    def add(self, values: torch.Tensor) -> None:
        values = values.double()
        is_new = ~is_near(values, self.first, self._tolerance)
        self.second = torch.where(is_new & ~self.varies, values, self.second)
        self.others += is_new & ~is_near(values, self.second, self._tolerance)
        self.varies |= is_new
        self.lowest, self.highest = torch.fmin(self.lowest, values), torch.fmax(self.highest, values)
        self.runs += 1
