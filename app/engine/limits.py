"""Turns a rule into a limit on every element, so that counts, heatmap and drift follow from any rule alike."""

from typing import NamedTuple

import numpy as np

from kernelscope.engine.compare.totals import REL_MAX_FLOOR
from kernelscope.engine.fallback import by_dtype
from kernelscope.engine.run import Run
from kernelscope.model.rules import (
    REFERENCE,
    TRUTH,
    ByDtype,
    Limit,
    NoWorseThan,
    RelativeMax,
    Rule,
    SingleRule,
    Tolerance,
    parts,
)
from kernelscope.model.wording import number


class Criterion(NamedTuple):
    against: str
    limit: Limit
    basis: str


def criteria(run: Run, rule: Rule, by_user: bool, candidate: str, output: str) -> list[Criterion]:
    if not run.tensors[REFERENCE, output].is_floating_point():
        # One percent of a token id is another token. Only an atol that the user gave can loosen this.
        exact = Tolerance(rule.atol if by_user and isinstance(rule, Tolerance) else 0.0, 0.0)
        return [Criterion(REFERENCE, Limit(exact.atol), f"{exact} (integers)")]
    found = [_criterion(run, part, candidate, output) for part in parts(rule)]
    return [each for each in found if each.against != candidate] or found


def _criterion(run: Run, rule: SingleRule, candidate: str, output: str) -> Criterion:
    match rule:
        case Tolerance():
            return Criterion(REFERENCE, Limit(rule.atol, rule.rtol, rule.relative_to == "candidate"), str(rule))
        case ByDtype():
            tolerance = by_dtype(run.tensors[REFERENCE, output], run.tensors[candidate, output], run.info.narrowest)
            return Criterion(REFERENCE, Limit(tolerance.atol, tolerance.rtol), f"{tolerance}, by dtype and scale")
        case RelativeMax():
            against = rule.against if output in run.info.sides[rule.against].outputs else REFERENCE
            figures = run.figures(output, candidate, against)
            # The rule is strict, and limits are not: step down by one fp32.
            atol = rule.limit * (figures.max_expected + REL_MAX_FLOOR) * (1 - float(np.finfo(np.float32).eps))
            basis = f"rel_max({candidate}, {against}) = {number(figures.rel_max)}, must be < {rule.limit:g}"
            return Criterion(against, Limit(atol), basis)
        case NoWorseThan():
            baseline = rule.baseline if _vouched_for(run, rule, candidate, output) else REFERENCE
            own, other = (run.figures(output, side, TRUTH) for side in (candidate, baseline))
            allowed = rule.factor * other.rel_max + rule.slack
            basis = (
                f"rel_max({candidate}, truth) = {number(own.rel_max)}, must be ≤ {rule.factor:g}·"
                f"rel_max({baseline}, truth) + {rule.slack:g} = {number(allowed)}"
            )
            return Criterion(TRUTH, Limit(allowed * (own.max_expected + REL_MAX_FLOOR)), basis)


def _vouched_for(run: Run, rule: NoWorseThan, candidate: str, output: str) -> bool:
    """A baseline cannot be its own yardstick, and a wrong one would excuse every candidate that is as wrong.

    So it is first held to the same rule against the reference, which takes its place if it fails.
    """
    if candidate == rule.baseline or output not in run.info.sides[rule.baseline].outputs:
        return False
    baseline, reference = (run.figures(output, side, TRUTH) for side in (rule.baseline, REFERENCE))
    return not baseline.nonfinite_mismatched and baseline.rel_max <= rule.factor * reference.rel_max + rule.slack
