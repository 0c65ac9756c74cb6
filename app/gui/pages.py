"""A report's figures, and a fault, as rich text. Every piece of text is escaped on its way in."""

from collections.abc import Iterable, Sequence
from html import escape

from kernelscope.model import wording
from kernelscope.model.colours import Theme
from kernelscope.model.exporting import command
from kernelscope.model.faults import Fault
from kernelscope.model.report import Report
from kernelscope.model.rules import REFERENCE, TRUTH
from kernelscope.model.views import Element

_MEANINGS = {figure.label: figure.meaning for figure in wording.FIGURES}
_MEANINGS["bits right"] = _MEANINGS["reference's bits"] = "log2 of the truth's RMS over the RMS error against it"
_MEANINGS["run time"] = _MEANINGS["reference's time"] = "The median of a few warm calls, launches included"
_MEANINGS["against"] = "The result that counts as expected"
_ELEMENT_MEANINGS = {
    "error": "Actual minus expected; a ULP is one step of the dtype at the expected value",
    "relative": "|error| / (|expected| + 1e-6)",
    "rounding": "|error| over what rounding alone is expected to do to this element",
    "limit": "The largest |error| that the rule allows this element",
}


def figures_page(report: Report, output: str, theme: Theme, notes: str) -> str:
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
        (f"{pair.actual} against {pair.expected}", *(figure.text(pair.figures) for figure in wording.PAIR_FIGURES))
        for pair in report.pairs
        if pair.output == output
    ]
    rules = [
        (f"{dtype} (this run)" if dtype == run.case.dtype else dtype, str(rule))
        for dtype, rule in run.published.items()
    ]
    left = (
        section("Side by side", table(["", *(each.label for each in wording.PAIR_FIGURES)], pairs, theme))
        if pairs
        else ""
    )
    left += section("The op's published rules", table([], rules, theme)) if rules else ""

    figures = [("against", *(check.against for check in checks.values()))]
    figures += [(each.label, *(each.text(check.figures) for check in checks.values())) for each in wording.FIGURES]
    if all(check.bits for check in checks.values()):
        for place, title in enumerate(("bits right", "reference's bits")):
            figures += [(title, *(f"{check.bits[place]:.1f}" for check in checks.values() if check.bits))]
    if run.sides[REFERENCE].time_ms is not None:
        figures += [("run time", *(wording.milliseconds(run.sides[name].time_ms) for name in checks))]
        figures += [("reference's time", *[wording.milliseconds(run.sides[REFERENCE].time_ms)] * len(checks))]
    right = section("Figures", table(["", *checks], figures, theme))
    page += f"<table width=100%><tr><td style='padding-right: 24px'>{right}</td><td>{left}</td></tr></table>"

    versions = wording.versions(run.environment)
    about = [
        ("device", wording.device(run.environment)),
        ("versions", versions),
    ]
    about += [] if run.scripted else [("command", command(run.case, report.choice))]
    about.insert(0, ("truth", f"none: {run.no_truth}" if run.no_truth else "the reference, run in float64"))
    return page + section("This run", table([], about, theme))


def fault_page(fault: Fault, theme: Theme) -> str:
    page = ""
    if where := fault.location:
        page += section(f"{where.file}, line {where.line}", _code(where.code))
    if fault.details:
        page += section(
            "What it printed last" if fault.kind in ("crash", "timeout", "connection") else "Traceback",
            _code(fault.details),
        )
    after = "A new engine has taken over. " if fault.fatal and fault.kind != "connection" else ""
    return f"{page}<p style='color: {theme.dim}'>{after}Earlier runs are still in the list of runs.</p>"


def element_page(title: str, element: Element, theme: Theme, pair: tuple[str, str], origin: str = "") -> str:
    """The two results that are being compared come first, with their bits."""
    readings = {reading.side: reading for reading in element.readings}
    rows = ""
    for side in dict.fromkeys([*pair, *readings]):
        reading = readings[side]
        if side == TRUTH:  # its 64 bits would only crowd out the others
            rows += f"<tr><td>{side}</td><td colspan=2 style='white-space: pre'><b>{reading.value}</b></td></tr>"
            continue
        value = f"<td style='white-space: pre'><b>{reading.value}</b></td>"
        rows += f"<tr><td>{escape(side)}</td>{value}<td align=right>{reading.hex}</td></tr>"
        if side in pair or (side == REFERENCE and TRUTH in pair):
            rows += f"<tr><td colspan=3 style='color: {theme.dim}; font-size: small'>{reading.bits}</td></tr>"
    within = element.ratio <= 1
    for name, text in (
        ("error", f"{wording.number(element.error)} ({wording.number(element.ulps)} ULPs)"),
        ("relative", wording.number(element.relative)),
        *([] if element.noise is None else [("rounding", f"{wording.number(element.noise)}× the expected")]),
        ("limit", wording.number(element.allowed)),
    ):
        rows += f"<tr><td><span title='{_ELEMENT_MEANINGS[name]}'>{name}</span></td><td colspan=2>{text}</td></tr>"
    outcome = f"{'✓ within' if within else '✗ past'} the limit ({escape(wording.ratio(element.ratio))}×)"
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
