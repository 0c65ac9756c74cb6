"""Runs the experiments that follow a failing run. Any job that the user starts cancels them."""

import threading
from functools import partial

from msgspec.structs import replace
from PySide6.QtCore import QObject, Signal

from kernelscope.gui.state.history import Entry
from kernelscope.gui.state.session import Session
from kernelscope.schema.errors import ErrorInfo
from kernelscope.schema.progress import Progress

LONGER_BUDGET = 300.0  # seconds


class DiagnosisRunner(QObject):
    changed = Signal()
    _progressed = Signal(object, str, object)

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._stop: threading.Event | None = None
        self.entry: Entry | None = None  # the run that is being diagnosed
        self._passed: Entry | None = None  # the latest run, while it has needed no experiments
        self.progress, self.budget = Progress(""), 0.0
        session.run_finished.connect(self._start)
        session.shown_changed.connect(self._start_if_now_failing)
        session.stopping.connect(self.stop)
        session.busy_changed.connect(lambda: self.stop() if session.busy else None)
        self._progressed.connect(self._take_progress)

    def stop(self) -> None:
        if self._stop:
            self._stop.set()

    def search_longer(self) -> None:
        """Diagnoses the shown candidate again, with more time for a fix."""
        session = self._session
        if session.shown and session.candidate and not (session.busy or self.entry):
            self._begin(session.shown, [session.candidate], LONGER_BUDGET)

    def _start_if_now_failing(self) -> None:
        """A loose tolerance may have passed a fault that a tighter one shows."""
        session, entry = self._session, self._passed
        if entry and entry is session.shown and not (session.busy or session.outdated_by or self.entry):
            self._start(entry)

    def _start(self, entry: Entry) -> None:
        self._passed = entry
        if entry.report and (due := entry.report.awaiting_experiments()) and self._session.experiment_budget:
            self._passed = None
            due.sort(key=lambda name: name != self._session.candidate)
            self._begin(entry, due, self._session.experiment_budget)

    def _begin(self, entry: Entry, candidates: list[str], budget: float) -> None:
        self._stop, self.entry, self.progress, self.budget = threading.Event(), entry, Progress("Starting"), budget
        self._session.tasks.start(self._diagnose(entry, candidates, budget, self._stop))
        self.changed.emit()

    async def _diagnose(self, entry: Entry, candidates: list[str], budget: float, stop: threading.Event) -> None:
        session = self._session
        assert entry.report
        for name in candidates:
            if stop.is_set():
                break
            note = partial(self._progressed.emit, entry, name)
            found = await session.tasks.call(partial(session.engines.diagnose, entry.report, name, budget, note, stop))
            known = replace(entry.report.diagnoses[name], preliminary=False)
            diagnosis = replace(known, unfinished=found.message) if isinstance(found, ErrorInfo) else found
            session.update_entry(entry, entry.report.with_diagnoses({name: diagnosis}))
        if self._stop is stop:
            self._stop = self.entry = None
            self.changed.emit()

    def _take_progress(self, entry: Entry, candidate: str, progress: Progress) -> None:
        if entry is self.entry and entry.report and progress.diagnosis and progress.text != self.progress.text:
            self.progress, known, found = progress, entry.report.diagnoses[candidate], progress.diagnosis
            # Findings and suspects are shown as soon as there are any, so that the card agrees with the experiments.
            localisation = found.localisation if found.localisation.suspects else known.localisation
            updated = replace(known, findings=found.findings or known.findings, localisation=localisation)
            if updated != known:
                self._session.update_entry(entry, entry.report.with_diagnoses({candidate: updated}))
            self.changed.emit()
