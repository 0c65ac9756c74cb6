"""Keeps a whole model's result at hand while its calls are opened one by one."""

from PySide6.QtCore import QObject, Signal

from kernelscope.gui.state.history import Entry
from kernelscope.gui.state.session import Session
from kernelscope.reporting.module_tree import ModuleTree
from kernelscope.schema.models import CallId, ModelInfo


class ModelRuns(QObject):
    opening = Signal()
    module_chosen = Signal()

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.module: str | None = None  # that the user has chosen in the tree
        self._tree: ModuleTree | None = None

    @property
    def entry(self) -> Entry | None:
        """Returns the shown run if it is a whole model's, or else the one whose call it is."""
        shown = self._session.shown
        if shown is None or (shown.report and shown.report.run.model) or not shown.case.call:
            return shown if shown and shown.report and shown.report.run.model else None
        whole = shown.case.changed(call=None, layers=True)
        earlier = (each for each in reversed(self._session.history.entries) if each.number < shown.number)
        return next((each for each in earlier if each.case == whole and each.report and each.report.run.model), None)

    @property
    def model(self) -> ModelInfo | None:
        entry = self.entry
        return entry.report.run.model if entry and entry.report else None

    @property
    def tree(self) -> ModuleTree | None:
        """Returns the same object for as long as the model is the same."""
        if (model := self.model) and not (self._tree and self._tree.model is model):
            self._tree = ModuleTree(model)
        return self._tree if model else None

    @property
    def shown_call(self) -> CallId | None:
        shown, model = self._session.shown, self.model
        return None if not (shown and model) else CallId.parse(shown.case.call) if shown.case.call else model.shown

    def choose_module(self, name: str) -> None:
        self.module = name
        self.module_chosen.emit()

    def open_call(self, call: CallId) -> None:
        """Only metrics were kept, so the engine runs the model again as far as this call."""
        session, entry, model = self._session, self.entry, self.model
        if not (entry and entry.report and model):
            return
        case = entry.case.changed(call=str(call))
        opened = (each for each in session.history.entries if each.number > entry.number and each.case == case)
        if known := entry if call == model.shown else next(opened, None):
            session.show(known)
        elif entry.report.run.file or entry.report.run.scripted:
            how = f'check_model(..., call="{call}")' if entry.report.run.scripted else f"--call {call}"
            session.notified.emit(f"This run holds only {model.shown}. For another call, use {how}.")
            return
        elif session.busy:
            session.notified.emit("The engine is busy.")
            return
        else:
            session.run(case)
        self.opening.emit()
