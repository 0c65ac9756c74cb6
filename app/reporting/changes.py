"""What differs between two runs: what was fixed, what is newly broken, and what else was changed."""

import math
import os
from typing import Literal, NamedTuple

from kernelscope.reporting import qualifiers, wording
from kernelscope.reporting.planes import Plane, fault_structure, step_like_axis
from kernelscope.schema import formatting, targets
from kernelscope.schema.findings import Finding
from kernelscope.schema.report import Check, Judgement, Report
from kernelscope.schema.rules import NOISE, REFERENCE, TRUTH
from kernelscope.worker.client import Querier

State = Literal["fixed", "newly broken", "still wrong", "still right", "not comparable", "not compared"]
_SAME_RMS = 1e-4  # A reference that sums in another order moves its RMS by less than this share.


class Result(NamedTuple):
    """One candidate of one run."""

    report: Report
    candidate: str
    label: str = ""  # which run it is, for whoever chose it
    notes: str = ""

    @property
    def judgement(self) -> Judgement:
        return next(each for each in self.report.judgements if each.candidate == self.candidate)

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.report.findings(self.judgement)

    @property
    def qualifier(self) -> qualifiers.Qualifier:
        return qualifiers.of_any_verdict(self.report, self.judgement)

    @property
    def name(self) -> str:
        label = os.path.basename(self.report.run.file or "") or self.label
        return f"{self.report.run.name} · {self.candidate}" + (f" ({label})" if label else "")

    @property
    def title(self) -> str:
        verdict = self.judgement.verdict
        outcome = f"{verdict} {self.qualifier.text}".strip()
        return f"{wording.MARKS[verdict]} {outcome}: {self.name}"


class Change(NamedTuple):
    state: State
    subject: str
    text: str


def changes(before: Result, after: Result) -> list[Change]:
    """Returns the change in each output and each guard's finding, with what is newly broken first.

    Nothing is fixed or newly broken unless both runs are of one case under one rule.
    """
    old, new = before.judgement, after.judgement
    names = dict.fromkeys(check.output for each in (old, new) for check in each.checks)
    found = [_of_output(name, old.check(name), new.check(name), before, after) for name in names]
    # Only violations are compared, since an experiment's finding may be absent only because it was never run.
    violations = [
        {each.cause: each for each in result.report.run.implementations[result.candidate].violations}
        for result in (before, after)
    ]
    for cause, finding in (violations[0] | violations[1]).items() if not (old.error or new.error) else ():
        state = _state(cause in violations[0], cause in violations[1])
        found.append(Change(state, wording.finding_title(finding), finding.summary))
    found += [Change("not compared", each.candidate, each.summary) for each in (old, new) if each.error]
    if _differences(before, after):
        found = [_without_claim(each) for each in found]
    order = ("newly broken", "still wrong", "fixed", "not comparable", "not compared", "still right")
    return sorted(found, key=lambda each: order.index(each.state))


def shared_outputs(before: Result, after: Result) -> list[str]:
    """Returns the outputs that both results have, in the order of `changes`."""
    held = [{check.output for check in each.judgement.checks if check.metrics.elements} for each in (before, after)]
    return [each.subject for each in changes(before, after) if each.subject in held[0] & held[1]]


def shared_axis(before: Result, after: Result, output: str) -> int | None:
    """Returns the axis along which to plot both results: the steps, or else the longest."""
    old, new = (each.report.run.output(output) for each in (before, after))
    if len(old.shape) != len(new.shape) or not old.shape:
        return None
    return new.shape.index(max(new.shape)) if (steps := step_like_axis(new)) is None else steps


def shared_planes(before: Result, after: Result, output: str, query: Querier) -> list[Plane]:
    """Returns the plane on which to draw each result: the one that shows the fault, and the same for both."""
    outputs = [each.report.run.output(output) for each in (before, after)]
    structure: list[int] = []
    for each in (before, after) if len(outputs[0].shape) == len(outputs[1].shape) else ():
        if not structure and (check := each.judgement.check(output)):
            structure = fault_structure(query, each.report.run, each.candidate, check)
    return [Plane.usual(each, structure=structure) for each in outputs]


def caveat(before: Result, after: Result) -> str:
    """Returns a sentence on what else differs between the runs, and so may account for a change."""
    if differing := _differences(before, after):
        return f"Nothing counts as fixed or newly broken, since the runs differ in {'; '.join(differing)}."
    return f"The run after passes {after.qualifier.text}." if after.qualifier.default_fails else ""


def _differences(before: Result, after: Result) -> list[str]:
    old, new = _conditions(before.report), _conditions(after.report)
    # A file may be renamed and stay the same kernel, and a run without inputs has no shapes to compare.
    names = [name for name in old if name in new and old[name] != new[name]]
    if "sizes" in names and "input shapes" in names:
        names.remove("input shapes")
    found = [f"{name} ({old[name] or 'none'}, then {new[name] or 'none'})" for name in names]
    if not set(names) - {"rule"} and (outputs := _other_expected(before, after)):
        found.append(f"their inputs or their reference (the expected {formatting.some(outputs)} is not the same)")
    return found


def _conditions(report: Report) -> dict[str, str]:
    run, case = report.run, report.run.case
    conditions = {
        "rule": qualifiers.choice_text(report.choice)
        if report.choice not in (None, NOISE)
        else report.rule.partition(":")[0],
        "sizes": case.sizes_text(),
        "dtype": wording.dtype(run),
        "seed": str(case.seed),
        "settings": case.options_text(),
        "device": run.environment.device,
    }
    if not targets.is_tensors(case.target):
        conditions["reference"] = targets.short(case.reference or "")
    if not targets.split(case.target)[0]:
        conditions["kernel"] = run.name
    if run.input_shapes:
        conditions["input shapes"] = ", ".join(str(list(shape)) for shape in run.input_shapes.values())
    return conditions


def _other_expected(before: Result, after: Result) -> list[str]:
    """Returns the outputs whose expected values differ. A run keeps no inputs, so this is how other inputs show."""
    found = []
    for old in before.judgement.checks:
        if not (new := after.judgement.check(old.output)):
            continue
        shapes = {each.report.run.output(old.output).shape for each in (before, after)}
        # The RMS covers only the elements that are finite in both results.
        finite = not any(each.metrics.nonfinite_mismatched for each in (old, new))
        measured = finite and old.against == new.against and old.against in (REFERENCE, TRUTH)
        same_rms = math.isclose(old.metrics.rms_expected, new.metrics.rms_expected, rel_tol=_SAME_RMS)
        if len(shapes) > 1 or (measured and not same_rms):
            found.append(old.output)
    return found


def _without_claim(change: Change) -> Change:
    said = {"fixed": "It failed before, and passes now.", "newly broken": "It passed before, and fails now."}
    if change.state not in said:
        return change
    return Change("not comparable", change.subject, f"{said[change.state]} {change.text}")


def _state(was_wrong: bool, is_wrong: bool) -> State:
    if was_wrong:
        return "still wrong" if is_wrong else "fixed"
    return "newly broken" if is_wrong else "still right"


def _of_output(name: str, old: Check | None, new: Check | None, before: Result, after: Result) -> Change:
    if old and not new and before.report.run.output(name).kind == "input" and not after.judgement.error:
        return Change("fixed", name, "It is left alone now.")
    if new and not old and after.report.run.output(name).kind == "input" and not before.judgement.error:
        return Change("newly broken", name, "It was left alone before.")
    if not (old and new):
        return Change("not compared", name, f"Only the run {'before' if old else 'after'} has it.")
    if unsure := next((each for each in (new, old) if each.outcome == "unsure"), None):
        return Change(
            "not compared", name, f"The run {'after' if unsure is new else 'before'} is unsure: {unsure.remark}"
        )
    was, now = old.metrics, new.metrics
    text = f"{was.mismatched:,} elements past the limit, then {now.mismatched:,}."
    if "∞" not in (ratios := [formatting.ratio(each.worst_ratio) for each in (was, now)]):
        text += f" The worst error is {ratios[0]}× the limit, then {ratios[1]}×."
    if old.failed and new.failed and not _differences(before, after):
        first, second = (each.overview.numpy() > 1 for each in (old, new))
        if first.shape == second.shape and (first != second).any():
            unit = "elements" if first.size == now.elements else "blocks"
            text += f" Of its {first.size:,} {unit}, {(first > second).sum():,} are fixed"
            text += f" and {(second > first).sum():,} newly broken."
    return Change(_state(old.failed, new.failed), name, text)
