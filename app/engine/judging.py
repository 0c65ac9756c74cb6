"""Judges a run under its op's rule or the user's tolerance. No kernel runs again."""

from msgspec.structs import replace

from kernelscope.engine.compare import compare
from kernelscope.engine.limits import Criterion, criteria
from kernelscope.engine.looks import first_over
from kernelscope.engine.run import Run
from kernelscope.model import wording
from kernelscope.model.arrays import Array
from kernelscope.model.report import Check, Judgement, Pair, Report
from kernelscope.model.rules import REFERENCE, TRUTH, Tolerance
from kernelscope.model.views import Subject


def judge(run: Run, tolerance: Tolerance | None = None) -> Report:
    judgements = tuple(_judgement(run, tolerance, candidate) for candidate in run.info.candidates)
    return Report(run.info, tolerance, judgements, _pairs(run))


def _judgement(run: Run, tolerance: Tolerance | None, candidate: str) -> Judgement:
    side = run.info.sides[candidate]
    if side.fault:
        return Judgement(candidate, "error", side.fault.message, fault=side.fault)
    checks = tuple(_strictest_check(run, tolerance, candidate, output) for output in side.outputs)
    failed = sorted((check for check in checks if check.figures.mismatched), key=lambda c: -c.figures.worst_ratio)
    if not (failed or side.findings):
        if not any(check.figures.elements for check in checks):
            summary = "Every output is empty, so nothing was compared."
            return Judgement(candidate, "unsure", summary, checks, warnings=side.warnings)
        return Judgement(candidate, "pass", wording.match_sentence(checks), checks, warnings=side.warnings)
    stages = [check for check in checks if run.info.output(check.output).kind == "stage"]
    first = next((check for check in stages if check.figures.mismatched), None)
    if side.findings:
        summary = side.findings[0].summary
    else:
        lead = first or failed[0]
        summary = wording.stage_sentence(stages, first) + wording.mismatch_sentence(run.info.output(lead.output), lead)
        if others := [check.output for check in failed if check is not lead]:
            summary += f" Also wrong: {wording.some(others)}."
    warnings = side.warnings + side.doubts
    return Judgement(candidate, "fail", summary, checks, side.findings, None, warnings, first.output if first else None)


def _strictest_check(run: Run, tolerance: Tolerance | None, candidate: str, output: str) -> Check:
    found = criteria(run, tolerance or run.info.rule, tolerance is not None, candidate, output)
    check = max((_check(run, each, candidate, output) for each in found), key=lambda c: c.figures.worst_ratio)
    axis = run.info.output(output).step_axis
    if axis is None or not check.figures.mismatched:
        return check
    subject = Subject(run.info.id, output, candidate, check.against, check.limit)
    return replace(check, first_step=first_over(run, subject, axis))


def _check(run: Run, criterion: Criterion, candidate: str, output: str) -> Check:
    expected, actual = run.tensors[criterion.against, output], run.tensors[candidate, output]
    figures, overview = compare(expected, actual, criterion.limit)
    return Check(
        output, criterion.against, criterion.limit, criterion.basis, figures, Array.of(overview.astype("float32"))
    )


def _pairs(run: Run) -> tuple[Pair, ...]:
    """Each result against the reference, the baseline and the truth; nothing where that says no more than a check."""
    if len(run.info.sides) == 2:
        return ()
    pairs = []
    for output in run.info.outputs:
        sides = run.info.sides_with(output.name)
        for expected in (side for side in (REFERENCE, run.info.baseline, TRUTH) if side in sides):
            assert expected is not None
            skipped = {expected, TRUTH} if expected == TRUTH else {expected, TRUTH, REFERENCE}
            for actual in (side for side in sides if side not in skipped):
                pairs.append(Pair(output.name, actual, expected, run.figures(output.name, actual, expected)))
    return tuple(pairs)
