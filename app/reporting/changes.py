"""What differs between two runs: what was fixed, what is newly broken, and what else was changed."""

import difflib
import os
from typing import Literal, NamedTuple

from kernelscope.reporting import wording
from kernelscope.schema import formatting
from kernelscope.schema.findings import Finding
from kernelscope.schema.report import Check, Judgement, Report, RunInfo
from kernelscope.schema.rules import Choice

State = Literal["fixed", "newly broken", "still wrong", "still right", "not compared"]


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
    def title(self) -> str:
        verdict = self.judgement.verdict
        label = os.path.basename(self.report.run.file or "") or self.label
        title = f"{wording.MARKS[verdict]} {verdict}: {self.report.run.name} · {self.candidate}"
        return f"{title} ({label})" if label else title


class Change(NamedTuple):
    state: State
    subject: str
    text: str


def changes(before: Result, after: Result) -> list[Change]:
    """Returns the change in each output and each guard's finding, with what is newly broken first."""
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
    order = ("newly broken", "still wrong", "fixed", "not compared", "still right")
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
    return new.shape.index(max(new.shape)) if new.step_axis is None else new.step_axis


def caveat(before: Result, after: Result) -> str:
    """Returns a sentence on what else differs between the runs, and so may account for a change."""
    old, new = (_conditions(each.report.run, each.report.choice) for each in (before, after))
    differing = [
        f"{name} ({old[name] or 'none'}, then {new[name] or 'none'})" for name in old if old[name] != new[name]
    ]
    return f"The two also differ in {'; '.join(differing)}." if differing else ""


def source_changes(before: Result, after: Result) -> str:
    """Returns a unified diff of the sources. Files are paired by name, unless each run has only one."""
    old, new = (
        {os.path.basename(file): text for file, text in each.report.run.sources.items()} for each in (before, after)
    )
    pairs = [(*old, *new)] if len(old) == len(new) == 1 else [(name, name) for name in old if name in new]
    diffs = (difflib.unified_diff(old[a].splitlines(), new[b].splitlines(), a, b, n=2, lineterm="") for a, b in pairs)
    return "\n".join(line for diff in diffs for line in diff)


def _conditions(run: RunInfo, choice: Choice) -> dict[str, str]:
    case = run.case
    return {
        "sizes": case.sizes_text(),
        "dtype": wording.dtype(run),
        "seed": str(case.seed),
        "settings": case.options_text(),
        "device": run.environment.device,
        "rule": str(choice or "the default"),
    }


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
    if new.outcome == "unsure":
        return Change("not compared", name, new.remark)
    was, now = old.metrics, new.metrics
    text = f"{was.mismatched:,} elements past the limit, then {now.mismatched:,}; "
    text += f"the worst at {formatting.ratio(was.worst_ratio)}× of it, then {formatting.ratio(now.worst_ratio)}×."
    same_rule = before.report.choice == after.report.choice
    if (
        same_rule
        and old.failed
        and new.failed
        and before.report.run.output(name).shape == after.report.run.output(name).shape
    ):
        first, second = (each.overview.numpy() > 1 for each in (old, new))
        if first.shape == second.shape and (first != second).any():
            unit = "elements" if first.size == now.elements else "blocks"
            text += f" Of its {first.size:,} {unit}, {(first > second).sum():,} are fixed"
            text += f" and {(second > first).sum():,} newly broken."
    return Change(_state(old.failed, new.failed), name, text)
