"""`kernelscope sweep`."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import asdict
from rich.table import Table
from rich.text import Text

from kernelscope.cli.checking import STATUS
from kernelscope.cli.output import echo, out, print_json, print_usage_error, progress_bar, show
from kernelscope.cli.planning import Options
from kernelscope.reporting import code_export, qualifiers, records
from kernelscope.reporting.terminal import COLOURS, headline
from kernelscope.schema.case import Case
from kernelscope.schema.errors import RunError, usage_error
from kernelscope.schema.machine import Place
from kernelscope.schema.ops import OpInfo
from kernelscope.schema.progress import Progress
from kernelscope.schema.records import SweepRecord
from kernelscope.schema.report import Report, Verdict, worst_verdict
from kernelscope.schema.rules import Choice
from kernelscope.search import axes
from kernelscope.search.cells import OUTCOME_MARKS, CaseRunner, Cell
from kernelscope.search.hunting import FailurePattern, Hunt, hunt
from kernelscope.search.running import first_cells, run_on_engines
from kernelscope.storage.files import write_text
from kernelscope.worker.client import Engines, started
from kernelscope.worker.scheduling import places_of


@dataclass(frozen=True)
class SweepOptions:
    over: list[str]  # the axes of a map; with none, it hunts
    budget: float
    script: Path | None


def sweep(targets: list[str], options: Options, wanted: SweepOptions, as_json: bool) -> int:
    targets, options = options.pairing(targets)
    with started(on_log=echo) as engines:
        try:
            if len(targets) != 1 or len(wanted.over) > 2:
                raise usage_error("A sweep takes one kernel, and --over at most twice.")
            case, choice = options.request(targets[0])
            places = places_of(engines, options.workers, case.device)
            op, bases = first_cells(engines, case.at(places[0]) if places else case, choice, options.timeout)
            sweeper = _Sweeper(engines, op, choice, options.timeout, wanted, places, as_json)
            return STATUS[worst_verdict(map(sweeper.sweep, bases))]
        except RunError as error:
            print_usage_error(str(error), as_json, targets[0] if len(targets) == 1 else None)
            return STATUS["error"]


@dataclass
class _Sweeper:
    engines: Engines
    op: OpInfo
    choice: Choice
    timeout: float
    wanted: SweepOptions
    places: list[Place]
    as_json: bool
    written: bool = False

    def sweep(self, base: Cell) -> Verdict:
        assert isinstance(base.result, Report)
        run, cells = base.result.run, list[Cell]()
        title = f"{run.name} · {run.candidates[0]}"
        over = [axes.read(spec, self.op, run) for spec in self.wanted.over]
        with progress_bar(title) as on_progress:

            def note(cell: Cell) -> None:
                cells.append(cell)
                failing = sum(each.outcome == "fail" for each in cells)
                on_progress(Progress(f"{len(cells)} cases, {failing} failing"))
                self._print_json(cell)

            runner = CaseRunner(run_on_engines(self.engines, self.choice, self.timeout, places=self.places), note)
            if over:
                grid = axes.cases(base.case, over)
                list(runner.many(grid))
                failing = [runner.one(case) for case in grid if runner.one(case).outcome == "fail"]
                found = Hunt(
                    tuple(FailurePattern("fails", None, each) for each in failing[:1]), len(grid), len(failing), 0, 0
                )
            else:
                runner.remember(base)
                found = hunt(runner, self.op, base, self.wanted.budget)
        outcomes = {cell.outcome for cell in cells} - {"skipped"}
        verdict: Verdict = "fail" if found.failures else "error" if not outcomes else "pass"
        verdict = "unsure" if verdict == "pass" and (found.untried or "pass" not in outcomes) else verdict
        if self.as_json:
            for failure in found.failures if not over else ():
                self._print_json(failure.smallest, failure)
        else:
            reports = [cell.result for cell in cells if isinstance(cell.result, Report)]
            warnings = (text for report in reports for each in report.judgements for text in each.warnings)
            out.print(
                headline(verdict, title, qualifiers.of_pass(self.choice, warnings) if verdict == "pass" else None)
            )
            show(out, _map(runner, base.case, over) if over else _hunt(found))
        self._write_script(found)
        return verdict

    def _print_json(self, cell: Cell, failure: FailurePattern | None = None) -> None:
        if self.as_json:
            record = SweepRecord(
                **asdict(records.records_of(cell.case.target, cell.result, cell.case)[0]),
                outcome=cell.outcome,
                pattern=failure.pattern if failure else None,
                smallest=bool(failure),
                command=code_export.command(cell.case, self.choice),
            )
            print_json(record)

    def _write_script(self, found: Hunt) -> None:
        if self.wanted.script and found.failures and not self.written:
            write_text(
                self.wanted.script,
                code_export.script(
                    found.failures[0].smallest.case.with_absolute_paths(), self.choice, self.wanted.script
                ),
            )
            self.written = True
            if not self.as_json:
                out.print(f"  Wrote {self.wanted.script}.", soft_wrap=True)


def _hunt(found: Hunt) -> Iterator[Text]:
    yield Text(f"  {found.summary}")
    for failure in found.failures:
        cell = failure.smallest
        assert isinstance(cell.result, Report)
        yield Text(f"\n  It {failure.pattern}.", "bold")
        yield Text(f"    {failure.title}: {cell.text}")
        yield Text(f"    {cell.summary}")
        yield Text(f"    {code_export.command(cell.case, cell.result.choice)}", "dim")


def _map(runner: CaseRunner, base: Case, over: list[axes.Axis]) -> Iterator[Table | Text]:
    down, across = (over[0], over[1]) if len(over) == 2 else (over[0], None)
    corner = down.name + (f" \\ {across.name}" if across else "")
    table = Table(box=None, padding=(0, 0, 0, 2))
    for heading in (corner, *(across.values if across else ("", ""))):
        table.add_column(Text(str(heading)))
    for value in down.values:
        cells = [runner.one(case) for case in axes.cases(axes.with_value(base, down.name, value), over[1:])]
        marks = [Text(OUTCOME_MARKS[each.outcome], COLOURS.get(each.outcome, "dim")) for each in cells]
        table.add_row(Text(str(value)), *marks, *([] if across else [Text(cells[0].summary, "dim")]))
    yield table
    yield Text("  ✓ passes, ✗ fails, ? unsure, – turned down", "dim")
