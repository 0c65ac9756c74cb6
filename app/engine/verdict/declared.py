"""The rules that an op or a user can declare."""

import numpy as np

from kernelscope.engine.compare.dtype_tolerance import by_dtype
from kernelscope.engine.compare.totals import REL_MAX_FLOOR
from kernelscope.engine.run import Run
from kernelscope.engine.verdict.criterion import Criterion
from kernelscope.schema.errors import usage_error
from kernelscope.schema.formatting import number
from kernelscope.schema.rules import (
    OWN_TRUTH,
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


def criteria(run: Run, rule: Rule, candidate: str, output: str) -> list[Criterion]:
    found = [_criterion(run, part, candidate, output) for part in parts(rule)]
    return [each for each in found if each.against != candidate] or found


def _criterion(run: Run, rule: SingleRule, candidate: str, output: str) -> Criterion:
    match rule:
        case Tolerance():
            return Criterion(REFERENCE, Limit.of(rule), str(rule))
        case ByDtype():
            tolerance = by_dtype(
                run.values(REFERENCE, output),
                run.values(candidate, output),
                run.info.working_dtype,
                run.info.case.precision,
            )
            return Criterion(REFERENCE, Limit.of(tolerance), f"{tolerance}, by dtype and scale")
        case RelativeMax():
            against = _truth(run) if rule.against == TRUTH else rule.against
            against = against if run.has(against, output) else REFERENCE
            metrics = run.metrics(output, candidate, against)
            # The rule's bound is strict and a limit is not, so the limit is one fp32 step lower.
            atol = rule.limit * (metrics.max_expected + REL_MAX_FLOOR) * (1 - float(np.finfo(np.float32).eps))
            basis = f"rel_max({candidate}, {against}) = {number(metrics.rel_max)}, must be < {rule.limit:g}"
            return Criterion(against, Limit(atol), basis)
        case NoWorseThan():
            baseline = rule.baseline if _baseline_is_sound(run, rule, candidate, output) else REFERENCE
            own, other = (run.metrics(output, implementation, _truth(run)) for implementation in (candidate, baseline))
            allowed = rule.factor * other.rel_max + rule.slack
            basis = (
                f"rel_max({candidate}, truth) = {number(own.rel_max)}, must be ≤ {rule.factor:g}·"
                f"rel_max({baseline}, truth) + {rule.slack:g} = {number(allowed)}"
            )
            return Criterion(_truth(run), Limit(allowed * (own.max_expected + REL_MAX_FLOOR)), basis)


def _truth(run: Run) -> str:
    if not {OWN_TRUTH, TRUTH} & set(run.info.implementations):
        raise usage_error(f"The rule needs the truth, and there is none: {run.info.no_truth}.")
    return OWN_TRUTH if OWN_TRUTH in run.info.implementations else TRUTH


def _baseline_is_sound(run: Run, rule: NoWorseThan, candidate: str, output: str) -> bool:
    """Says whether the baseline meets the same rule against the reference, which takes its place if not.

    A baseline cannot be judged against itself, and a wrong one would excuse every candidate that is as wrong.
    """
    if candidate == rule.baseline or output not in run.info.implementations[rule.baseline].outputs:
        return False
    baseline, reference = (run.metrics(output, name, _truth(run)) for name in (rule.baseline, REFERENCE))
    return not baseline.nonfinite_mismatched and baseline.rel_max <= rule.factor * reference.rel_max + rule.slack
