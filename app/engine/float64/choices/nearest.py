"""For each element of a candidate's output, the nearest value that the reference could have given."""

import torch

from kernelscope.engine.compare.blocks import sample
from kernelscope.engine.float64 import thresholds
from kernelscope.engine.float64.noise import as_rows, ordinary, row_rms
from kernelscope.engine.float64.outcomes import Outcomes, is_near


def exactly(tensor: torch.Tensor) -> torch.Tensor:
    """Returns the values in a dtype that has every op, and loses none of them."""
    return tensor.double() if tensor.is_floating_point() else tensor.long()


class Nearest:
    def __init__(self, actual: torch.Tensor, truth: torch.Tensor, unit: torch.Tensor | None) -> None:
        """`unit` is the error that rounding explains. A discrete output has none, and must be equal."""
        self.actual, self.truth, self._unit = exactly(actual), exactly(truth), unit
        self.values = self.truth
        self._outcomes = Outcomes(truth, 0.0 if unit is None else unit)
        self._squares = torch.zeros_like(self._outcomes.first)

    def offer(self, values: torch.Tensor) -> None:
        values = exactly(values)
        self._outcomes.add(values)
        if self._unit is None:
            self.values = torch.where(is_near(values, self.actual, 0), values, self.values)
            return
        self._squares += (values - self.truth).square_().nan_to_num_(nan=0, posinf=0)
        is_closer = self._distance(values) < self._distance(self.values)
        self.values = torch.where(is_closer & ~is_near(values, self.truth, self._unit), values, self.values)

    @property
    def varies(self) -> torch.Tensor:
        return self._outcomes.varies

    @property
    def is_spread(self) -> bool:
        return bool(self._outcomes.others.any())

    def unit(self) -> torch.Tensor | None:
        """An element that has moved takes the rounding of its like. One that many choices move takes their spread."""
        if (unit := self._unit) is None:
            return None
        rows, shares = as_rows(unit.double()), sample(unit / self.truth.abs())
        usual = row_rms(rows, ordinary(as_rows(self.truth))).expand_as(rows).reshape(unit.shape)
        share = shares[shares.isfinite()].median().nan_to_num()
        moved = torch.maximum(usual, share * self.values.abs().nan_to_num(0, 0))
        spread = (self._squares / self._outcomes.runs).sqrt() * thresholds.SHARE_OF_FLIPS
        widened = torch.maximum(moved * (self.values != self.truth), spread * (self._outcomes.others > 0))
        return torch.maximum(unit, widened.to(unit.dtype))

    def unexplained(self) -> torch.Tensor:
        unit = self.unit()
        return ~is_near(self.actual, self.values, 0 if unit is None else thresholds.STRAINED_ELEMENT * unit)

    def ties(self) -> torch.Tensor:
        """Returns the elements that are right only because a choice may go either way."""
        limit = 0 if self._unit is None else thresholds.STRAINED_ELEMENT * self._unit
        return ~(is_near(self.actual, self.truth, limit) | self.unexplained())

    def allow_unseen(self) -> None:
        """Allows the range of a discrete element that has more values than the runs can show, as a sum of codes has."""
        if self._unit is None:
            seen, actual = self._outcomes, self.actual.double()
            reach = seen.highest - seen.lowest
            within = (actual >= seen.lowest - reach) & (actual <= seen.highest + reach)
            is_open = seen.others > thresholds.UNSEEN_SHARE * seen.runs
            self.values = torch.where(is_open & within, self.actual, self.values)

    def _distance(self, values: torch.Tensor) -> torch.Tensor:
        distance = (values - self.actual).abs().nan_to_num(nan=torch.inf, posinf=torch.inf)
        return distance.masked_fill(is_near(values, self.actual, 0), 0)
