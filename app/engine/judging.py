"""Judges a run under a rule or the user's tolerance. No kernel runs again."""

from msgspec.structs import replace

from kernelscope.engine.compare import compare
from kernelscope.engine.growth import growth
from kernelscope.engine.looks.curves import first_over
from kernelscope.engine.rules.choosing import criteria
from kernelscope.engine.rules.criterion import Criterion
from kernelscope.engine.rules.noise_rule import bits
from kernelscope.engine.run import Run
from kernelscope.model import wording
from kernelscope.model.arrays import Array
from kernelscope.model.report import Check, Judgement, Pair, Report, Side
from kernelscope.model.rules import NOISE, OWN_TRUTH, REFERENCE, TRUTH, Choice, Tolerance
from kernelscope.model.views import Subject


def judge(run: Run, choice: Choice = None) -> Report:
    judgements = tuple(judge_side(run, choice, run.info.sides[candidate]) for candidate in run.info.candidates)
    return Report(run.info, choice, judgements, _pairs(run))


def strictest_check(run: Run, choice: Choice, candidate: str, output: str) -> Check:
    def strictest() -> Check:
        checks = (_check(run, each, candidate, output) for each in criteria(run, choice, candidate, output))
        return max(checks, key=lambda check: (check.failed, check.figures.worst_ratio))

    return strictest() if choice else run.remember(("check", candidate, output), strictest)


def judge_side(run: Run, choice: Choice, side: Side) -> Judgement:
    if side.fault:
        return Judgement(side.name, "error", side.fault.message, fault=side.fault)
    checks = tuple(_detailed(run, side.name, strictest_check(run, choice, side.name, each)) for each in side.outputs)
    judgement = Judgement(side.name, "pass", "", checks, warnings=side.warnings + _cautions(run, choice, checks))
    if side.findings or any(check.failed for check in checks):
        return _failure(run, side, judgement)
    if doubt := next((check.remark for check in checks if check.outcome == "unsure"), None) or _gap(side, checks):
        return replace(judgement, verdict="unsure", summary=doubt)
    return replace(judgement, summary=wording.match_sentence(checks))


def _failure(run: Run, side: Side, judgement: Judgement) -> Judgement:
    stages = [check for check in judgement.checks if run.info.output(check.output).kind == "stage"]
    first = next((check for check in stages if check.failed), None)
    judgement = replace(
        judgement,
        verdict="fail",
        findings=side.causes or side.findings + side.suspicions,
        warnings=judgement.warnings + side.doubts,
        first_stage=first.output if first else None,
    )
    lead = judgement.worst_check()
    if side.findings or lead is None:
        return replace(judgement, summary=side.findings[0].summary)
    summary = wording.stage_sentence(stages, first)
    summary += lead.remark or wording.mismatch_sentence(run.info.output(lead.output), lead)
    if others := [check.output for check in judgement.checks if check.failed and check is not lead]:
        summary += f" Also wrong: {wording.some(others)}."
    return replace(judgement, summary=summary)


def _gap(side: Side, checks: tuple[Check, ...]) -> str | None:
    """Why finding nothing wrong proves nothing."""
    if not any(check.figures.elements for check in checks):
        return "Every output is empty, so nothing was compared."
    if all(check.figures.expected_nan == check.figures.elements for check in checks):
        return "Every element is NaN on both sides, so nothing was compared."
    return next(iter(side.unchecked), None)


def _cautions(run: Run, choice: Choice, checks: tuple[Check, ...]) -> tuple[str, ...]:
    cautions = []
    if run.info.no_truth and choice in (None, NOISE) and not run.info.rule and any(each.limit.rtol for each in checks):
        cautions.append(f"Judged by a tolerance for the dtype, since there is no truth: {run.info.no_truth}.")
    if isinstance(choice, Tolerance) or choice not in (None, NOISE) or run.info.rule:
        cautions += [
            f"All zeros would pass for {check.output} under this limit."
            for check in checks
            if 0 < check.figures.max_expected * (1 - check.limit.rtol * (not check.limit.of_actual)) <= check.limit.atol
            or (check.figures.max_expected and check.limit.rtol >= 1 and not check.limit.of_actual)
        ]
    for check in checks:
        if (
            run.info.output(check.output).dtype.startswith(("int", "uint"))
            and check.failed
            and check.figures.share < 0.05
        ):
            near = (
                "--atol 1 allows a quantiser its neighbours" if check.figures.max_abs == 1 else "an op can declare ties"
            )
            cautions.append(f"Integers such as {check.output} must be equal. If either may be right, {near}.")
    return tuple(cautions)


def _check(run: Run, criterion: Criterion, candidate: str, output: str) -> Check:
    expected, actual = run.tensors[criterion.against, output], run.tensors[candidate, output]
    figures, overview = compare(expected, actual, criterion.limit, run.tensors.get((NOISE, output)))
    picture = Array.of(overview.astype("float32"))
    return Check(
        output, criterion.against, criterion.limit, criterion.basis, figures, picture, *criterion.decide(figures)
    )


def _detailed(run: Run, candidate: str, check: Check) -> Check:
    if check.output in run.info.noise:
        check = replace(check, bits=(bits(run, candidate, check.output), bits(run, REFERENCE, check.output)))
    axis = run.info.output(check.output).step_axis
    if axis is None or not check.figures.elements:
        return check
    subject = Subject(run.info.id, check.output, candidate, check.against, check.limit)
    first = first_over(run, subject, axis) if check.failed else None
    return replace(check, first_step=first, growth=growth(run, subject, axis, first))


def _pairs(run: Run) -> tuple[Pair, ...]:
    """Each result against the reference, the baseline and the truth."""
    pairs = []
    truth = OWN_TRUTH if OWN_TRUTH in run.info.sides else TRUTH
    for output in run.info.outputs:
        sides = run.info.sides_with(output.name)
        for expected in (side for side in (REFERENCE, run.info.baseline, truth) if side in sides):
            assert expected is not None
            skipped = {expected, TRUTH, OWN_TRUTH} | (set() if expected == truth else {REFERENCE})
            for actual in (side for side in sides if side not in skipped):
                pairs.append(Pair(output.name, actual, expected, run.figures(output.name, actual, expected)))
    return tuple(pairs) if len(run.info.sides) > 2 else ()
