"""Judges a run under a rule or the user's tolerance. No kernel runs again."""

from functools import partial

from msgspec.structs import replace

from kernelscope.engine.compare import compare
from kernelscope.engine.float64.truth import OUT_OF_MEMORY
from kernelscope.engine.run import Run
from kernelscope.engine.verdict import assertions, leniency, models, summaries, thresholds
from kernelscope.engine.verdict.criterion import Criterion
from kernelscope.engine.verdict.growth import first_wrong_step, growth
from kernelscope.engine.verdict.noise_rule import bits
from kernelscope.engine.verdict.selection import criteria
from kernelscope.schema.arrays import Array
from kernelscope.schema.choices import fitted, for_output
from kernelscope.schema.formatting import some
from kernelscope.schema.report import Check, Implementation, Judgement, Pair, Report
from kernelscope.schema.rules import NOISE, OWN_TRUTH, REFERENCE, TRUTH, Choice, in_float64, truth_for


def judge(run: Run, choice: Choice = None) -> Report:
    choice = fitted(choice, run.info.tunable_outputs)
    judgements = tuple(judge_candidate(run, choice, candidate) for candidate in run.info.candidates)
    if run.info.assertion and not choice:
        judgements = tuple(assertions.explained(run.info, run.info.assertion, each) for each in judgements)
    if run.info.model:
        judgements = tuple(models.of_model(run.info.model, choice, each) for each in judgements)
    return Report(run.info, choice, judgements, _pairs(run))


def under_rule_alone(run: Run, choice: Choice) -> Report:
    """Gives the verdicts that `judge` does, but spares the second pass that sets a chosen rule against the default."""
    choice = fitted(choice, run.info.tunable_outputs)
    if not choice:
        return judge(run)
    judgements = (_judgement(run, choice, run.info.implementations[each]) for each in run.info.candidates)
    return Report(run.info, choice, tuple(judgements), ())


def judge_candidate(run: Run, choice: Choice, candidate: str) -> Judgement:
    """Judges one candidate. The op's own rule is applied once for a run, however often it is asked for."""
    work = partial(_judgement, run, choice, run.info.implementations[candidate])
    if choice and not run.info.model:  # A model's verdict is by the default rule anyway.
        return leniency.warned(work(), choice, partial(judge_candidate, run, None, candidate))
    return work() if choice else run.remember(("judgement", candidate), work)


def strictest_check(run: Run, choice: Choice, candidate: str, output: str) -> Check:
    checks = (_check(run, each, candidate, output) for each in criteria(run, choice, candidate, output))
    # The float64 run is shown only where the real result hides the fault.
    return max(checks, key=lambda check: (check.failed, not check.actual, check.metrics.worst_ratio))


def _judgement(run: Run, choice: Choice, candidate: Implementation) -> Judgement:
    name = candidate.name
    if candidate.error:
        return Judgement(name, "error", candidate.error.message, error=candidate.error)
    checks = tuple(_detailed(run, name, strictest_check(run, choice, name, each)) for each in candidate.outputs)
    judgement = Judgement(name, "pass", "", checks, warnings=candidate.warnings + _warnings(run, choice, name, checks))
    if candidate.violations or any(check.failed for check in checks):
        return _failure(run, candidate, judgement)
    if doubt := next((check.remark for check in checks if check.outcome == "unsure"), None) or _unchecked_reason(
        candidate, checks
    ):
        return replace(judgement, verdict="unsure", summary=doubt)
    return replace(judgement, summary=summaries.of_pass(run.info, candidate, checks))


def _failure(run: Run, candidate: Implementation, judgement: Judgement) -> Judgement:
    stages = [check for check in judgement.checks if run.info.output(check.output).kind == "stage"]
    first = next((check for check in stages if check.failed), None)
    warnings = judgement.warnings + candidate.warnings_if_failing
    judgement = replace(judgement, verdict="fail", warnings=warnings, first_stage=first.output if first else None)
    lead = judgement.worst_check()
    if candidate.violations or lead is None:
        return replace(judgement, summary=summaries.of_violation(candidate, judgement))
    summary = summaries.logic_sentence(run.info, candidate, lead) + summaries.stage_sentence(stages, first)
    summary += lead.remark or summaries.mismatch_sentence(run.info.output(lead.output), lead)
    if others := [check.output for check in judgement.checks if check.failed and check is not lead]:
        summary += f" Also wrong: {some(others)}."
    return replace(judgement, summary=summary)


def _unchecked_reason(candidate: Implementation, checks: tuple[Check, ...]) -> str | None:
    """Returns why a run with no mismatch is still no pass, or None if it is one."""
    if not any(check.metrics.elements for check in checks):
        return "Every output is empty, so nothing was compared."
    if all(check.metrics.expected_nan == check.metrics.elements for check in checks):
        return "Every element is NaN in both results, so nothing was compared."
    return next(iter(candidate.unchecked), None)


def _warnings(run: Run, choice: Choice, candidate: str, checks: tuple[Check, ...]) -> tuple[str, ...]:
    warnings = []
    by_noise = {each.output: for_output(choice, each.output) in (None, NOISE) and not run.info.rule for each in checks}
    if run.info.no_truth and any(each.limit.rtol for each in checks if by_noise[each.output]):
        warnings.append(f"Judged by a tolerance for the dtype, since there is no truth: {run.info.no_truth}.")
    if not run.info.no_truth and (logic := run.info.implementations[candidate].logic) and logic.reason == OUT_OF_MEMORY:
        warnings.append(f"A fault that rounding hides would go unseen, since {OUT_OF_MEMORY}.")
    loose = [each.output for each in checks if not by_noise[each.output] and _zeros_pass(each)]
    warnings += [f"All zeros would pass for {output} under this limit." for output in loose]
    for check in (each for each in checks if each.failed and not run.info.case.any_order):
        if run.info.output(check.output).indices and _is_only_reordered(run, candidate, check):
            warnings.append(
                f"The rows of {check.output} hold the right indices in another order, which --any-order allows."
            )
    return tuple(warnings)


def _is_only_reordered(run: Run, candidate: str, check: Check) -> bool:
    """Ties at the end of a row change its indices too, so most of the wrong rows will do."""
    expected, actual = (run.values(each, check.output) for each in (check.against, candidate))
    if expected.dim() < 2 or actual.is_floating_point() or check.output in run.info.kept:
        return False
    wrong, right = (expected != actual).any(-1), (expected.sort().values == actual.sort().values).all(-1)
    return bool((wrong & right).sum() > thresholds.REORDERED_SHARE * wrong.sum())


def _zeros_pass(check: Check) -> bool:
    largest, limit = check.metrics.max_expected, check.limit
    return largest > 0 and largest * (1 if limit.of_actual else 1 - limit.rtol) <= limit.atol


def _check(run: Run, criterion: Criterion, candidate: str, output: str) -> Check:
    judged = criterion.actual or candidate
    expected, actual = run.values(criterion.against, output), run.values(judged, output)
    metrics, overview = compare(expected, actual, criterion.limit, run.noise(output, judged))
    metrics = replace(metrics, of_indices=run.info.output(output).indices)
    picture = Array.of(overview.astype("float32"))
    check = Check(
        output, criterion.against, criterion.limit, criterion.basis, metrics, picture, *criterion.decide(metrics)
    )
    return replace(check, actual=criterion.actual, of_gradient=run.info.output(output).kind == "gradient")


def _detailed(run: Run, candidate: str, check: Check) -> Check:
    distribution = run.info.implementations[candidate].distribution
    if check.output in run.info.noise and not (distribution and check.output in distribution.outputs):
        check = replace(check, bits=(bits(run, candidate, check.output), bits(run, REFERENCE, check.output)))
    axis = run.info.output(check.output).step_axis
    if axis is None or not check.metrics.elements:
        return check
    error_map = check.error_map(run.info.id, candidate)
    first = first_wrong_step(run, error_map, axis) if check.failed else None
    return replace(check, first_step=first, growth=growth(run, error_map, axis, first))


def _pairs(run: Run) -> tuple[Pair, ...]:
    """Compares each result with the reference, the baseline and the truth."""
    if len(run.info.implementations) <= 2:
        return ()
    pairs, derived = [], set(map(in_float64, run.info.candidates))
    derived |= set(map(truth_for, (*derived, *run.info.candidates)))
    truth = OWN_TRUTH if OWN_TRUTH in run.info.implementations else TRUTH
    for output in run.info.outputs:
        names = [name for name in run.info.implementations_with(output.name) if name not in derived]
        for expected in (name for name in (REFERENCE, run.info.baseline, truth) if name in names):
            assert expected is not None
            skipped = {expected, TRUTH, OWN_TRUTH} | (set() if expected == truth else {REFERENCE})
            for actual in (name for name in names if name not in skipped):
                metrics = replace(run.metrics(output.name, actual, expected), of_indices=output.indices)
                pairs.append(Pair(output.name, actual, expected, metrics))
    return tuple(pairs)
