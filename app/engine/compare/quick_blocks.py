"""The comparison of ordinary floats on a CPU: few passes over a block that stays in the cache, and no new memory."""

import math

import torch

from kernelscope.engine.compare.errors import (
    JUST_OVER,
    LARGEST_RATIO,
    LIMIT_FLOOR,
    RELATIVE_FLOOR,
    judging_dtype,
    spacing,
)
from kernelscope.engine.compare.totals import Maxima, Sums
from kernelscope.schema.rules import Limit

Tensor = torch.Tensor
_SMALLEST = {torch.float32: 1e-14, torch.float64: 1e-140}  # Below this a square underflows.


class QuickBlocks:
    def __init__(self, expected: torch.dtype, actual: torch.dtype, limit: Limit, most: int) -> None:
        self._limit, self._spacing = limit, spacing(expected, actual)
        self._had_infinities = False
        self._dtype = judging_dtype(expected, actual)
        self._buffers = torch.empty(5, most, dtype=self._dtype)
        self._bits, self._exponent = (
            (torch.int32, 0xFF << 23) if self._dtype == torch.float32 else (torch.int64, 0x7FF << 52)
        )

    def totals(self, expected: Tensor, actual: Tensor, noise: Tensor | None) -> tuple[Sums, Maxima, Tensor] | None:
        """Returns the sums, the maxima and each element's error over its limit, or None for extreme values.

        The next call overwrites the last of the three.
        """
        found = None if self._had_infinities else self._of_ordinary(expected, actual, noise)
        if found:
            return found
        # Equal infinities, such as a mask's, count as two zeros. A tensor that has some mostly has them throughout.
        infinite = (expected == actual).logical_and_(expected.isinf())
        count = int(infinite.count_nonzero())
        was_tried, self._had_infinities = not self._had_infinities, bool(count)
        if was_tried and not count:
            return None
        found = self._of_ordinary(torch.where(infinite, 0, expected), torch.where(infinite, 0, actual), noise)
        return found and (found[0]._replace(nonfinite=count, expected_inf=count, actual_inf=count), *found[1:])

    def _of_ordinary(
        self, expected: Tensor, actual: Tensor, noise: Tensor | None
    ) -> tuple[Sums, Maxima, Tensor] | None:
        limit, shape = self._limit, expected.shape
        expected_buffer, actual_buffer, error, size, work = self._buffers[:, : expected.numel()]
        expected, actual = (
            each.view(-1) if each.dtype == self._dtype else buffer.copy_(each.view(-1))
            for each, buffer in ((expected, expected_buffer), (actual, actual_buffer))
        )
        torch.sub(actual, expected, out=error)
        squares, cross, squared_error = (
            float(one @ other) for one, other in ((expected, expected), (expected, error), (error, error))
        )
        max_error, max_expected = float(error.abs_().max()), float(torch.abs(expected, out=size).max())
        if not squares + squared_error < LARGEST_RATIO or any(
            0 < each < _SMALLEST[self._dtype] for each in (max_error, max_expected)
        ):
            return None
        # Going by way of the error keeps more digits of the cosine, unless the two have little in common.
        close = squared_error < squares / 4
        product = squares + cross if close else float(expected @ actual)
        squared_actual = squares + 2 * cross + squared_error if close else float(actual @ actual)

        relative = float(torch.div(error, torch.add(size, RELATIVE_FLOOR, out=work), out=work).sum())
        torch.clamp_min(size, self._spacing.tiny, out=work).view(self._bits).bitwise_and_(self._exponent)
        ulp = float(torch.div(error, work, out=work).max()) / self._spacing.eps
        if limit.noise and noise is not None:
            allowed = size.copy_(noise.view(-1)).mul_(limit.noise)
        else:
            allowed = (torch.abs(actual, out=size) if limit.of_actual else size).mul_(limit.rtol).add_(limit.atol)
        floored = allowed if limit.atol > 1e-20 else torch.add(allowed, LIMIT_FLOOR, out=work)
        ratio = torch.div(error, floored, out=work)
        worst = float(ratio.max())
        if not math.isfinite(ulp + squared_actual) or not worst < LARGEST_RATIO:
            return None
        mismatched = 0.0
        if worst >= 1 or (floored is not allowed and max_error):
            past = torch.gt(error, allowed, out=size)
            mismatched = float(past.sum())
            worst = float(torch.maximum(ratio, past.mul_(JUST_OVER), out=ratio).max())
        sums = Sums(
            mismatched, float(error.sum()), squared_error, relative, product, squares, squared_actual, *[0.0] * 6
        )
        return sums, Maxima(max_error, ulp, max_expected, worst), ratio.view(shape)
