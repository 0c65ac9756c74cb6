"""Opens cases and files, remembers the recent ones, and runs a case again when one of its files is saved."""

from collections.abc import Callable, Sequence
from functools import partial
from os.path import abspath

from kernelscope.gui.form.case_form import CaseForm
from kernelscope.gui.state.file_watcher import FileWatcher
from kernelscope.gui.state.session import Session
from kernelscope.gui.state.settings import Preferences
from kernelscope.schema import targets
from kernelscope.schema.case import Case
from kernelscope.schema.machine import Place
from kernelscope.schema.ops import OpInfo
from kernelscope.storage.assertion_folder import holds_assertions
from kernelscope.storage.run_file import is_saved_run

_MAX_RECENT = 10


class CaseLoader:
    def __init__(
        self,
        session: Session,
        form: CaseForm,
        preferences: Preferences,
        show: Callable[[OpInfo, Case], None],
        show_assertions: Callable[[str], None],
    ) -> None:
        self._show_assertions = show_assertions
        self._session, self._form, self._preferences, self._show = session, form, preferences, show
        self._unopened: Case | None = None  # a case that failed to load, retried when its file is saved
        self._watcher = FileWatcher()
        self._watcher.saved.connect(self._reload)
        form.reload_requested.connect(partial(self.open, run=False))
        for signal in (form.changed, session.shown_changed):
            signal.connect(self._watch)

    def open_files(self, specs: Sequence[str]) -> None:
        """Opens files. A matching pair is one case, and a single file completes a case that lacks its candidate."""
        lacks_candidate = self._form.op.target in self._session.ops and not self._form.draft.candidates
        if pair := targets.as_pair(specs):
            self.open(Case(pair[0], candidates=(pair[1],)))
        elif len(specs) == 1 and lacks_candidate and targets.as_pair([self._form.op.target, *specs]):
            self.open_files([self._form.op.target, *specs])
        else:
            for spec in specs:
                self.open(Case(spec))

    def open(self, case: Case, run: bool = True) -> None:
        if holds_assertions(case.target):
            self._show_assertions(case.target)
            return
        saved = is_saved_run(case.target)
        case = Case(abspath(case.target)) if saved else case.with_absolute_paths()
        if self._form.place.host and case.place == Place():  # An opened file runs on the chosen worker.
            case = case if saved else case.at(self._form.place)
        if case.files() or saved:
            others = [each for each in self._preferences.recent if each.target != case.target]
            self._preferences.recent = [case, *others][:_MAX_RECENT]
        if saved:
            self._session.open_saved(case.target, self._show)
            return
        self._unopened = case
        self._watcher.mark_read(case.files())
        self._session.open(case, partial(self._opened, case, run))

    def _opened(self, case: Case, run: bool, op: OpInfo) -> None:
        self._unopened = None
        self._show(op, case)
        if run:
            # The form's case is not used, since its preset is a guess until the engine has found its devices.
            sizes = {name: value for name, value in case.sizes.items() if name in op.sizes}
            self._session.run(case.changed(sizes=sizes).at(self._form.place))

    def _reload(self) -> None:
        if self._preferences.live:
            case = self._current()
            self._session.stop()
            self._session.open(case, partial(self._opened, case, True), keep_result=True)

    def _current(self) -> Case:
        failed = self._unopened and self._session.shown and self._session.shown.case.target == self._unopened.target
        return self._unopened if self._unopened and failed else self._form.draft

    def _watch(self) -> None:
        case, session = self._current(), self._session
        op, report = session.ops.get(case.target), session.report
        read = report.run.files if report and report.run.case.target == case.target else ()
        with_errors = [
            error.location.file for error in (session.error, session.outdated_by) if error and error.location
        ]
        self._watcher.watch([*case.files(), *(op.files if op else ()), *read, *with_errors] if case.files() else [])
