"""A report as CSV, and as Markdown for a pull request."""

import csv
import io
import re
import unicodedata

from msgspec.structs import astuple

from kernelscope.reporting import changes, models, qualifiers, source_diff, wording
from kernelscope.reporting.changes import Result
from kernelscope.reporting.code_export import command
from kernelscope.schema import formatting
from kernelscope.schema.findings import Localisation
from kernelscope.schema.models import ModelInfo, module_title
from kernelscope.schema.report import Metrics, Report

_MOST_ROWS, _MOST_DIFF = 20, 120


def as_csv(report: Report) -> str:
    """Returns a row for each output of each candidate, with the metrics in full."""
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    fields = Metrics.__struct_fields__
    writer.writerow(["kernel", "candidate", "output", "dtype", "verdict", "against", *fields, "rule", "qualifier"])
    for judgement in report.judgements:
        first = report.run.name, judgement.candidate
        last = report.rule, qualifiers.of_judgement(report, judgement).text
        if not judgement.checks:
            writer.writerow(map(_cell, (*first, "", "", judgement.verdict, "", *[""] * len(fields), *last)))
        for check in judgement.checks:
            about = check.output, report.run.output(check.output).dtype, check.outcome, check.against
            writer.writerow(map(_cell, (*first, *about, *astuple(check.metrics), *last)))
    return text.getvalue()


def as_markdown(report: Report, notes: str = "", before: Result | None = None, candidate: str | None = None) -> str:
    run, lines = report.run, []
    for judgement in report.judgements:
        about = wording.heading(run, judgement.candidate)
        qualifier = qualifiers.of_judgement(report, judgement)
        mark = "⚠" if qualifier.default_fails else wording.MARKS[judgement.verdict]
        outcome = f"{mark} {judgement.verdict.upper()} {_text(qualifier.text)}".strip()
        lines += [f"### {outcome}: {_text(about)}", ""]
        lines += [_text(judgement.summary), ""]
        lines += [f"- {_text(each)}" for each in models.details(run.model)] if run.model else []
        for each in report.findings(judgement):
            where = f" ({_text(each.where)})" if each.where else ""
            lines.append(f"- **{wording.finding_title(each)}**: {_text(each.summary)}{where}")
        if logic := run.implementations[judgement.candidate].logic:
            lines.append(f"- Logic: {_text(formatting.logic(logic))}.")
        lines += [f"- ⚠ {_text(each)}" for each in judgement.warnings]
        lines += _suspects(report.localisation(judgement))
        lines += _modules(run.model) if run.model else []
        if checks := sorted(judgement.checks, key=lambda check: not check.failed)[:_MOST_ROWS]:
            shown = [
                each
                for each in wording.METRIC_COLUMNS
                if each.label in ("mismatched", "error / limit", "abs_max", "rel_max")
            ]
            rows = [["output", "verdict", *(each.label for each in shown)], ["---"] * (2 + len(shown))]
            rows += [[_text(one.output), one.outcome, *(each.text(one.metrics) for each in shown)] for one in checks]
            lines += ["", *(f"| {' | '.join(row)} |" for row in rows), ""]
    if before:
        lines += _comparison(before, Result(report, candidate or report.worst_judgement().candidate))
    lines += [*(f"> {_text(line)}" for line in notes.splitlines()), ""]
    lines += [_text(f"It had to meet {report.rule}. {wording.versions(run.environment)}."), ""]
    lines += [] if run.scripted else _fenced("sh", command(run.case, report.choice))
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip() + "\n"


def _comparison(before: Result, after: Result) -> list[str]:
    listed, diff = changes.changes(before, after), source_diff.between(before, after, _MOST_DIFF)
    lines = [f"**Against the run before** ({_text(before.title)}):", "", _text(changes.caveat(before, after)), ""]
    lines += [f"- {each.state}: {_text(each.subject)}. {_text(each.text)}" for each in listed[:_MOST_ROWS]]
    if len(listed) > _MOST_ROWS:
        lines.append(f"- And {len(listed) - _MOST_ROWS:,} more.")
    lines += ["", *(f"> {_text(line)}" for line in before.notes.splitlines()), ""]
    return [*lines, *_fenced("diff", "\n".join(diff.lines)), _text(diff.note), ""]


def _modules(model: ModelInfo) -> list[str]:
    listed = models.worth_listing(model)
    rows = [f"| {_text(module_title(each.name))} | {each.verdict} | {_text(models.about(each))} |" for each in listed]
    rest = f"{len(rows) - _MOST_ROWS:,} more modules differ from the reference's." if len(rows) > _MOST_ROWS else ""
    return (
        ["", "| module | verdict | what it is |", "| --- | --- | --- |", *rows[:_MOST_ROWS], "", rest] if rows else []
    )


def _suspects(found: Localisation) -> list[str]:
    lines = ["", "**Suspect lines**", ""] if found.suspects else []
    for number, each in enumerate(found.suspects, 1):
        where = _text(f"{wording.line_name(each.location)}: {each.location.code}")
        lines += [f"{number}. {where}  ", f"   {_text(wording.quoted(each.reason))}"]
    if found.suspects:
        lines += ["", _text(f"{found.note} {wording.no_fix(found)}"), ""]
    if found.fix:
        lines += [f"**A fix.** {_text(wording.proof(found.fix))}", "", *_fenced("diff", found.fix.diff.rstrip("\n"))]
    return lines


def _fenced(language: str, code: str) -> list[str]:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", code)), default=0))
    return [f"{fence}{language}", code, fence, ""] if code else []


def _text(text: str) -> str:
    """Escapes text so that Markdown shows it literally, on one line, and an @ mentions nobody."""
    escaped = re.sub(r"[\\`*\[\]<>|~&#$]|(?<!\w)_|_(?!\w)|^[-+=]", r"\\\g<0>", " ".join(text.split()))
    return escaped.replace("@", "@\N{ZERO WIDTH SPACE}")


def _cell(value: object) -> object:
    """Keeps a spreadsheet from taking text for a formula, or an index for a number or a date."""
    if isinstance(value, tuple):
        return str(list(value))
    is_formula = isinstance(value, str) and unicodedata.normalize("NFKC", value).lstrip().startswith(tuple("=+-@"))
    return f"'{value}" if is_formula else value
