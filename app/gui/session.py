"""The window's state, apart from its widgets: the kernels, the runs so far, and which one is shown."""

import collections
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from PySide6.QtCore import QObject, Signal

from kernelscope.gui.tasks import Latest, Tasks
from kernelscope.model.case import DEFAULT_TIMEOUT, Case
from kernelscope.model.faults import Fault
from kernelscope.model.machine import AUTO, Machine
from kernelscope.model.ops import OpInfo, cached_catalog
from kernelscope.model.progress import Progress
from kernelscope.model.report import Judgement, Report, Verdict
from kernelscope.model.rules import Tolerance
from kernelscope.worker.client import Engines
from kernelscope.worker.postmortem import is_stack_dump
from kernelscope.worker.protocol import Judge

LOG_LINES = 5000


@dataclass(eq=False)
class Entry:
    """A run in the history."""

    number: int
    name: str
    case: Case
    result: Report | Fault

    @property
    def report(self) -> Report | None:
        return self.result if isinstance(self.result, Report) else None

    @property
    def verdict(self) -> Verdict:
        return self.report.verdict if self.report else "error"


class Session(QObject):
    ops_changed = Signal()
    machine_changed = Signal()
    busy_changed = Signal()
    progressed = Signal(object)
    entry_changed = Signal(object)  # added, or judged anew
    shown_changed = Signal()
    noticed = Signal(str)

    def __init__(self, store_folder: Path, engines: Engines | None = None) -> None:
        super().__init__()
        self.log: collections.deque[str] = collections.deque(maxlen=LOG_LINES)  # lines that no view has taken yet
        self.engines = engines or Engines(store_folder, on_log=self._log_line)
        self.engines.connection()  # it imports torch while the window is being built
        self.tasks = Tasks()
        self.ops = {op.target: op for op in cached_catalog().ops}
        self.machine: Machine | None = None
        self.entries: list[Entry] = []
        self.target: str | None = None  # the kernel that the user has chosen
        self.shown: Entry | None = None
        self.candidate: str | None = None
        self.timeout = DEFAULT_TIMEOUT
        self._stop: threading.Event | None = None
        self._judging = self.latest()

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
    def fault(self) -> Fault | None:
        """Why there is nothing to look at."""
        if self.shown and isinstance(self.shown.result, Fault):
            return self.shown.result
        return self.judgement.fault if self.judgement else None

    def latest(self) -> Latest:
        return Latest(self.tasks, lambda fault: self.noticed.emit(fault.message))

    def last_entry(self, target: str) -> Entry | None:
        return next((entry for entry in reversed(self.entries) if entry.case.target == target), None)

    def start(self) -> None:
        self.tasks.start(self._meet_engine())

    def open(self, target: str, then: Callable[[OpInfo], None]) -> None:
        """Makes a target known. A file is read again, which runs it."""
        if target in self.ops and not target.endswith(".py"):
            then(self.ops[target])
        elif not self.busy:
            self.tasks.start(self._open(target, then, self._begin(f"Loading {Path(target).name}")))

    def run(self, case: Case) -> None:
        if not self.busy:
            self.tasks.start(self._run(case, self._begin("Starting")))

    def stop(self) -> None:
        if self._stop:
            self._stop.set()

    def show(self, entry: Entry | None) -> None:
        self.shown = entry
        # The candidate that most needs looking at; among equals, the one that was being looked at.
        report = self.report
        gravest = [each.candidate for each in report.judgements if each.verdict == report.verdict] if report else []
        self.candidate = self.candidate if self.candidate in gravest else next(reversed(gravest), None)
        self.shown_changed.emit()

    def choose_candidate(self, name: str) -> None:
        self.candidate = name
        self.shown_changed.emit()

    def next_candidate(self) -> None:
        if self.report and self.candidate:
            names = self.report.run.case.candidates
            self.choose_candidate(names[(names.index(self.candidate) + 1) % len(names)])

    def tune(self, tolerance: Tolerance | None) -> None:
        """Judges the shown run again, from its kept tensors. None goes back to the op's rule."""
        entry, report = self.shown, self.report
        if entry and report:
            look = partial(self.engines.look, report.run.case.device, Judge(report.run.id, tolerance), Report)
            self._judging.ask(look, partial(self._judged, entry))

    def close(self) -> None:
        self.stop()
        self.tasks.close()
        self.engines.close()

    def _log_line(self, line: str) -> None:
        if not is_stack_dump(line):
            self.log.append(line)

    def _judged(self, entry: Entry, report: Report) -> None:
        entry.result = report
        self.entry_changed.emit(entry)
        if entry is self.shown:
            self.shown_changed.emit()

    async def _meet_engine(self) -> None:
        machine = await self.tasks.call(self.engines.machine)
        if isinstance(machine, Fault):
            self.noticed.emit(f"{machine.message} The log has more.")
            return
        self.machine = machine
        self.machine_changed.emit()
        catalog = await self.tasks.call(self.engines.describe)
        if not isinstance(catalog, Fault):
            files = {target: op for target, op in self.ops.items() if target.endswith(".py")}
            self.ops = {op.target: op for op in catalog.ops} | files
            self.ops_changed.emit()

    async def _open(self, target: str, then: Callable[[OpInfo], None], stop: threading.Event) -> None:
        try:
            catalog = await self.tasks.call(partial(self.engines.describe, target, AUTO, self.timeout, stop))
        finally:
            self._end()
        if isinstance(catalog, Fault):
            self._record(Case(target), catalog, show=True)
        else:
            self.ops[target] = catalog.ops[0]
            self.ops_changed.emit()
            then(catalog.ops[0])

    async def _run(self, case: Case, stop: threading.Event) -> None:
        # A tolerance that is being tuned stays while the same kernel is run again in the same dtype.
        shown = self.report
        same = shown and (shown.run.case.target, shown.run.case.dtype) == (case.target, case.dtype)
        tolerance = shown.tolerance if shown and same else None
        try:
            run = partial(self.engines.run, case, tolerance, self.timeout, self.progressed.emit, stop)
            result = await self.tasks.call(run)
        finally:
            self._end()
        self._record(result.run.case if isinstance(result, Report) else case, result, show=case.target == self.target)
        self.engines.connection(case.device)  # if the run cost an engine, the next one warms up now

    def _begin(self, text: str) -> threading.Event:
        self._stop = threading.Event()
        self.busy_changed.emit()
        self.progressed.emit(Progress(text))
        return self._stop

    def _end(self) -> None:
        self._stop = None
        self.busy_changed.emit()

    def _record(self, case: Case, result: Report | Fault, show: bool) -> None:
        if isinstance(result, Fault) and result.kind == "stopped":
            self.noticed.emit(result.message)
            return
        name = self.ops[case.target].name if case.target in self.ops else Path(case.target).name
        entry = Entry(len(self.entries) + 1, name, case, result)
        self.entries.append(entry)
        heading = f"Run {entry.number}, {name}"
        if isinstance(result, Fault):
            self.log.append(f"{heading}: error. {result}")
        else:
            self.log.extend(f"{heading}, {j.candidate}: {j.verdict}. {j.fault or j.summary}" for j in result.judgements)
        self.entry_changed.emit(entry)
        if show:
            self.show(entry)
        else:
            self.noticed.emit(f"{heading}, has finished: {entry.verdict}.")
