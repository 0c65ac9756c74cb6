"""Bounds on p-values that hold for any distribution, since they assume only that calls are exchangeable."""

import math

import numpy as np
from numpy.typing import NDArray

from kernelscope.engine.distributions.statistics import Statistic

_TINY = 1e-30
_SLOPES = np.geomspace(0.02, 200, 96)


def chance_of_more(own: NDArray[np.float64], others: NDArray[np.float64]) -> float:
    """Bounds the chance that as many values, drawn from all of them, have a mean as large as these have.

    This is Chernoff's bound on the permutation test. By Hoeffding it holds for draws without replacement too.
    """
    pooled = np.concatenate([own, others])
    if not (deviation := pooled.std()) > 0:
        return 1.0
    exponents = _SLOPES[:, None] * (pooled - own.mean()) / deviation
    logs = np.logaddexp.reduce(exponents, axis=1) - math.log(len(pooled))
    return min(1.0, math.exp(len(own) * float(logs.min())))


def clearest_difference(statistics: list[Statistic], calls: int, chance: float) -> tuple[Statistic, str] | None:
    """Returns the plainest of those that differ, with its sentence. Together they do so by `chance` at most."""
    found: list[tuple[bool, bool, float, int, Statistic, str]] = []
    for each in statistics:
        values, count = each.values.double().cpu().numpy(), calls // 2 if each.of_pairs else calls
        own, others = values[:count], values[count:]
        difference = own.mean() - others.mean()
        text, sign = (each.if_more, 1) if difference > 0 else (each.if_less, -1)
        if (
            text
            and abs(difference) > each.least
            and chance_of_more(sign * own, sign * others) < chance / (2 * len(statistics))
        ):
            clearness = abs(difference) / (math.hypot(own.std(), others.std()) or _TINY)
            found.append((each.aspect == "scale", each.aspect == "values", clearness, len(found), each, text))
    return max(found)[-2:] if found else None


def fewest_outliers(calls: int, reference_calls: int, chance: float) -> int:
    """Returns in how many calls one element must leave the reference's values, for that to be as rare as `chance`."""
    for count in range(1, calls + 1):
        # They could lie on either side, or be any of a few values that the reference has not happened to give.
        log = sum(math.log((calls - at) / (calls + reference_calls - at)) for at in range(count))
        if log + math.log(4 * (count + 1)) + math.log(calls) < math.log(chance):
            return count
    return calls + 1
