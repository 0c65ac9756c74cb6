"""What "error" means for one element. The fused pass repeats these definitions, and is tested against them."""

from functools import cache, cached_property
from typing import NamedTuple

import torch

from kernelscope.schema.queries import Metric
from kernelscope.schema.rules import Limit

RELATIVE_FLOOR = 1e-6  # It is added to |expected|, so that values near zero do not swamp relative error.
LIMIT_FLOOR = 1e-30  # It is added to the limit in a ratio, so that a limit of zero still ranks mismatches by size.
LARGEST_RATIO = 1e38  # Infinity is kept for unmatched NaNs and infinities.
JUST_OVER = 1 + 2**-23


class Spacing(NamedTuple):
    """Neighbouring values at x lie `eps * 2^floor(log2(max(|x|, tiny)))` apart. Both are 0 for integers."""

    eps: float
    tiny: float


@cache
def spacing(*dtypes: torch.dtype) -> Spacing:
    """Returns the spacing of the coarsest float among the dtypes."""
    floats = [torch.finfo(dtype) for dtype in dtypes if dtype.is_floating_point]
    return max((Spacing(info.eps, info.smallest_normal) for info in floats), default=Spacing(0.0, 0.0))


def judging_dtype(*dtypes: torch.dtype) -> torch.dtype:
    """Returns the dtype in which an error is compared with its limit: fp32, unless that cannot hold the values."""
    fits = all(dtype.is_floating_point and dtype.itemsize <= 4 for dtype in dtypes)
    return torch.float32 if fits else torch.float64


def _halves(integers: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    unsigned = integers.dtype == torch.uint64
    as_int64 = integers.view(torch.int64) if unsigned else integers.to(torch.int64)
    return (as_int64 >> 32) & 0xFFFFFFFF if unsigned else as_int64 >> 32, as_int64 & 0xFFFFFFFF


class Errors:
    """The error metrics of each element of two tensors of one shape, worked out when first asked for."""

    def __init__(
        self, expected: torch.Tensor, actual: torch.Tensor, limit: Limit, noise: torch.Tensor | None = None
    ) -> None:
        self._given = expected, actual
        self._limit, self._noise = limit, noise
        self._spacing = spacing(expected.dtype, actual.dtype)
        dtype = judging_dtype(expected.dtype, actual.dtype)
        self._judged = expected.to(dtype), actual.to(dtype)

    @cached_property
    def expected(self) -> torch.Tensor:
        return self._judged[0].double()

    @cached_property
    def actual(self) -> torch.Tensor:
        return self._judged[1].double()

    @cached_property
    def finite(self) -> torch.Tensor:
        return (self._judged[0].abs() < torch.inf) & (self._judged[1].abs() < torch.inf)

    @cached_property
    def signed(self) -> torch.Tensor:
        """Returns actual minus expected. It is 0 for matching NaNs or infinities, and not finite for unmatched ones."""
        if not self._spacing.eps:  # Integers are subtracted in halves, since float64 cannot tell large ones apart.
            (expected_high, expected_low), (actual_high, actual_low) = map(_halves, self._given)
            return (actual_high - expected_high).double() * 2.0**32 + (actual_low - expected_low).double()
        expected, actual = self._judged
        same = (actual == expected) | (actual.isnan() & expected.isnan())
        return (self.actual - self.expected).masked_fill_(same, 0.0)

    @cached_property
    def absolute(self) -> torch.Tensor:
        return self.signed.abs()

    @cached_property
    def relative(self) -> torch.Tensor:
        return self._over(self.expected.abs() + RELATIVE_FLOOR)

    @cached_property
    def ulp(self) -> torch.Tensor:
        if not self._spacing.eps:
            return self.absolute
        magnitude = self.expected.abs().clamp_min(self._spacing.tiny)
        power_of_two = (magnitude.view(torch.int64) & (0x7FF << 52)).view(torch.float64)
        return self._over(power_of_two) / self._spacing.eps

    @cached_property
    def allowed(self) -> torch.Tensor:
        if self._limit.noise and self._noise is not None:
            return self._noise.to(self._judged[0].dtype) * self._limit.noise
        return self._judged[self._limit.of_actual].abs() * self._limit.rtol + self._limit.atol

    @cached_property
    def mismatched(self) -> torch.Tensor:
        past = self.absolute.to(self.allowed.dtype) > self.allowed
        return torch.where(self.finite, past, self.signed != 0)

    @cached_property
    def ratio(self) -> torch.Tensor:
        """Returns error over limit. It is above 1 exactly for a mismatch, however the division rounds."""
        ratio = (self.absolute / (self.allowed.double() + LIMIT_FLOOR)).nan_to_num_(nan=0.0)
        ratio = torch.where(self.mismatched, ratio.clamp(JUST_OVER, LARGEST_RATIO), ratio.clamp_max(1.0))
        return torch.where(self.finite, ratio, self.absolute)

    @cached_property
    def differs(self) -> torch.Tensor:
        return (self.signed != 0).double()

    def of(self, metric: Metric) -> torch.Tensor:
        values: torch.Tensor = getattr(self, metric)
        return values

    def _over(self, scale: torch.Tensor) -> torch.Tensor:
        return torch.where(self.finite, self.absolute / scale, self.absolute)
