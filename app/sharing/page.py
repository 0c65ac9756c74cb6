"""A report as one web page that needs nothing else."""

from dataclasses import dataclass, field
from importlib.resources import files

import jinja2

from kernelscope.model import changes, findings, wording
from kernelscope.model.changes import Result
from kernelscope.model.colours import KEY
from kernelscope.model.exporting import command
from kernelscope.model.report import GRAVITY, Check, Report
from kernelscope.model.tuning import DamageRequest, Damages, Study, StudyRequest
from kernelscope.model.version import VERSION
from kernelscope.sharing import pictures
from kernelscope.sharing.pictures import Curves, Heatmap
from kernelscope.worker.client import Looker

# Together these keep the page under 5 MB: a heatmap with its readout takes at most 0.2 MB.
_MOST_CANDIDATES, _MOST_PICTURED, _MOST_ROWS = 8, 8, 40
_LONGEST_TEXT, _LONGEST_NOTES, _MOST_SOURCE = 1000, 20_000, 100_000


@dataclass
class _Section:
    result: Result
    checks: list[Check]  # worst first
    heatmaps: list[Heatmap] = field(default_factory=list)
    curves: list[Curves] = field(default_factory=list)
    study: Study | None = None
    damages: Damages | None = None


def as_html(
    look: Looker, report: Report, notes: str = "", before: Result | None = None, candidate: str | None = None
) -> str:
    """`before` is set against `candidate`, or else against the one that fared worst."""
    judgements = sorted(report.judgements, key=lambda each: -GRAVITY.index(each.verdict))[:_MOST_CANDIDATES]
    sections = [
        _section(look, Result(report, each.candidate), _MOST_PICTURED // len(judgements)) for each in judgements
    ]
    after = Result(report, candidate or judgements[0].candidate)
    sources, room = {}, _MOST_SOURCE
    for file, text in list(report.run.sources.items())[:_MOST_ROWS]:
        if len(text) <= room:
            sources[file], room = text, room - len(text)
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["short"] = lambda text: text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "…"
    template = environment.from_string(files("kernelscope.resources").joinpath("report.html").read_text("utf-8"))
    return template.render(
        report=report,
        run=report.run,
        sections=sections,
        notes=notes[:_LONGEST_NOTES] + "…" * (len(notes) > _LONGEST_NOTES),
        comparison=before and _comparison(look, before, after),
        command=None if report.run.scripted else command(report.run.case, report.choice),
        sources=sources,
        most_rows=_MOST_ROWS,
        key=KEY,
        version=VERSION,
        wording=wording,
        findings=findings,
        pictures=pictures,
    )


def _section(look: Looker, result: Result, most_pictured: int) -> _Section:
    run, judgement = result.report.run, result.judgement
    lead = judgement.worst_check()
    checks = sorted(judgement.checks, key=lambda each: (each is not lead, not each.failed, -each.figures.worst_ratio))
    section = _Section(result, checks)
    pictured = [check for check in checks if check.figures.elements][:most_pictured]
    for check in pictured:
        output = run.output(check.output)
        section.heatmaps.append(pictures.heatmap(look, result, check, output.name))
        if check.figures.worst_index and (check.failed or check is lead):
            section.heatmaps.append(pictures.heatmap(look, result, check, "Round the worst,", close_up=True))
        if output.step_axis is not None:
            section.curves.append(pictures.curves(look, [(result.candidate, result)], output.name, output.step_axis))
    if pictured and not run.kept:
        subject = run.id, pictured[0].output, result.candidate
        section.study = look(run, StudyRequest(*subject), Study)
        section.damages = look(run, DamageRequest(*subject, result.report.choice), Damages)
    return section


def _comparison(look: Looker, before: Result, after: Result) -> dict[str, object]:
    listed, pair = changes.changes(before, after), [("Before", before), ("After", after)]
    heatmaps, curves = [], []
    for name in changes.shared_outputs(before, after)[:1]:
        for title, result in pair:
            check = result.judgement.check(name)
            assert check
            heatmaps.append(pictures.heatmap(look, result, check, f"{title}: {name}", metric="ratio"))
        if (axis := changes.shared_axis(before, after, name)) is not None:
            curves.append(pictures.curves(look, pair, name, axis))
    caveat = changes.caveat(before, after)
    diff = changes.source_changes(before, after)[:_LONGEST_NOTES].splitlines()[:400]
    return {
        "before": before,
        "after": after,
        "changes": listed,
        "caveat": caveat,
        "diff": diff,
        "heatmaps": heatmaps,
        "curves": curves,
    }
