"""A report's figures, and a fault, as rich text. Every piece of text is escaped on its way in."""

from collections.abc import Iterable, Sequence
from html import escape

from kernelscope.reporting import wording
from kernelscope.reporting.code_export import command
from kernelscope.reporting.colours import Theme
from kernelscope.schema import formatting
from kernelscope.schema.errors import ErrorInfo
from kernelscope.schema.queries import Element
from kernelscope.schema.report import Report
from kernelscope.schema.rules import REFERENCE, TRUTH

_MEANINGS = {metric.label: metric.meaning for metric in wording.METRIC_COLUMNS}
_MEANINGS["bits right"] = _MEANINGS["reference's bits"] = "log2 of the truth's RMS over the RMS error against it"
_MEANINGS["run time"] = _MEANINGS["reference's time"] = "The median of a few warm calls, launches included"
_MEANINGS["against"] = "The result that counts as expected"
_ELEMENT_MEANINGS = {
    "error": "Actual minus expected; a ULP is one step of the dtype at the expected value",
    "relative": "|error| / (|expected| + 1e-6)",
    "rounding": "|error| over what rounding alone is expected to do to this element",
    "limit": "The largest |error| that the rule allows this element",
}


def metrics_page(report: Report, output: str, theme: Theme, notes: str) -> str:
    run = report.run
    checks = {each.candidate: check for each in report.judgements if (check := each.check(output))}
    outcomes = [
        (name, f"{wording.MARKS[check.outcome]} {check.outcome}", f"{check.basis}. {check.remark}")
        for name, check in checks.items()
    ]
    page = section(f"Verdicts on {output}", table([], outcomes, theme))
    page += section("Notes", _code(notes)) if notes else ""
    if warnings := [(each.candidate, warning) for each in report.judgements for warning in each.warnings]:
        page += section("Warnings", table([], warnings, theme))

    pairs = [
        (f"{pair.actual} against {pair.expected}", *(metric.text(pair.metrics) for metric in wording.PAIR_COLUMNS))
        for pair in report.pairs
        if pair.output == output
    ]
    rules = [
        (f"{dtype} (this run)" if dtype == run.case.dtype else dtype, str(rule))
        for dtype, rule in run.published.items()
    ]
    left = (
        section("Side by side", table(["", *(each.label for each in wording.PAIR_COLUMNS)], pairs, theme))
        if pairs
        else ""
    )
    left += section("The op's published rules", table([], rules, theme)) if rules else ""

    metrics = [("against", *(check.against for check in checks.values()))]
    metrics += [
        (each.label, *(each.text(check.metrics) for check in checks.values())) for each in wording.METRIC_COLUMNS
    ]
    if all(check.bits for check in checks.values()):
        for place, title in enumerate(("bits right", "reference's bits")):
            metrics += [(title, *(f"{check.bits[place]:.1f}" for check in checks.values() if check.bits))]
    if run.implementations[REFERENCE].time_ms is not None:
        metrics += [("run time", *(wording.milliseconds(run.implementations[name].time_ms) for name in checks))]
        metrics += [("reference's time", *[wording.milliseconds(run.implementations[REFERENCE].time_ms)] * len(checks))]
    right = section("Metrics", table(["", *checks], metrics, theme))
    page += f"<table width=100%><tr><td style='padding-right: 24px'>{right}</td><td>{left}</td></tr></table>"

    versions = wording.versions(run.environment)
    about = [
        ("device", wording.device(run.environment)),
        ("versions", versions),
    ]
    about += [] if run.scripted else [("command", command(run.case, report.choice))]
    about.insert(0, ("truth", f"none: {run.no_truth}" if run.no_truth else "the reference, run in float64"))
    return page + section("This run", table([], about, theme))


def error_page(failure: ErrorInfo, theme: Theme) -> str:
    page = ""
    if where := failure.location:
        page += section(f"{where.file}, line {where.line}", _code(where.code))
    if failure.details:
        page += section(
            "What it printed last" if failure.kind in ("crash", "timeout", "connection") else "Traceback",
            _code(failure.details),
        )
    after = "A new engine has taken over. " if failure.fatal and failure.kind != "connection" else ""
    return f"{page}<p style='color: {theme.dim}'>{after}Earlier runs are still in the list of runs.</p>"


def element_page(title: str, element: Element, theme: Theme, pair: tuple[str, str], origin: str = "") -> str:
    """The two results that are being compared come first, with their bits."""
    values = {reading.implementation: reading for reading in element.values}
    rows = ""
    for implementation in dict.fromkeys([*pair, *values]):
        reading = values[implementation]
        if implementation == TRUTH:  # its 64 bits would only crowd out the others
            rows += (
                f"<tr><td>{implementation}</td><td colspan=2 style='white-space: pre'><b>{reading.value}</b></td></tr>"
            )
            continue
        value = f"<td style='white-space: pre'><b>{reading.value}</b></td>"
        rows += f"<tr><td>{escape(implementation)}</td>{value}<td align=right>{reading.hex}</td></tr>"
        if implementation in pair or (implementation == REFERENCE and TRUTH in pair):
            rows += f"<tr><td colspan=3 style='color: {theme.dim}; font-size: small'>{reading.bits}</td></tr>"
    within = element.ratio <= 1
    for name, text in (
        ("error", f"{formatting.number(element.error)} ({formatting.number(element.ulps)} ULPs)"),
        ("relative", formatting.number(element.relative)),
        *([] if element.noise is None else [("rounding", f"{formatting.number(element.noise)}× the expected")]),
        ("limit", formatting.number(element.allowed)),
    ):
        rows += f"<tr><td><span title='{_ELEMENT_MEANINGS[name]}'>{name}</span></td><td colspan=2>{text}</td></tr>"
    outcome = f"{'✓ within' if within else '✗ past'} the limit ({escape(formatting.ratio(element.ratio))}×)"
    if not element.allowed:
        outcome = "✓ equal" if within else "✗ differs"
    outcome = "✗ never written" if element.unwritten else outcome
    colour = theme.verdicts["pass" if within and not element.unwritten else "fail"]
    origin = origin and f"<br>{escape(origin)} <a href='source:'>Source</a>"
    head = f"<b>{escape(title)}</b><br><span style='color: {colour}'>{outcome}</span>{origin}"
    return f"{head}<table width=100%>{rows}</table>"


def section(title: str, body: str) -> str:
    return f"<p style='margin-top: 8px; margin-bottom: 2px'><b>{escape(title)}</b></p>{body}"


def _code(text: str) -> str:
    return f"<pre style='white-space: pre-wrap'>{escape(text)}</pre>"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], theme: Theme) -> str:
    def cell(text: str, dim: bool) -> str:
        meaning = f' title="{escape(_MEANINGS[text])}"' if text in _MEANINGS else ""
        style = f"color: {theme.dim}; white-space: pre" if dim else ""
        return f"<td style='padding-right: 14px'><span style='{style}'{meaning}>{escape(text)}</span></td>"

    lines = ["".join(cell(text, True) for text in headings)] if headings else []
    lines += ["".join(cell(text, place == 0) for place, text in enumerate(row)) for row in rows]
    return f"<table cellspacing=2>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"
