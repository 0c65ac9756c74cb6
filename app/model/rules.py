"""Rules say what passes. The engine turns each into a Limit on every element (engine/limits.py)."""

import math
from typing import Literal

from msgspec import Struct

REFERENCE = "reference"
TRUTH = "truth"


class Tolerance(Struct, frozen=True, tag=True):
    """Every element lies within `atol + rtol * |value|` of the reference."""

    atol: float
    rtol: float
    relative_to: Literal["reference", "candidate"] = "reference"

    def __post_init__(self) -> None:
        for name, value in (("atol", self.atol), ("rtol", self.rtol)):
            if not (math.isfinite(value) and value >= 0):
                raise ValueError(f"{name} must be a finite number, 0 or more, not {value}.")

    def __str__(self) -> str:
        if self.atol == self.rtol == 0:
            return "equal to the reference"
        return f"|error| ≤ {self.atol:g} + {self.rtol:g}·|{self.relative_to}|"


def given_tolerance(atol: float | None, rtol: float | None) -> Tolerance | None:
    """Given one, the other is 0."""
    return None if atol is rtol is None else Tolerance(float(atol or 0), float(rtol or 0))


class RelativeMax(Struct, frozen=True, tag=True):
    """The largest error, over the largest value of the result named `against`, is below `limit`."""

    limit: float
    against: str = REFERENCE

    def __str__(self) -> str:
        return f"rel_max(candidate, {self.against}) < {self.limit:g}"


class NoWorseThan(Struct, frozen=True, tag=True):
    """The candidate is about as close to the truth as the result named `baseline` is."""

    baseline: str
    factor: float
    slack: float = 0.0

    def __str__(self) -> str:
        return f"rel_max(candidate, truth) ≤ {self.factor:g}·rel_max({self.baseline}, truth) + {self.slack:g}"


class ByDtype(Struct, frozen=True, tag=True):
    """A tolerance for the coarser dtype of the two results, whose atol follows the scale of the reference."""

    def __str__(self) -> str:
        return "a tolerance by dtype that follows the output's scale"


SingleRule = Tolerance | RelativeMax | NoWorseThan | ByDtype


class AllOf(Struct, frozen=True, tag=True):
    rules: tuple[SingleRule, ...]

    def __str__(self) -> str:
        return " and ".join(map(str, self.rules))


Rule = SingleRule | AllOf


class Limit(Struct, frozen=True):
    """What one element may differ by: `atol + rtol * |expected|`, or `|actual|` where `of_actual` is set."""

    atol: float = 0.0
    rtol: float = 0.0
    of_actual: bool = False


def parts(rule: Rule) -> tuple[SingleRule, ...]:
    return rule.rules if isinstance(rule, AllOf) else (rule,)


def results_needed(rule: Rule) -> set[str]:
    """The results that must exist for the rule to judge a candidate."""
    needed = {REFERENCE}
    for part in parts(rule):
        if isinstance(part, RelativeMax):
            needed.add(part.against)
        elif isinstance(part, NoWorseThan):
            needed |= {TRUTH, part.baseline}
    return needed
