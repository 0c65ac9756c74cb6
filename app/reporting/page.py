"""A report as one web page that needs nothing else."""

from dataclasses import dataclass, field
from importlib.resources import files

import jinja2

from kernelscope.reporting import changes, models, pictures, wording
from kernelscope.reporting.changes import Result
from kernelscope.reporting.code_export import command
from kernelscope.reporting.colours import KEY
from kernelscope.reporting.pictures import Curves, Heatmap
from kernelscope.schema import formatting
from kernelscope.schema.models import module_title
from kernelscope.schema.report import SEVERITY, Check, Report
from kernelscope.schema.tuning import InjectedFaults, InjectionRequest, StudyRequest, ToleranceStudy
from kernelscope.schema.version import VERSION
from kernelscope.worker.client import Querier

# Together these keep the page under 5 MB: a heatmap with its readout takes at most 0.2 MB.
_MOST_CANDIDATES, _MOST_PICTURED, _MOST_ROWS = 8, 8, 40
_LONGEST_TEXT, _LONGEST_NOTES, _MOST_SOURCE, _MOST_DIFF_LINES = 1000, 20_000, 100_000, 400


@dataclass
class _Section:
    result: Result
    checks: list[Check]  # worst first
    heatmaps: list[Heatmap] = field(default_factory=list)
    curves: list[Curves] = field(default_factory=list)
    studied: str = ""  # the output that the study is of
    study: ToleranceStudy | None = None
    injections: InjectedFaults | None = None


def as_html(
    query: Querier, report: Report, notes: str = "", before: Result | None = None, candidate: str | None = None
) -> str:
    """Returns the page. `before` is compared with `candidate`, or else with the one that fared worst."""
    judgements = sorted(report.judgements, key=lambda each: -SEVERITY.index(each.verdict))[:_MOST_CANDIDATES]
    sections = [
        _section(query, Result(report, each.candidate), _MOST_PICTURED // len(judgements)) for each in judgements
    ]
    after = Result(report, candidate or judgements[0].candidate)
    sources, room = {}, _MOST_SOURCE
    for file, text in list(report.run.sources.items())[:_MOST_ROWS]:
        if len(text) <= room:
            sources[file], room = text, room - len(text)
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["short"] = _shortened
    template = environment.from_string(files("kernelscope.resources").joinpath("report.html").read_text("utf-8"))
    return template.render(
        report=report,
        run=report.run,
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
        formatting=formatting,
        pictures=pictures,
    )


def _shortened(text: str, longest: int = _LONGEST_TEXT) -> str:
    return text if len(text) <= longest else text[:longest] + "…"


def _section(query: Querier, result: Result, most_pictured: int) -> _Section:
    run, judgement = result.report.run, result.judgement
    lead = judgement.worst_check()
    checks = sorted(judgement.checks, key=lambda each: (each is not lead, not each.failed, -each.metrics.worst_ratio))
    section = _Section(result, checks)
    pictured = [check for check in checks if check.metrics.elements][:most_pictured]
    for check in pictured:
        output = run.output(check.output)
        section.heatmaps.append(pictures.heatmap(query, result, check, output.name))
        if check.metrics.worst_index and (check.failed or check is lead):
            section.heatmaps.append(pictures.heatmap(query, result, check, "Round the worst,", close_up=True))
        if output.step_axis is not None:
            section.curves.append(pictures.curves(query, [(result.candidate, result)], output.name, output.step_axis))
    if pictured and not run.kept:
        section.studied = pictured[0].output
        studied = run.id, section.studied, result.candidate
        section.study = query(run, StudyRequest(*studied), ToleranceStudy)
        section.injections = query(run, InjectionRequest(*studied, result.report.choice), InjectedFaults)
    return section


def _comparison(query: Querier, before: Result, after: Result) -> dict[str, object]:
    listed, pair = changes.changes(before, after), [("Before", before), ("After", after)]
    heatmaps, curves = [], []
    for name in changes.shared_outputs(before, after)[:1]:
        for title, result in pair:
            check = result.judgement.check(name)
            assert check
            heatmaps.append(pictures.heatmap(query, result, check, f"{title}: {name}", metric="ratio"))
        if (axis := changes.shared_axis(before, after, name)) is not None:
            curves.append(pictures.curves(query, pair, name, axis))
    caveat = changes.caveat(before, after)
    diff = changes.source_changes(before, after)[:_LONGEST_NOTES].splitlines()[:_MOST_DIFF_LINES]
    return {
        "before": before,
        "after": after,
        "changes": listed,
        "caveat": caveat,
        "diff": diff,
        "heatmaps": heatmaps,
        "curves": curves,
    }
