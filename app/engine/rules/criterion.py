"""What a rule makes of one output: a limit on every element, so that counts, heatmap and drift follow from any rule."""

from collections.abc import Callable
from typing import NamedTuple

from kernelscope.model.report import Figures, Verdict
from kernelscope.model.rules import Limit


def any_mismatch_fails(figures: Figures) -> tuple[Verdict, str]:
    return "fail" if figures.mismatched else "pass", ""


class Criterion(NamedTuple):
    against: str
    limit: Limit
    basis: str  # the rule, with this run's numbers in it
    decide: Callable[[Figures], tuple[Verdict, str]] = any_mismatch_fails  # the outcome, and a remark on it
