"""What a rule makes of one output: a limit on every element, so that counts, heatmap and drift follow from any rule."""

from collections.abc import Callable
from typing import NamedTuple

from kernelscope.schema.report import Metrics, Verdict
from kernelscope.schema.rules import Limit


def any_mismatch_fails(metrics: Metrics) -> tuple[Verdict, str]:
    return "fail" if metrics.mismatched else "pass", ""


class Criterion(NamedTuple):
    against: str
    limit: Limit
    basis: str  # the rule, with this run's numbers in it
    decide: Callable[[Metrics], tuple[Verdict, str]] = any_mismatch_fails  # the outcome, and a remark on it
    actual: str | None = None  # the result to judge, if not the candidate's own
