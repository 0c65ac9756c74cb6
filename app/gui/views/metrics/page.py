"""Builds the Metrics tab's page."""

from kernelscope.gui.widgets.rich_text import preformatted, section, table
from kernelscope.reporting import wording
from kernelscope.reporting.code_export import command
from kernelscope.reporting.colours import Theme
from kernelscope.schema import formatting
from kernelscope.schema.report import Report
from kernelscope.schema.rules import REFERENCE

_MEANINGS = {metric.label: metric.meaning for metric in wording.METRIC_COLUMNS}
_MEANINGS["bits right"] = _MEANINGS["reference's bits"] = "log2 of the truth's RMS over the RMS error against it"
_MEANINGS["run time"] = _MEANINGS["reference's time"] = "The median of a few warm calls, launches included"
_MEANINGS["against"] = "The result that counts as expected"


def metrics_page(report: Report, output: str, theme: Theme, notes: str) -> str:
    run = report.run
    checks = {each.candidate: check for each in report.judgements if (check := each.check(output))}
    outcomes = [
        (name, wording.marked(check.outcome), f"{check.basis}. {check.remark}") for name, check in checks.items()
    ]
    page = section(f"Verdicts on {output}", table([], outcomes, theme))
    if notes:
        page += section("Notes", preformatted(notes))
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
    right = ""
    if pairs:
        right += section(
            "Side by side", table(["", *(each.label for each in wording.PAIR_COLUMNS)], pairs, theme, _MEANINGS)
        )
    if rules:
        right += section("The op's published rules", table([], rules, theme))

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
    left = section("Metrics", table(["", *checks], metrics, theme, _MEANINGS))
    page += f"<table width=100%><tr><td style='padding-right: 24px'>{left}</td><td>{right}</td></tr></table>"
    page += f"<div style='color: {theme.dim}'>{wording.REL_MAX_NOTE}</div>"

    about = [
        ("truth", f"none: {run.no_truth}" if run.no_truth else "the reference, run in float64"),
        *(
            (f"logic of {name}", formatting.logic(each.logic))
            for name, each in run.implementations.items()
            if each.logic
        ),
        ("device", wording.device(run.environment)),
        ("versions", wording.versions(run.environment)),
    ]
    if not run.scripted:
        about.append(("command", command(run.case, report.choice)))
    return page + section("This run", table([], about, theme))
