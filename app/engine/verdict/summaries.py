"""The sentence that states a verdict."""

from collections.abc import Sequence

from kernelscope.engine.verdict import thresholds
from kernelscope.schema.formatting import bits, number, percent, place, ratio, some
from kernelscope.schema.report import Check, Implementation, Judgement, OutputInfo, RunInfo
from kernelscope.schema.rules import APPROXIMATE, REFERENCE, TRUTH, Limit


def logic_sentence(run: RunInfo, candidate: Implementation, lead: Check) -> str:
    """Returns how a failure's summary begins, if the float64 run tells logic from rounding."""
    logic = candidate.logic
    if not logic or logic.state == "unknown":
        return ""
    if logic.state == "differs" and run.case.precision == APPROXIMATE:
        return "The approximation is too coarse. "
    if logic.state == "differs":
        hidden = ", though rounding hides it. In float64," if lead.actual else "."
        return f"The logic is wrong{hidden} "
    if any(each.source == "repetition" for each in candidate.findings):  # One run in float64 may miss a race.
        return ""
    if logic.losses:
        return "The logic is right, but it loses too much precision. "
    if lead.limit.noise and lead.metrics.mismatched:
        return "The logic is right in float64, but the result is further off than its own roundings explain. "
    return "The logic is right. "


def of_violation(candidate: Implementation, judgement: Judgement) -> str:
    """Returns the first violation. If only dtypes are wrong, it also says whether the values are right."""
    violations = candidate.violations
    if not all(each.source == "contract" and judgement.check(each.output or "") for each in violations):
        return violations[0].summary
    if wrong := [each.output for each in judgement.checks if each.failed]:
        return f"{violations[0].summary} The values of {some(wrong)} are wrong too."
    return f"{violations[0].summary} Its values are right, and --any-dtype allows the dtype."


def of_pass(run: RunInfo, candidate: Implementation, checks: tuple[Check, ...]) -> str:
    logic, text = candidate.logic, _passing_sentence(candidate, checks)
    if not logic or logic.state == "unknown":
        return text
    if logic.state == "differs":
        declared = run.case.precision == APPROXIMATE
        return f"{'It approximates, as declared' if declared else 'The logic differs, but this rule allows it'}. {text}"
    if logic.honest_loss:
        text += f" {logic.honest_loss.summary}"
    return f"The logic is right. {text}"


def _passing_sentence(candidate: Implementation, checks: tuple[Check, ...]) -> str:
    """Outputs that a rule of the user's holds to the reference get no word on their ties or their distribution."""
    own = [each.output for each in checks if each.against != REFERENCE]
    if (found := candidate.distribution) and (random := [name for name in own if name in found.outputs]):
        rest = tuple(each for each in checks if each.output not in random)
        verb = "is" if len(random) == 1 else "are"
        text = f"It draws its own random numbers, and {some(random)} {verb} distributed as the reference's ({found})."
        return f"{text} Of the rest: {match_sentence(rest)}" if rest else text
    if quantised := [name for name in own if name in candidate.quantisation]:
        first = candidate.quantisation[quantised[0]]
        how = (
            f"It has {first.scheme}." if first.scheme else "Its scheme was not reproduced, so a small fault could hide."
        )
        return f"It loses only what {first.format} must ({first}). {how}"
    if ties := sum(candidate.ties.get(name, 0) for name in own):
        count = "One follows" if ties == 1 else f"{ties:,} follow"
        return f"{match_sentence(checks)} {count} from ties, or from choices that rounding could turn."
    return match_sentence(checks)


def stage_sentence(stages: Sequence[Check], first: Check | None) -> str:
    if first:
        return f"The first stage to diverge is {first.output} ({stages.index(first) + 1} of {len(stages)}): "
    return f"Every stage matches, up to {stages[-1].output}, but " if stages else ""


def mismatch_sentence(output: OutputInfo, check: Check) -> str:
    metrics = check.metrics
    assert metrics.worst_index is not None
    exact = check.limit == Limit()
    one = metrics.mismatched == 1
    state = ("differs" if one else "differ") if exact else f"{'is' if one else 'are'} past the limit"
    text = f"{metrics.mismatched:,} of {metrics.elements:,} elements of {output.name} {state}"
    text += f" ({percent(metrics.share)})"
    if check.first_step is not None and output.step_axis is not None:
        text += f", first at {output.axes[output.step_axis]} {check.first_step}"
    where = place(output, metrics.worst_index)
    if metrics.nonfinite_mismatched:
        return f"{text}; in {metrics.nonfinite_mismatched:,} a NaN or infinity is unmatched, as at {where}."
    if metrics.of_indices and exact:
        return f"{text}, as at {where}."
    by = f"off by {number(metrics.max_abs)}" if exact else f"at {ratio(metrics.worst_ratio)}× its limit"
    return f"{text}; the worst is {where}, {by}."


def match_sentence(checks: tuple[Check, ...]) -> str:
    total = sum(check.metrics.elements for check in checks)
    worst = max(check.metrics.worst_ratio for check in checks)
    every = "The one element is" if total == 1 else f"All {total:,} elements are"
    if not any(check.metrics.max_abs for check in checks):
        text = f"{every} equal to the {REFERENCE if checks[0].against == REFERENCE else TRUTH}"
    elif remarks := [check.remark for check in checks if check.metrics.mismatched]:
        return " ".join(remarks)
    elif all(check.limit.noise or not check.metrics.max_abs for check in checks):
        text = f"{every} within what rounding explains; the worst uses {percent(worst)} of its limit"
    else:
        text = f"{every} within the limit; the worst uses {percent(worst)} of it"
    if nonfinite := sum(check.metrics.expected_nan + check.metrics.expected_inf for check in checks):
        text += f" ({nonfinite:,} are NaN or infinite in both results)"
    behind = [check for check in checks if check.bits and check.bits[0] >= check.bits[1] + thresholds.NOTABLY_MORE_BITS]
    return f"{text}." + (f" The reference is the less exact of the two: {bits(behind[0])}." if behind else "")
