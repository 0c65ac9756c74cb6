"""`kernelscope sweep`."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rich.table import Table
from rich.text import Text

from kernelscope.cli import records
from kernelscope.cli.checking import STATUS
from kernelscope.cli.output import echo, out, print_json, progress_bar, show, usage_error
from kernelscope.cli.planning import Options
from kernelscope.cli.records import Record
from kernelscope.cli.render import COLOURS, headline
from kernelscope.model import exporting
from kernelscope.model.case import Case
from kernelscope.model.faults import Fault, FaultError, refusal
from kernelscope.model.files import write_text
from kernelscope.model.machine import Place
from kernelscope.model.ops import OpInfo
from kernelscope.model.progress import Progress
from kernelscope.model.report import Report, Verdict, gravest
from kernelscope.model.rules import Choice
from kernelscope.model.sweep import axes
from kernelscope.model.sweep.cells import OUTCOME_MARKS, Cell, Trier
from kernelscope.model.sweep.hunting import Hunt, Weakness, hunt
from kernelscope.worker.client import Engines, started
from kernelscope.worker.spreading import places_of
from kernelscope.worker.sweeps import case_runner, first_cells


@dataclass(frozen=True)
class Plan:
    over: list[str]  # the axes of a map; with none, it hunts
    budget: float
    script: Path | None


def sweep(targets: list[str], options: Options, plan: Plan, as_json: bool) -> int:
    targets, options = options.pairing(targets)
    with started(on_log=echo) as engines:
        try:
            if len(targets) != 1 or len(plan.over) > 2:
                raise refusal("A sweep takes one kernel, and --over at most twice.")
            case, choice = options.request(targets[0])
            places = places_of(engines, options.on, options.device)
            op, bases = first_cells(engines, case.at(places[0]) if places else case, choice, options.timeout)
            sweeper = _Sweeper(engines, op, choice, options.timeout, plan, places, as_json)
            return STATUS[gravest(map(sweeper.sweep, bases))]
        except FaultError as error:
            usage_error(str(error), as_json, targets[0] if len(targets) == 1 else None)
            return STATUS["error"]


@dataclass
class _Sweeper:
    engines: Engines
    op: OpInfo
    choice: Choice
    timeout: float
    plan: Plan
    places: list[Place]
    as_json: bool
    written: bool = False

    def sweep(self, base: Cell) -> Verdict:
        assert isinstance(base.result, Report)
        run, cells = base.result.run, list[Cell]()
        title = f"{run.name} · {run.candidates[0]}"
        over = [axes.read(spec, self.op, run) for spec in self.plan.over]
        with progress_bar(title) as on_progress:

            def note(cell: Cell) -> None:
                cells.append(cell)
                failing = sum(each.outcome == "fail" for each in cells)
                on_progress(Progress(f"{len(cells)} cases, {failing} failing"))
                self._print_json(cell)

            trier = Trier(case_runner(self.engines, self.choice, self.timeout, places=self.places), note)
            if over:
                grid = axes.cases(base.case, over)
                list(trier.many(grid))
                failing = [trier.one(case) for case in grid if trier.one(case).outcome == "fail"]
                found = Hunt(
                    tuple(Weakness("fails", None, each) for each in failing[:1]), len(grid), len(failing), 0, 0
                )
            else:
                trier.remember(base)
                found = hunt(trier, self.op, base, self.plan.budget)
        outcomes = {cell.outcome for cell in cells} - {"skipped"}
        verdict: Verdict = "fail" if found.weaknesses else "error" if not outcomes else "pass"
        verdict = "unsure" if verdict == "pass" and (found.untried or "pass" not in outcomes) else verdict
        if self.as_json:
            for weakness in found.weaknesses if not over else ():
                self._print_json(weakness.smallest, weakness)
        else:
            out.print(headline(verdict, title))
            show(out, _map(trier, base.case, over) if over else _hunt(found))
        self._write_script(found)
        return verdict

    def _print_json(self, cell: Cell, weakness: Weakness | None = None) -> None:
        if self.as_json:
            record: Record = (
                records.error_record(cell.case.target, cell.result, cell.case)
                if isinstance(cell.result, Fault)
                else records.record(cell.case.target, cell.result, cell.result.judgements[0])
            )
            more = {"outcome": cell.outcome, "pattern": weakness and weakness.pattern, "smallest": bool(weakness)}
            print_json(record | more | {"command": exporting.command(cell.case, self.choice)})

    def _write_script(self, found: Hunt) -> None:
        if self.plan.script and found.weaknesses and not self.written:
            write_text(
                self.plan.script,
                exporting.script(found.weaknesses[0].smallest.case.anywhere(), self.choice, self.plan.script),
            )
            self.written = True
            if not self.as_json:
                out.print(f"  Wrote {self.plan.script}.", soft_wrap=True)


def _hunt(found: Hunt) -> Iterator[Text]:
    yield Text(f"  {found.summary}")
    for weakness in found.weaknesses:
        cell = weakness.smallest
        assert isinstance(cell.result, Report)
        yield Text(f"\n  It {weakness.pattern}.", "bold")
        yield Text(f"    {weakness.title}: {cell.text}")
        yield Text(f"    {cell.summary}")
        yield Text(f"    {exporting.command(cell.case, cell.result.choice)}", "dim")


def _map(trier: Trier, base: Case, over: list[axes.Axis]) -> Iterator[Table | Text]:
    down, across = (over[0], over[1]) if len(over) == 2 else (over[0], None)
    corner = down.name + (f" \\ {across.name}" if across else "")
    table = Table(box=None, padding=(0, 0, 0, 2))
    for heading in (corner, *(across.values if across else ("", ""))):
        table.add_column(Text(str(heading)))
    for value in down.values:
        cells = [trier.one(case) for case in axes.cases(axes.moved(base, down.name, value), over[1:])]
        marks = [Text(OUTCOME_MARKS[each.outcome], COLOURS.get(each.outcome, "dim")) for each in cells]
        table.add_row(Text(str(value)), *marks, *([] if across else [Text(cells[0].summary, "dim")]))
    yield table
    yield Text("  ✓ passes, ✗ fails, ? unsure, – turned down", "dim")
