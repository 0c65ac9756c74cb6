"""The values that each element of a random output can take, as the reference's results have shown them."""

import torch

from kernelscope.engine.compare.dtype_tolerance import by_dtype
from kernelscope.engine.float64.outcomes import Outcomes, is_near


class Support:
    def __init__(self, first: torch.Tensor, *passed_through: str | None) -> None:
        self.seen, self.dtype = Outcomes(first, 0.0), first.dtype
        is_rounded = first.is_floating_point() and first.element_size() > 1
        tolerance = by_dtype(first, first, *passed_through) if is_rounded else None
        self._atol, self._rtol = (tolerance.atol, tolerance.rtol) if tolerance else (0.0, 0.0)

    @property
    def is_random(self) -> bool:
        """In fp32, a change within the tolerance comes from the order of atomic sums."""
        seen = self.seen
        is_beyond = seen.highest - seen.lowest > self.tolerance(seen.first)
        return bool((seen.varies if self.dtype.itemsize <= 2 else is_beyond).any())

    def close(self) -> None:
        """Notes whether it is the rounding itself that is random. Then a neighbouring value is another outcome."""
        seen = self.seen
        if self._rtol and seen.varies.any():
            step = torch.finfo(self.dtype).eps * torch.maximum(seen.lowest.abs(), seen.highest.abs())
            if (seen.highest - seen.lowest <= step)[seen.varies].double().mean() > 1 / 2:
                self._atol = self._rtol = 0.0

    def tolerance(self, values: torch.Tensor) -> torch.Tensor:
        return self._atol + self._rtol * values.abs().nan_to_num(0, 0)

    def nearest(self, values: torch.Tensor) -> torch.Tensor:
        """Returns the nearer of an element's two values or, where it has more, the nearest in their range."""
        seen, values = self.seen, values.double()
        is_second = is_near(values, seen.second, 0) | ((values - seen.second).abs() < (values - seen.first).abs())
        within = torch.where(values.isnan(), seen.first, values).clamp(seen.lowest, seen.highest)
        return torch.where(seen.others > 0, within, torch.where(is_second, seen.second, seen.first))

    def excludes(self, values: torch.Tensor) -> torch.Tensor:
        nearest = self.nearest(values)
        return ~is_near(values.double(), nearest, self.tolerance(nearest))

    def rules_out(self, outside: torch.Tensor) -> torch.Tensor:
        """Returns the elements for which one value outside is too many, since no float has ever shown a third."""
        return outside & self.seen.varies & (self.dtype.is_floating_point and not self.seen.others.any())

    def with_allowed(self, values: torch.Tensor, where: torch.Tensor) -> torch.Tensor:
        """Returns the values with the nearest possible one for each impossible one under the mask."""
        own = values.double() if values.is_floating_point() else values.long()
        allowed = torch.where(where & self.excludes(values), self.nearest(values).to(own.dtype), own)
        return allowed if values.is_floating_point() else allowed.to(values.dtype)
