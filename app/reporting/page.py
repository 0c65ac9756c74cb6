"""A report as one web page that needs nothing else."""

from dataclasses import dataclass, field
from html import escape

import jinja2

from kernelscope.reporting import changes, drift_plots, models, pictures, source_diff, wording
from kernelscope.reporting.answers import answers
from kernelscope.reporting.changes import Result
from kernelscope.reporting.code_export import command
from kernelscope.reporting.colours import DARK, KEY, LIGHT
from kernelscope.reporting.drift_plots import DriftPlot
from kernelscope.reporting.pictures import Heatmap
from kernelscope.reporting.planes import Plane, fault_structure, step_like_axis
from kernelscope.schema import formatting
from kernelscope.schema.findings import OTHER
from kernelscope.schema.models import module_title
from kernelscope.schema.report import SEVERITY, Check, Report
from kernelscope.schema.rules import RULE_TITLES
from kernelscope.schema.tuning import InjectedFaults, InjectionRequest, StudyRequest, ToleranceStudy
from kernelscope.schema.version import VERSION
from kernelscope.worker.client import Querier

# Together these keep the page under 5 MB: a heatmap with its readout takes at most 0.36 MB.
_MOST_CANDIDATES, _MOST_PICTURED, _MOST_ROWS = 8, 8, 40
_LONGEST_TEXT, _LONGEST_NOTES, _MOST_SOURCE, _MOST_DIFF_LINES = 1000, 20_000, 100_000, 400


@dataclass
class _Section:
    result: Result
    checks: list[Check]  # worst first
    heatmaps: list[Heatmap | str] = field(default_factory=list)
    drifts: list[DriftPlot] = field(default_factory=list)
    studied: str = ""  # the output that the study is of
    study: ToleranceStudy | None = None
    injections: InjectedFaults | None = None


def as_html(
    query: Querier, report: Report, notes: str = "", before: Result | None = None, candidate: str | None = None
) -> str:
    """Returns the page. `before` is compared with `candidate`, or else with the one that fared worst."""
    results = sorted(
        (Result(report, each.candidate) for each in report.judgements),
        key=lambda each: (-SEVERITY.index(each.judgement.verdict), not each.qualifier.default_fails),
    )
    in_full = results[:_MOST_CANDIDATES]
    sections = [_section(query, each, _MOST_PICTURED // len(in_full)) for each in in_full]
    after = Result(report, candidate or results[0].candidate)
    sources, room = {}, _MOST_SOURCE
    for file, text in list(report.run.sources.items())[:_MOST_ROWS]:
        if len(text) <= room:
            sources[file], room = text, room - len(text)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("kernelscope.resources", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["short"] = _shortened
    environment.filters["with_code"] = _with_code
    return environment.get_template("report.html").render(
        report=report,
        run=report.run,
        results=results,
        qualifier=results[0].qualifier,
        sections=sections,
        models=models,
        module_title=module_title,
        notes=_shortened(notes, _LONGEST_NOTES),
        comparison=before and _comparison(query, before, after),
        command=None if report.run.scripted else command(report.run.case, report.choice),
        sources=sources,
        most_rows=_MOST_ROWS,
        key=KEY,
        version=VERSION,
        wording=wording,
        answers=answers,
        other=OTHER,
        rule_titles=RULE_TITLES,
        formatting=formatting,
        light=LIGHT,
        dark=DARK,
    )


def _shortened(text: str, longest: int = _LONGEST_TEXT) -> str:
    return text if len(text) <= longest else text[:longest] + "…"


def _with_code(text: str) -> str:
    """Returns the text as escaped HTML, with what stands between backticks set as code."""
    return wording.CODE_SPAN.sub(r"<code>\1</code>", escape(_shortened(text)))


def _section(query: Querier, result: Result, most_pictured: int) -> _Section:
    run, judgement = result.report.run, result.judgement
    lead = judgement.worst_check()
    checks = sorted(judgement.checks, key=lambda each: (each is not lead, not each.failed, -each.metrics.worst_ratio))
    section = _Section(result, checks)
    pictured = [check for check in checks if check.metrics.elements][:most_pictured]
    for check in pictured:
        output = run.output(check.output)
        plane = Plane.usual(output, structure=fault_structure(query, run, result.candidate, check))
        section.heatmaps.append(whole := pictures.overview(query, result, check, output.name, plane))
        if isinstance(whole, Heatmap) and (check.failed or check is lead):
            section.heatmaps += filter(None, [pictures.close_up(query, result, check, plane, whole)])
        named = [(result.candidate, result)]
        axis = step_like_axis(output) if check.failed else output.step_axis
        if axis is not None and (drift := drift_plots.plot(query, named, output.name, axis)):
            section.drifts.append(drift)
    if pictured and not run.kept:
        section.studied = pictured[0].output
        studied = run.id, section.studied, result.candidate
        section.study = query(run, StudyRequest(*studied), ToleranceStudy)
        section.injections = query(run, InjectionRequest(*studied, result.report.choice), InjectedFaults)
    return section


def _comparison(query: Querier, before: Result, after: Result) -> dict[str, object]:
    pair, heatmaps, drift = [("Before", before), ("After", after)], [], None
    for name in changes.shared_outputs(before, after)[:1]:
        checks = [check for _, result in pair if (check := result.judgement.check(name))]
        ratios = [each.overview.numpy() for each in checks]
        planes = changes.shared_planes(before, after, name, query)
        for (title, result), check, plane in zip(pair, checks, planes, strict=True):
            heatmaps.append(pictures.overview(query, result, check, f"{title}: {name}", plane, ratios))
        if (axis := changes.shared_axis(before, after, name)) is not None:
            drift = drift_plots.plot(query, pair, name, axis)
    return {
        "before": before,
        "after": after,
        "changes": changes.changes(before, after),
        "caveat": changes.caveat(before, after),
        "diff": source_diff.between(before, after, _MOST_DIFF_LINES),
        "heatmaps": heatmaps,
        "drift": drift,
    }
