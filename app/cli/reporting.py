"""`kernelscope report`."""

from pathlib import Path

from msgspec.structs import asdict

from kernelscope.cli.checking import STATUS
from kernelscope.cli.output import echo, out, print_json, print_usage_error, show
from kernelscope.reporting import exports, records, terminal
from kernelscope.reporting.changes import Result
from kernelscope.schema import formatting
from kernelscope.schema.choices import carried_over
from kernelscope.schema.errors import RunError, usage_error
from kernelscope.schema.records import ReportRecord
from kernelscope.schema.report import Report
from kernelscope.schema.rules import Choice
from kernelscope.storage.files import same_file
from kernelscope.worker.client import Engines, started
from kernelscope.worker.protocol import Judge


def report(
    path: str, outputs: list[Path], before: str | None, candidate: str | None, choice: Choice, as_json: bool
) -> int:
    """Writes or prints a saved run. The status is then 0, whatever the run's verdict."""
    with started(keeps_runs=True, on_log=echo) as engines:
        try:
            for output in outputs:
                exports.check_name(output)
                if any(same_file(output, each) for each in (path, before) if each):
                    raise usage_error(f"{output} is the saved run itself.")
            saved, earlier = engines.open(path), engines.open(before) if before else None
            found = _judged(engines, saved.report, choice)
            if candidate not in (None, *found.run.candidates):
                raise usage_error(f"{path} has no candidate {candidate!r}. It has: {', '.join(found.run.candidates)}.")
            pinned = None
            if earlier:
                old = earlier.report
                if not old.run.kept:  # A run that was cut down cannot be judged again.
                    old = _judged(engines, old, carried_over(choice))
                # Within one run, the candidate is set against the worst, and not against itself.
                is_shared = candidate in old.run.candidates and not same_file(path, str(before))
                name = candidate if candidate and is_shared else old.worst_judgement().candidate
                pinned = Result(old, name, notes=earlier.notes)
            for output in outputs:
                exports.export(engines.query_run, output, found, saved.notes, pinned, candidate)
        except RunError as error:
            print_usage_error(str(error), as_json, path)
            return STATUS["error"]
    if as_json:
        for judgement in found.judgements:
            print_json(ReportRecord(**asdict(records.record(path, found, judgement)), notes=saved.notes))
    elif outputs:
        out.print(f"Wrote {', '.join(map(str, outputs))}.", soft_wrap=True)
    else:
        show(out, terminal.render(found))
        show(
            out,
            terminal.comparison(pinned, Result(found, candidate or found.worst_judgement().candidate))
            if pinned
            else (),
        )
        for text in filter(None, (formatting.excerpt_note(found.run), saved.notes and f"Notes: {saved.notes}")):
            out.print(text, soft_wrap=True)
    return 0


def _judged(engines: Engines, saved: Report, choice: Choice) -> Report:
    if not choice:
        return saved
    return engines.query_run(saved.run, Judge(saved.run.id, choice), Report).with_diagnoses(saved.diagnoses)
