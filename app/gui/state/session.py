"""The window's state, apart from its widgets: the kernels, the runs so far, and which one is shown."""

import collections
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

from PySide6.QtCore import QObject, Signal

from kernelscope.gui.state.history import Entry, History, worst_of
from kernelscope.gui.state.tasks import Latest, Tasks
from kernelscope.reporting.changes import Result
from kernelscope.schema.case import DEFAULT_BUDGET, DEFAULT_TIMEOUT, Case
from kernelscope.schema.errors import STOPPED, ErrorInfo
from kernelscope.schema.findings import Finding
from kernelscope.schema.machine import AUTO, Machine, Place
from kernelscope.schema.ops import OpInfo, cached_catalog, without_code
from kernelscope.schema.progress import Progress
from kernelscope.schema.report import Judgement, Report, RunInfo
from kernelscope.schema.rules import Choice, Tolerance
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
    entry_changed = Signal(object)  # added, or judged anew
    entry_dropped = Signal(object)
    shown_changed = Signal()
    noticed = Signal(str)
    ran = Signal(object)  # an entry that has just been run, and is shown
    stopping = Signal()
    _suite_result = Signal(object)  # from a worker thread: what is to be done on this one

    def __init__(self, run_folder: Path, engines: Engines | None = None) -> None:
        super().__init__()
        self.log: collections.deque[str] = collections.deque(maxlen=LOG_LINES)  # lines that no view has taken yet
        self.engines = engines or Engines(run_folder, on_log=self._log_line)
        self.engines.connection()  # it imports torch while the window is being built
        self.tasks = Tasks()
        self.ops = {op.target: op for op in cached_catalog().ops}
        self.machine: Machine | None = None
        self.history = History()
        self.target: str | None = None  # the kernel that the user has chosen
        self.shown: Entry | None = None
        self.candidate: str | None = None
        self.pinned: tuple[Entry, str] | None = None  # and its candidate
        self.spread_over: list[str] = []  # the workers that share suites and sweeps
        self.timeout, self.explain = DEFAULT_TIMEOUT, DEFAULT_BUDGET
        self.outdated: ErrorInfo | None = None  # why the result that is shown is not the one that was last asked for
        self.tolerances: dict[str, Tolerance] = {}  # tuned by hand, and kept between starts; by dtype and target
        self._choices: dict[str, Choice] = {}  # other rules, and the command line's tolerance; by target
        self._stop: threading.Event | None = None
        self._waiting: collections.deque[Callable[[], None]] = collections.deque()
        self._judging, self._judging_pinned = self.latest(), self.latest()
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
    def error(self) -> ErrorInfo | None:
        """Why there is nothing to look at."""
        if self.shown and isinstance(self.shown.result, ErrorInfo):
            return self.shown.result
        return self.judgement.error if self.judgement else None

    @property
    def result(self) -> Result | None:
        return self.shown.of(self.candidate) if self.shown and self.candidate else None

    @property
    def pinned_result(self) -> Result | None:
        return self.pinned[0].of(self.pinned[1]) if self.pinned else None

    @property
    def op(self) -> OpInfo | None:
        """That of the shown run, if it can be run again."""
        op = self.ops.get(self.shown.case.target) if self.shown else None
        return op if op and not op.problem else None

    def pin(self) -> None:
        """Or unpin, if this is the one that is pinned."""
        if self.shown and self.candidate:
            self.pinned = None if self.pinned == (self.shown, self.candidate) else (self.shown, self.candidate)
            self.noticed.emit("Pinned. Compare sets any other run against it." if self.pinned else "Unpinned.")
            self.shown_changed.emit()

    def query(self, run: RunInfo, query: Query, answer: type[Answer]) -> Callable[[], Answer]:
        """To be asked on a worker thread."""
        return partial(self.engines.query_run, run, query, answer)

    def places(self, stop: threading.Event) -> list[Place]:
        """For a suite or a sweep. It blocks while the workers start."""
        return places_of(self.engines, self.spread_over, AUTO, stop)

    def latest(self) -> Latest:
        return Latest(self.tasks, lambda failure: self.noticed.emit(failure.message))

    def start(self) -> None:
        self.tasks.start(self._meet_engine())

    def open(self, case: Case, then: Callable[[OpInfo], None], keep_result: bool = False) -> None:
        """Makes the case's op known. Its files are read again, which runs them."""
        if self.busy:
            self._waiting.append(partial(self.open, case, then, keep_result))
        elif case.target in self.ops and not (case.files() or case.reference or self.ops[case.target].files):
            then(self.ops[case.target])
        else:
            self.tasks.start(self._open(case, then, keep_result, self._begin(f"Loading {short(case.target)}")))

    def adopt(self, path: Path, then: Callable[[OpInfo, Case], None]) -> None:
        """Shows a run that a script has put among the engine's cached ones."""

        def read(_: threading.Event) -> Report:
            with run_file.reading(str(path), cached=True) as (saved, _archive):
                return saved.report

        self.work("Opening the run", read, partial(self._adopt, "A script's run", then))

    def open_saved(self, path: str, then: Callable[[OpInfo, Case], None]) -> None:
        if self.busy:
            self._waiting.append(partial(self.open_saved, path, then))
        else:
            self.work(f"Opening {Path(path).name}", lambda _: self.engines.open(path), partial(self._adopt, path, then))

    def set_choice(self, target: str, choice: Choice) -> None:
        self._choices[target] = choice

    def calibrate(self, seeds: int, then: Callable[[Suggestion | None], None]) -> None:
        if self.report and self.candidate and not self.busy:
            case = self.report.run.case_of(self.candidate)
            work = partial(self.engines.calibrate, case, seeds, self.timeout, self.progressed.emit)
            self.work(
                "Calibrating",
                work,
                lambda found: self.noticed.emit(found.message) if isinstance(found, ErrorInfo) else then(found),
            )

    def work(self, text: str, job: Callable[[threading.Event], T], then: Callable[[T | ErrorInfo], None]) -> None:
        """Any job that keeps the engine busy. It runs on a worker thread, and is given the event that stops it."""
        if not self.busy:
            self.tasks.start(self._work(partial(job, self._begin(text)), then))

    def choice_for(self, case: Case) -> Choice:
        op = self.ops[case.target]
        dtype = case.dtype or op.presets[case.preset or op.default_preset(case.device)].dtype
        return self._choices.get(case.target) or self.tolerances.get(f"{dtype} {case.target}")

    def amend(self, entry: Entry, report: Report) -> None:
        entry.result = report
        self.entry_changed.emit(entry)
        if entry is self.shown or (self.pinned and entry is self.pinned[0]):
            self.shown_changed.emit()

    def run(self, case: Case) -> None:
        if not self.busy:
            self.tasks.start(self._run(case, self._begin("Starting")))

    def run_suite(self, cases: Sequence[Case], each: Callable[[int, Entry], None]) -> None:
        """Under the default rule. `each` gets a case's position and its worst result, as that comes in."""

        def take(position: int, results: list[Report | ErrorInfo] | ErrorInfo) -> None:
            each(position, worst_of(self._record_all(cases[position], results)))

        def job(stop: threading.Event) -> str:
            run = partial(self.engines.run_every_case, timeout=self.timeout, stop=stop)
            for done, result in enumerate(spread(self.engines, cases, self.places(stop), run, stop), 1):
                self._suite_result.emit(partial(take, *result))
                self.progressed.emit(Progress(f"{done} of {len(cases)} cases", done / len(cases)))
            return STOPPED.message if stop.is_set() else "The suite has finished."

        self.work("Starting the suite", job, lambda end: self.noticed.emit(str(end)))

    def stop(self) -> None:
        self.stopping.emit()
        if self._stop:
            self._stop.set()

    def show(self, entry: Entry | None) -> None:
        self.shown, self.outdated = entry, None
        # The candidate that most needs looking at; among equals, the one that was being looked at.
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

    def tune(self, choice: Choice) -> None:
        """Judges the shown run again, from its kept tensors. None goes back to the op's rule."""
        entry, report = self.shown, self.report
        if entry and report:
            query = self.query(report.run, Judge(report.run.id, choice), Report)
            self._judging.ask(query, partial(self._judged, entry))
            pinned = self.pinned[0] if self.pinned and self.pinned[0] is not entry else None
            # Or the two would differ by their rules, and not by their kernels.
            if pinned and pinned.report and pinned.report.run.name == report.run.name and not pinned.report.run.kept:
                query = self.query(pinned.report.run, Judge(pinned.report.run.id, choice), Report)
                self._judging_pinned.ask(query, partial(self._rejudged, pinned))

    def close(self) -> None:
        self.stop()
        self.tasks.close()
        self.engines.close()

    def _log_line(self, line: str) -> None:
        if not is_stack_dump(line):
            self.log.append(line)

    def _judged(self, entry: Entry, report: Report) -> None:
        key = f"{entry.case.dtype} {entry.case.target}"
        self.tolerances.pop(key, None)
        op = self.ops.get(entry.case.target)
        if report.tolerance and not (op and op.problem):  # a script's run will not come again
            self.tolerances[key] = report.tolerance
        self.set_choice(entry.case.target, None if report.tolerance else report.choice)
        self._rejudged(entry, report)

    def _rejudged(self, entry: Entry, report: Report) -> None:
        self.amend(entry, report.with_diagnoses(entry.report.diagnoses if entry.report else {}))

    async def _meet_engine(self) -> None:
        machine = await self.tasks.call(self.engines.machine)
        if isinstance(machine, ErrorInfo):
            self.noticed.emit(f"{machine.message} The log has more.")
            return
        self.machine = machine
        self.machine_changed.emit()
        catalog = await self.tasks.call(self.engines.describe)
        if not isinstance(catalog, ErrorInfo):
            opened = {target: op for target, op in self.ops.items() if op.files or op.problem}
            self.ops = {op.target: op for op in catalog.ops} | opened
            self.ops_changed.emit()

    async def _open(self, case: Case, then: Callable[[OpInfo], None], keep_result: bool, stop: threading.Event) -> None:
        with self._ending():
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

    def _keep_shown(self, failure: ErrorInfo) -> None:
        self.outdated = failure
        self.log.append(str(failure))
        self.shown_changed.emit()

    def _adopt(self, name: str, then: Callable[[OpInfo, Case], None], found: Saved | Report | ErrorInfo) -> None:
        if isinstance(found, ErrorInfo):
            self._record(Case(name), found, show=True)
            return
        report, notes = (found.report, found.notes) if isinstance(found, Saved) else (found, "")
        op, ran = without_code(report.run), report.run.case
        # Nothing of a saved case that names a file or a host, so that nothing here can come to run it.
        case = Case(op.target, ran.preset, dtype=ran.dtype, seed=ran.seed) if report.run.file else ran
        self.ops[op.target] = op
        self.ops_changed.emit()
        then(op, case)
        self._record(case, report, show=True, notes=notes)

    async def _work(self, job: Callable[[], T], then: Callable[[T | ErrorInfo], None]) -> None:
        with self._ending():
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
        with self._ending():
            run = partial(self.engines.run_every_case, case, choice, self.timeout, self.progressed.emit, stop)
            results = await self.tasks.call(run)
        if case.host:
            self.machine_changed.emit()  # it has said what it has
        if isinstance(results, ErrorInfo) and results.kind == "connection" and self.report:
            self._keep_shown(results)
        elif ended := self._record_all(case, results):
            worst = worst_of(ended)
            if case.target == self.target:
                self.show(worst)
                self.ran.emit(worst)
            if case.target != self.target or len(ended) > 1:
                count = f"{sum(entry.verdict == 'pass' for entry in ended)} of {len(ended)} cases pass"
                self.noticed.emit(f"{worst.name} has finished: {count if len(ended) > 1 else worst.verdict}.")
        if not case.host:
            self.engines.connection(case.place)  # if the run cost an engine, the next one warms up now

    def _begin(self, text: str) -> threading.Event:
        self._stop = threading.Event()
        self.busy_changed.emit()
        self.progressed.emit(Progress(text))
        return self._stop

    @contextmanager
    def _ending(self) -> Iterator[None]:
        try:
            yield
        finally:
            self._stop = None
            self.busy_changed.emit()
        self.tasks.start(self._take_waiting())

    async def _take_waiting(self) -> None:
        while self._waiting and not self.busy:
            self._waiting.popleft()()

    def _record(self, case: Case, result: Report | ErrorInfo, show: bool = False, notes: str = "") -> Entry | None:
        if isinstance(result, ErrorInfo) and result.kind == "stopped":
            self.noticed.emit(result.message)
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
