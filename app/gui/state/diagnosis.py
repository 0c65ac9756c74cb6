"""Runs the experiments that follow a failing run. Any job that the user starts cancels them."""

import threading
from functools import partial

from msgspec.structs import replace
from PySide6.QtCore import QObject, Signal

from kernelscope.gui.state.history import Entry
from kernelscope.gui.state.session import Session
from kernelscope.schema.errors import ErrorInfo
from kernelscope.schema.progress import Progress


class DiagnosisRunner(QObject):
    changed = Signal()
    _progressed = Signal(object)

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._stop: threading.Event | None = None
        self.entry: Entry | None = None  # the run that is being diagnosed
        self.progress = Progress("")
        session.run_finished.connect(self._start)
        session.stopping.connect(self.stop)
        session.busy_changed.connect(lambda: self.stop() if session.busy else None)
        self._progressed.connect(self._take_progress)

    def stop(self) -> None:
        if self._stop:
            self._stop.set()

    def _start(self, entry: Entry) -> None:
        if entry.report and entry.report.awaiting_experiments() and self._session.experiment_budget:
            self._stop, self.entry, self.progress = threading.Event(), entry, Progress("Starting")
            self._session.tasks.start(self._diagnose(entry, self._stop))
            self.changed.emit()

    async def _diagnose(self, entry: Entry, stop: threading.Event) -> None:
        session = self._session
        assert entry.report
        for name in sorted(entry.report.awaiting_experiments(), key=lambda name: name != session.candidate):
            if stop.is_set():
                break
            work = partial(
                session.engines.diagnose, entry.report, name, session.experiment_budget, self._progressed.emit, stop
            )
            found = await session.tasks.call(work)
            known = replace(entry.report.diagnoses[name], preliminary=False)
            diagnosis = replace(known, unfinished=found.message) if isinstance(found, ErrorInfo) else found
            session.update_entry(entry, entry.report.with_diagnoses({name: diagnosis}))
        if self._stop is stop:
            self._stop = self.entry = None
            self.changed.emit()

    def _take_progress(self, progress: Progress) -> None:
        if self.entry and progress.diagnosis and progress.text != self.progress.text:
            self.progress = progress
            self.changed.emit()
