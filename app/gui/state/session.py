"""Holds the window's state: the kernels, the runs so far, and which run is shown."""

import collections
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

from PySide6.QtCore import QObject, Signal

from kernelscope.gui.state.history import Entry, History, worst_of
from kernelscope.gui.state.settings import tolerance_key
from kernelscope.gui.state.sweeps import SweepTally
from kernelscope.gui.state.tasks import LatestQuery, Tasks
from kernelscope.reporting.changes import Result
from kernelscope.schema.case import DEFAULT_BUDGET, DEFAULT_TIMEOUT, Case
from kernelscope.schema.choices import carried_over, is_hand_set
from kernelscope.schema.errors import STOPPED, ErrorInfo
from kernelscope.schema.findings import Finding, Localisation
from kernelscope.schema.machine import AUTO, Machine, Place
from kernelscope.schema.ops import OpInfo, cached_catalog, without_code
from kernelscope.schema.progress import Progress
from kernelscope.schema.report import Judgement, Report, RunInfo
from kernelscope.schema.rules import Choice, OutputTolerances, Tolerance
from kernelscope.schema.saved import Saved
from kernelscope.schema.targets import short
from kernelscope.schema.tuning import Suggestion
from kernelscope.storage import run_file
from kernelscope.worker import protocol
from kernelscope.worker.client import Engines
from kernelscope.worker.postmortem import is_stack_dump
from kernelscope.worker.protocol import Judge, Query
from kernelscope.worker.scheduling import places_of, spread

LOG_LINES = 5000
T = TypeVar("T")
Answer = TypeVar("Answer", bound=protocol.Result)


class Session(QObject):
    ops_changed = Signal()
    machine_changed = Signal()
    busy_changed = Signal()
    progressed = Signal(object)
    entry_changed = Signal(object)  # an entry that was added or updated
    entry_dropped = Signal(object)
    shown_changed = Signal()
    notified = Signal(str)
    run_finished = Signal(object)  # an entry that has just been run, and is shown
    stopping = Signal()
    _suite_result = Signal(object)  # a function that a worker thread passes to the GUI thread

    def __init__(self, run_folder: Path, engines: Engines | None = None) -> None:
        super().__init__()
        self.log: collections.deque[str] = collections.deque(maxlen=LOG_LINES)  # lines that no view has taken yet
        self.engines = engines or Engines(run_folder, on_log=self._log_line)
        self.engines.connection()  # The engine imports torch while the window is being built.
        self.tasks = Tasks()
        self.ops = {op.target: op for op in cached_catalog().ops}
        self.machine: Machine | None = None
        self.history = History()
        self.target: str | None = None  # the kernel that the user has chosen
        self.shown: Entry | None = None
        self.candidate: str | None = None
        self.pinned: tuple[Entry, str] | None = None  # the pinned run and its candidate
        self.sweep: SweepTally | None = None
        self.spread_over: list[str] = []  # the workers that share suites and sweeps
        self.timeout, self.experiment_budget = DEFAULT_TIMEOUT, DEFAULT_BUDGET
        self.outdated_by: ErrorInfo | None = None  # the error that kept an older result on screen
        self.tolerances: dict[str, Tolerance | OutputTolerances] = {}  # the user's tolerances, by dtype and target
        self._choices: dict[str, Choice] = {}  # named rules and command-line tolerances, by target
        self._stop: threading.Event | None = None
        self._waiting: collections.deque[Callable[[], None]] = collections.deque()
        self._judge_query, self._pinned_judge_query = self.latest_query(), self.latest_query()
        self._suite_result.connect(self._call)

    @property
    def busy(self) -> bool:
        return self._stop is not None

    @property
    def report(self) -> Report | None:
        return self.shown.report if self.shown else None

    @property
    def judgement(self) -> Judgement | None:
        return self.report.judgement(self.candidate) if self.report and self.candidate else None

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.report.findings(self.judgement) if self.report and self.judgement else ()

    @property
    def localisation(self) -> Localisation:
        return self.report.localisation(self.judgement) if self.report and self.judgement else Localisation()

    @property
    def error(self) -> ErrorInfo | None:
        """Returns the error that left the shown run or candidate without a result."""
        if self.shown and isinstance(self.shown.result, ErrorInfo):
            return self.shown.result
        return self.judgement.error if self.judgement else None

    @property
    def result(self) -> Result | None:
        return self.shown.result_of(self.candidate) if self.shown and self.candidate else None

    @property
    def pinned_result(self) -> Result | None:
        return self.pinned[0].result_of(self.pinned[1]) if self.pinned else None

    @property
    def op(self) -> OpInfo | None:
        """Returns the op of the shown run, if it can be run again."""
        op = self.ops.get(self.shown.case.target) if self.shown else None
        return op if op and not op.problem else None

    def pin(self) -> None:
        """Pins the shown run and candidate, or unpins them if they are pinned."""
        if self.shown and self.candidate:
            self.pinned = None if self.pinned == (self.shown, self.candidate) else (self.shown, self.candidate)
            self.notified.emit("Pinned. The Compare tab shows it beside any other run." if self.pinned else "Unpinned.")
            self.shown_changed.emit()

    def query(self, run: RunInfo, query: Query, answer: type[Answer]) -> Callable[[], Answer]:
        """Returns a blocking call that answers the query. Call it on a worker thread."""
        return partial(self.engines.query_run, run, query, answer)

    def places(self, stop: threading.Event) -> list[Place]:
        """Returns the devices that share a suite or a sweep. It blocks while the workers start."""
        return places_of(self.engines, self.spread_over, AUTO, stop)

    def latest_query(self) -> LatestQuery:
        return LatestQuery(self.tasks, lambda error: self.notified.emit(error.message))

    def start(self) -> None:
        self.tasks.start(self._describe_engine())

    def open(self, case: Case, then: Callable[[OpInfo], None], keep_result: bool = False) -> None:
        """Loads the case's op and passes it to `then`. Its files are read again, which runs them."""
        if self.busy:
            self._waiting.append(partial(self.open, case, then, keep_result))
        elif case.target in self.ops and not (case.files() or case.reference or self.ops[case.target].files):
            then(self.ops[case.target])
        else:
            self.tasks.start(self._open(case, then, keep_result, self._begin_job(f"Loading {short(case.target)}")))

    def open_script_run(self, path: Path, then: Callable[[OpInfo, Case], None]) -> None:
        """Shows a run that a script has put among the engine's cached ones."""

        def read(_: threading.Event) -> Report:
            with run_file.reading(str(path), cached=True) as (saved, _archive):
                return saved.report

        self.start_job("Opening the run", read, partial(self._show_opened, "A script's run", then))

    def open_saved(self, path: str, then: Callable[[OpInfo, Case], None]) -> None:
        if self.busy:
            self._waiting.append(partial(self.open_saved, path, then))
        else:
            self.start_job(
                f"Opening {Path(path).name}", lambda _: self.engines.open(path), partial(self._show_opened, path, then)
            )

    def set_choice(self, target: str, choice: Choice) -> None:
        self._choices[target] = choice

    def calibrate(self, output: str, seeds: int, then: Callable[[Suggestion | None], None]) -> None:
        if self.report and self.candidate and not self.busy:
            case = self.report.run.call_of(self.candidate)
            work = partial(self.engines.calibrate, case, output, seeds, self.timeout, self.progressed.emit)
            self.start_job(
                "Calibrating",
                work,
                lambda found: self.notified.emit(found.message) if isinstance(found, ErrorInfo) else then(found),
            )

    def start_job(self, text: str, job: Callable[[threading.Event], T], then: Callable[[T | ErrorInfo], None]) -> None:
        """Runs a job on a worker thread, unless the engine is busy. The job gets the event that stops it."""
        if not self.busy:
            self.tasks.start(self._run_job(partial(job, self._begin_job(text)), then))

    def choice_for(self, case: Case) -> Choice:
        op = self.ops[case.target]
        preset = op.presets.get(case.preset or op.default_preset(case.device))  # The engine refuses an unknown one.
        dtype = case.dtype or (preset.dtype if preset else None)
        return self._choices.get(case.target) or carried_over(self.tolerances.get(tolerance_key(dtype, case.target)))

    def update_entry(self, entry: Entry, report: Report) -> None:
        entry.result = report
        self.entry_changed.emit(entry)
        if entry is self.shown or (self.pinned and entry is self.pinned[0]):
            self.shown_changed.emit()

    def run(self, case: Case) -> None:
        if not self.busy:
            self.tasks.start(self._run(case, self._begin_job("Starting")))

    def run_suite(self, cases: Sequence[Case], each: Callable[[int, Entry], None]) -> None:
        """Runs the cases under the default rule, and calls `each` with a case's position and its worst result."""

        def take(position: int, results: list[Report | ErrorInfo] | ErrorInfo) -> None:
            each(position, worst_of(self._record_all(cases[position], results)))

        def job(stop: threading.Event) -> str:
            run = partial(self.engines.run_every_case, timeout=self.timeout, stop=stop)
            for done, result in enumerate(spread(self.engines, cases, self.places(stop), run, stop), 1):
                self._suite_result.emit(partial(take, *result))
                self.progressed.emit(Progress(f"{done} of {len(cases)} cases", done / len(cases)))
            return STOPPED.message if stop.is_set() else "The suite has finished."

        self.start_job("Starting the suite", job, lambda end: self.notified.emit(str(end)))

    def stop(self) -> None:
        self.stopping.emit()
        if self._stop:
            self._stop.set()

    def show(self, entry: Entry | None) -> None:
        self.shown, self.outdated_by = entry, None
        # The candidate with the worst verdict is shown. A tie keeps the current one.
        report = self.report
        worst = [each.candidate for each in report.judgements if each.verdict == report.verdict] if report else []
        self.candidate = self.candidate if self.candidate in worst else next(reversed(worst), None)
        self.shown_changed.emit()

    def choose_candidate(self, name: str) -> None:
        self.candidate = name
        self.shown_changed.emit()

    def next_candidate(self) -> None:
        if self.report and self.candidate:
            names = self.report.run.candidates
            self.choose_candidate(names[(names.index(self.candidate) + 1) % len(names)])

    def rejudge(self, choice: Choice) -> None:
        """Judges the shown run again, from its kept tensors. None goes back to the op's rule."""
        entry, report = self.shown, self.report
        if entry and report:
            query = self.query(report.run, Judge(report.run.id, choice), Report)
            self._judge_query.submit(query, partial(self._remember_and_update, entry))
            pinned = self.pinned[0] if self.pinned and self.pinned[0] is not entry else None
            # The pinned run gets the same rule, so that the two differ only by their kernels. It suits only one dtype.
            run = pinned.report.run if pinned and pinned.report else None
            if pinned and run and pinned.dtype == entry.dtype and run.name == report.run.name and not run.kept:
                query = self.query(run, Judge(run.id, carried_over(choice)), Report)
                self._pinned_judge_query.submit(query, partial(self._update_report, pinned))

    def close(self) -> None:
        self.stop()
        self.tasks.close()
        self.engines.close()

    def _log_line(self, line: str) -> None:
        if not is_stack_dump(line):
            self.log.append(line)

    def _remember_and_update(self, entry: Entry, report: Report) -> None:
        key = tolerance_key(entry.case.dtype, entry.case.target)
        self.tolerances.pop(key, None)
        op = self.ops.get(entry.case.target)
        # A script's run cannot be repeated.
        if isinstance(report.choice, Tolerance | OutputTolerances) and not (op and op.problem):
            self.tolerances[key] = report.choice
        self.set_choice(entry.case.target, None if is_hand_set(report.choice) else report.choice)
        self._update_report(entry, report)

    def _update_report(self, entry: Entry, report: Report) -> None:
        self.update_entry(entry, report.with_diagnoses(entry.report.diagnoses if entry.report else {}))

    async def _describe_engine(self) -> None:
        machine = await self.tasks.call(self.engines.machine)
        if isinstance(machine, ErrorInfo):
            self.notified.emit(f"{machine.message} The log has more.")
            return
        self.machine = machine
        self.machine_changed.emit()
        catalog = await self.tasks.call(self.engines.describe)
        if not isinstance(catalog, ErrorInfo):
            opened = {target: op for target, op in self.ops.items() if not op.is_built_in}
            self.ops = {op.target: op for op in catalog.ops} | opened
            self.ops_changed.emit()

    async def _open(self, case: Case, then: Callable[[OpInfo], None], keep_result: bool, stop: threading.Event) -> None:
        with self._ending_job():
            catalog = await self.tasks.call(
                partial(self.engines.describe, case, Place(host=case.host), self.timeout, stop)
            )
        if not isinstance(catalog, ErrorInfo):
            self.ops[case.target] = catalog.ops[0]
            self.ops_changed.emit()
            then(catalog.ops[0])
        elif self.report and (catalog.kind == "connection" or (keep_result and catalog.kind != "stopped")):
            self._keep_shown(catalog)
        else:
            self._record(case, catalog, show=True)

    def _keep_shown(self, error: ErrorInfo) -> None:
        self.outdated_by = error
        self.log.append(str(error))
        self.shown_changed.emit()

    def _show_opened(self, name: str, then: Callable[[OpInfo, Case], None], found: Saved | Report | ErrorInfo) -> None:
        if isinstance(found, ErrorInfo):
            self._record(Case(name), found, show=True)
            return
        report, notes = (found.report, found.notes) if isinstance(found, Saved) else (found, "")
        op, ran = without_code(report.run), report.run.case
        # A saved case loses its files and its host, so that opening it can never run its code.
        case = Case(op.target, ran.preset, dtype=ran.dtype, seed=ran.seed) if report.run.file else ran
        self.ops[op.target] = op
        self.ops_changed.emit()
        then(op, case)
        self._record(case, report, show=True, notes=notes)

    async def _run_job(self, job: Callable[[], T], then: Callable[[T | ErrorInfo], None]) -> None:
        with self._ending_job():
            result = await self.tasks.call(job)
        then(result)

    def _call(self, function: Callable[[], None]) -> None:
        function()

    def _record_all(self, case: Case, results: list[Report | ErrorInfo] | ErrorInfo) -> list[Entry]:
        results = [results] if isinstance(results, ErrorInfo) else results
        entries = [self._record(each.run.case if isinstance(each, Report) else case, each) for each in results]
        return [entry for entry in entries if entry]

    async def _run(self, case: Case, stop: threading.Event) -> None:
        choice = self.choice_for(case)
        with self._ending_job():
            run = partial(self.engines.run_every_case, case, choice, self.timeout, self.progressed.emit, stop)
            results = await self.tasks.call(run)
        if case.host:
            self.machine_changed.emit()  # The worker has now reported its devices.
        if isinstance(results, ErrorInfo) and results.kind == "connection" and self.report:
            self._keep_shown(results)
        elif ended := self._record_all(case, results):
            worst = worst_of(ended)
            if case.target == self.target:
                self.show(worst)
                self.run_finished.emit(worst)
            if case.target != self.target or len(ended) > 1:
                count = f"{sum(entry.verdict == 'pass' for entry in ended)} of {len(ended)} cases pass"
                self.notified.emit(f"{worst.name} has finished: {count if len(ended) > 1 else worst.verdict}.")
        if not case.host:
            self.engines.connection(case.place)  # If the run killed the engine, the next one warms up now.

    def _begin_job(self, text: str) -> threading.Event:
        self._stop = threading.Event()
        self.busy_changed.emit()
        self.progressed.emit(Progress(text))
        return self._stop

    @contextmanager
    def _ending_job(self) -> Iterator[None]:
        try:
            yield
        finally:
            self._stop = None
            self.busy_changed.emit()
        self.tasks.start(self._start_waiting())

    async def _start_waiting(self) -> None:
        while self._waiting and not self.busy:
            self._waiting.popleft()()

    def _record(self, case: Case, result: Report | ErrorInfo, show: bool = False, notes: str = "") -> Entry | None:
        if isinstance(result, ErrorInfo) and result.kind == "stopped":
            self.notified.emit(result.message)
            return None
        name = self.ops[case.target].name if case.target in self.ops else Path(short(case.target)).name
        entry = self.history.add(name, case, result, notes)
        for old in self.history.trim([self.shown, self.pinned[0] if self.pinned else None]):
            self.entry_dropped.emit(old)
        heading = f"Run {entry.number}, {name}"
        if isinstance(result, ErrorInfo):
            self.log.append(f"{heading}: error. {result}")
        else:
            self.log.extend(f"{heading}, {j.candidate}: {j.verdict}. {j.error or j.summary}" for j in result.judgements)
        self.entry_changed.emit(entry)
        if show:
            self.show(entry)
        return entry
