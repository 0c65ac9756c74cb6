"""`kernelscope report`."""

from pathlib import Path

from kernelscope.cli import records, render
from kernelscope.cli.checking import STATUS
from kernelscope.cli.output import echo, out, print_json, show, usage_error
from kernelscope.model import wording
from kernelscope.model.changes import Result
from kernelscope.model.faults import FaultError, refusal
from kernelscope.model.files import same_file
from kernelscope.model.rules import Choice
from kernelscope.sharing import exports
from kernelscope.worker.client import started
from kernelscope.worker.protocol import Judge


def report(
    path: str, outputs: list[Path], before: str | None, candidate: str | None, choice: Choice, as_json: bool
) -> int:
    """The status is 0 once it is written or printed, whatever the run's verdict."""
    with started(keeps_runs=True, on_log=echo) as engines:
        try:
            for output in outputs:
                exports.check_name(output)
                if any(same_file(output, each) for each in (path, before) if each):
                    raise refusal(f"{output} is the saved run itself.")
            saved, earlier = engines.open(path), engines.open(before) if before else None
            found = saved.report
            if choice:
                found = engines.look_at(found.run, Judge(found.run.id, choice), type(found)).explained(found.diagnoses)
            if candidate not in (None, *found.run.candidates):
                raise refusal(f"{path} has no candidate {candidate!r}. It has: {', '.join(found.run.candidates)}.")
            pinned = None
            if earlier:
                name = candidate if candidate in earlier.report.run.candidates else None
                pinned = Result(
                    earlier.report, name or earlier.report.gravest_judgement().candidate, notes=earlier.notes
                )
            for output in outputs:
                exports.export(engines.look_at, output, found, saved.notes, pinned, candidate)
        except FaultError as error:
            usage_error(str(error), as_json, path)
            return STATUS["error"]
    if as_json:
        for judgement in found.judgements:
            print_json(records.record(path, found, judgement) | {"notes": saved.notes})
    elif outputs:
        out.print(f"Wrote {', '.join(map(str, outputs))}.", soft_wrap=True)
    else:
        show(out, render.render(found))
        show(
            out,
            render.comparison(pinned, Result(found, candidate or found.gravest_judgement().candidate))
            if pinned
            else (),
        )
        for text in filter(None, (wording.excerpt_note(found.run), saved.notes and f"Notes: {saved.notes}")):
            out.print(text, soft_wrap=True)
    return 0
