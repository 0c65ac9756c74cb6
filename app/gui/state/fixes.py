"""Writes a proven fix into the user's file when asked to, and takes it out again."""

from pathlib import Path

from PySide6.QtCore import QObject, Signal

from kernelscope.gui.state.session import Session
from kernelscope.schema.case import Case
from kernelscope.schema.errors import RunError
from kernelscope.storage import patching


class Fixes(QObject):
    applied = Signal(object)  # the case, which is to be run again
    undone = Signal(object)
    refused = Signal(str)

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._done: list[tuple[Case, patching.Applied]] = []

    def why_not(self) -> str | None:
        """Returns why the shown fix cannot be applied from here."""
        report, fix = self._session.report, self._session.localisation.fix
        if not (report and fix):
            return "There is no fix."
        if report.run.file:  # Whoever made the saved run chose what it would write, and where.
            return "A saved run changes no file. Run the case itself to apply its fix."
        if fix.file not in report.run.files:
            return "Only a file that the case has loaded can be changed from here. Copy the diff to apply it yourself."
        return None

    @property
    def can_undo(self) -> bool:
        shown = self._session.shown
        return bool(self._done and shown and self._done[-1][0].target == shown.case.target)

    def apply(self) -> None:
        session, fix = self._session, self._session.localisation.fix
        if self.why_not() or session.busy or not (fix and session.shown and session.candidate):
            return
        try:
            self._done.append((session.shown.case, patching.apply_fix(fix, Path(fix.file))))
        except RunError as error:
            self.refused.emit(error.info.message)
            return
        session.pinned = session.shown, session.candidate
        self.applied.emit(session.shown.case)

    def undo(self) -> None:
        if self.can_undo and not self._session.busy:
            try:
                patching.undo(self._done[-1][1])
            except RunError as error:
                self.refused.emit(error.info.message)
                return
            self._done.pop()
            assert self._session.shown
            self.undone.emit(self._session.shown.case)  # The user may have chosen another dtype or other sizes since.
