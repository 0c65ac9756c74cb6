"""A report as terminal text."""

from collections.abc import Iterator

import numpy as np
from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from kernelscope.reporting import changes, models, qualifiers, source_diff, wording
from kernelscope.reporting.changes import Result
from kernelscope.reporting.qualifiers import Qualifier
from kernelscope.reporting.records import title
from kernelscope.schema import command_lines, formatting
from kernelscope.schema.arrays import shrink
from kernelscope.schema.errors import ErrorInfo
from kernelscope.schema.findings import Localisation
from kernelscope.schema.records import CheckRecord
from kernelscope.schema.report import Check, Judgement, OutputInfo, Report, Verdict
from kernelscope.schema.rules import REFERENCE, Choice

COLOURS: dict[str, str] = {"pass": "green", "fail": "red", "error": "yellow", "unsure": "yellow"}
_MAP_ROWS, _MAP_COLUMNS = 10, 64
_MOST_SUSPECTS, _MOST_DIFF_LINES = 3, 120


def render(report: Report) -> Iterator[RenderableType]:
    run, case = report.run, report.run.case
    for judgement in report.judgements:
        heading = wording.heading(run, judgement.candidate)
        yield headline(judgement.verdict, heading, qualifiers.of_judgement(report, judgement))
        yield from map(_indent, _judgement(report, judgement))
    if report.run.baseline:
        yield _indent(_pairs(report))
    if case.sizes or case.options_text():
        settings = ", ".join(filter(None, (case.sizes_text(), f"seed {case.seed}", case.options_text())))
        yield _indent(Text(f"preset {case.preset}: {settings}", "dim"))


def comparison(before: Result, after: Result) -> Iterator[Text]:
    yield Text(f"Before, {before.title}", "bold")
    if caveat := changes.caveat(before, after):
        yield Text(f"  {caveat}", "yellow")
    yield from (Text(f"  {each.state}: {each.subject}. {each.text}") for each in changes.changes(before, after))
    diff = source_diff.between(before, after, _MOST_DIFF_LINES)
    yield from _diff(diff.lines)
    if diff.note:
        yield Text(f"  {diff.note}", "dim")


def render_error(target: str, error: ErrorInfo) -> Iterator[RenderableType]:
    yield headline("error", target)
    yield from map(_indent, _error(error))


def line(record: CheckRecord, choice: Choice, note: str) -> Text:
    """Returns one result of a suite, on one line."""
    used = [each.worst_ratio for each in record.outputs if each.worst_ratio is not None]
    time_ms, reference_ms = record.time_ms, record.reference_time_ms
    metrics = [f"error / limit {formatting.ratio(max(used))}"] if used else []
    metrics += [wording.speed_up(time_ms, reference_ms)] if time_ms and reference_ms else []
    text = record.summary if record.verdict != "pass" else ", ".join(metrics)
    heading = headline(record.verdict, f"{record.target} · {title(record)}", qualifiers.of_record(record, choice))
    return heading + Text(f"  {text} ({note})" if note else f"  {text}", "dim")


def headline(verdict: Verdict, heading: str, qualifier: Qualifier | None = None) -> Text:
    text, default_fails = qualifier or Qualifier()
    outcome = f"{wording.MARKS[verdict]} {verdict.upper()} {text}".strip()
    return Text.assemble((outcome, f"bold {'yellow' if default_fails else COLOURS[verdict]}"), f"  {heading}")


def _indent(item: RenderableType) -> RenderableType:
    return Text("  ") + item if isinstance(item, Text) else Padding(item, (0, 0, 0, 2), expand=False)


def _error(error: ErrorInfo) -> Iterator[Text]:
    yield from map(Text, str(error).splitlines())
    yield from (Text(line, "dim") for line in error.details.splitlines())


def _judgement(report: Report, judgement: Judgement) -> Iterator[RenderableType]:
    if judgement.error:
        yield from _error(judgement.error)
        return
    yield Text(judgement.summary)
    if model := report.run.model:
        yield from map(Text, models.details(model))
        if not model.first:
            yield from (Text(f"Warning: {warning}", "yellow") for warning in judgement.warnings)
            return
        yield Text(
            f"The rest is about that call, which --call {command_lines.quote(str(model.shown))} checks alone.", "dim"
        )
    yield from (
        Text(f"{each.output}: {each.growth.summary}") for each in judgement.checks if each.growth and each.failed
    )
    yield from _suspects(report.localisation(judgement))
    yield from _findings(report, judgement)
    yield from (Text(f"Warning: {warning}", "yellow") for warning in judgement.warnings)
    implementations = report.run.implementations
    if logic := implementations[judgement.candidate].logic:
        yield Text(f"logic: {formatting.logic(logic)}", "dim")
    if (time_ms := implementations[judgement.candidate].time_ms) is not None:
        yield Text(
            f"time: {wording.milliseconds(time_ms)}; "
            f"reference {wording.milliseconds(implementations[REFERENCE].time_ms)}"
        )
    for check in judgement.checks:
        shown = (each for each in wording.PAIR_COLUMNS if each.applies(check.metrics))
        metrics = ", ".join(f"{metric.label} {metric.text(check.metrics)}" for metric in shown)
        parts = check.basis, metrics, formatting.bits(check) if check.bits else ""
        yield Text(f"{check.output}: {'; '.join(filter(None, parts))}", "dim")
    if (worst := judgement.worst_check()) and worst.failed:
        yield _metrics(worst)
        yield from _map(report.run.output(worst.output), worst)


def _suspects(found: Localisation) -> Iterator[Text]:
    for number, suspect in enumerate(found.suspects[:_MOST_SUSPECTS], 1):
        yield Text.assemble((f"Suspect {number}:", "bold"), f" {suspect.location}")
        yield Text(f"  {suspect.reason}")
    if found.note:
        yield Text(found.note, "dim")
    if found.fix:
        yield Text.assemble(("Fix, not applied:", "bold"), f" {wording.proof(found.fix)}")
        yield from _diff(found.fix.diff.splitlines())
    elif text := wording.no_fix(found):
        yield Text(text + (" --explain SECONDS searches for longer." if found.more_to_try else ""), "dim")


def _diff(lines: list[str]) -> Iterator[Text]:
    return (Text(f"  {each}", {"+": "green", "-": "red"}.get(each[:1], "dim")) for each in lines)


def _findings(report: Report, judgement: Judgement) -> Iterator[Text]:
    findings, diagnosis = report.findings(judgement), report.diagnoses.get(judgement.candidate)
    for finding in findings:
        said = finding.summary == judgement.summary
        yield Text.assemble(
            (f"Cause: {wording.finding_title(finding)}.", "bold"), "" if said else f" {finding.summary}"
        )
        if finding is findings[0]:
            lines = (finding.where and f"Where: {finding.output}, {finding.where}.", finding.hint)
            yield from (Text(f"  {line}") for line in lines if line)
            if finding.location and not (said or report.localisation(judgement).suspects):
                yield Text(f"  At {finding.location}")
    if diagnosis and findings and (diagnosis.experiments or diagnosis.unfinished):
        tried = "; ".join(f"{each.name}: {each.outcome.rstrip('.')}" for each in diagnosis.experiments)
        yield Text(" ".join(filter(None, (tried and f"Tried: {tried}.", diagnosis.unfinished))), "dim")


def _metrics(check: Check) -> Table:
    table = Table.grid(padding=(0, 2))
    shown = (each for each in wording.METRIC_COLUMNS if each.applies(check.metrics))
    cells = [(Text(metric.label, "dim"), Text(metric.text(check.metrics))) for metric in shown]
    half = len(cells) // 2
    for left, right in zip(cells[:half], cells[half:], strict=True):
        table.add_row(*left, *right)
    return table


def _map(output: OutputInfo, check: Check) -> Iterator[Text]:
    if not output.axes:
        return
    down = f"{' × '.join(output.axes[:-1])} down, " if output.axes[:-1] else ""
    yield Text(f"{output.name}: {down}{output.axes[-1]} across; # past the limit, ! unmatched NaN or infinity", "dim")
    cells = shrink(check.overview.numpy(), _MAP_ROWS, _MAP_COLUMNS)
    for row in np.select([np.isinf(cells), cells > 1], ["!", "#"], "·"):
        line = Text("".join(row), "dim")
        line.highlight_regex("[#!]+", "not dim bold red")
        yield line


def _pairs(report: Report) -> Table:
    table = Table("output", "result", "against", *(metric.label for metric in wording.PAIR_COLUMNS), box=None)
    for pair in report.pairs:
        if pair.output == report.run.outputs[0].name:
            cells = pair.output, pair.actual, pair.expected, *(each.text(pair.metrics) for each in wording.PAIR_COLUMNS)
            table.add_row(*map(Text, cells))
    return table
