"""The main window lays out the docks, and connects the kernel list and the form to the session."""

import gc
from collections.abc import Sequence
from importlib.resources import files
from os.path import isdir, isfile

from PySide6.QtCore import Qt
from PySide6.QtGui import QAction, QCloseEvent, QDragEnterEvent, QDropEvent, QIcon, QKeySequence
from PySide6.QtWidgets import QDockWidget, QMainWindow, QProgressBar, QTabWidget, QWidget

from kernelscope.gui.form.case_form import CaseForm
from kernelscope.gui.shell import menus
from kernelscope.gui.shell.case_loader import CaseLoader
from kernelscope.gui.shell.exporter import Exporter
from kernelscope.gui.shell.kernel_list import KernelList
from kernelscope.gui.shell.log import LogPane
from kernelscope.gui.shell.presentation import PresentationMode
from kernelscope.gui.shell.results import Results
from kernelscope.gui.shell.run_list import RunList
from kernelscope.gui.shell.welcome import Demo
from kernelscope.gui.state.history import Entry
from kernelscope.gui.state.session import Session
from kernelscope.gui.state.settings import Settings
from kernelscope.gui.views.assertions.view import AssertionsView
from kernelscope.gui.views.suite.view import SuiteView
from kernelscope.gui.widgets import dialogs, theme
from kernelscope.gui.widgets.basic import DIM, label, tip
from kernelscope.schema.case import Case
from kernelscope.schema.errors import RunError
from kernelscope.schema.ops import FIXED, OPENING_EXAMPLE, OpInfo, unopened
from kernelscope.schema.progress import Progress
from kernelscope.schema.rules import Choice
from kernelscope.storage.assertion_folder import holds_assertions

_LEFT, _BOTTOM = Qt.DockWidgetArea.LeftDockWidgetArea, Qt.DockWidgetArea.BottomDockWidgetArea


class MainWindow(QMainWindow):
    def __init__(self, session: Session, settings: Settings) -> None:
        super().__init__()
        self.setWindowTitle("Kernelscope")
        self.setWindowIcon(QIcon(str(files("kernelscope.resources") / "icon.png")))
        self.session, self.settings = session, settings
        self._drafts: dict[str, Case] = {}  # each kernel's form, as it was left
        session.timeout, session.tolerances = settings.preferences.timeout, settings.preferences.tolerances
        session.experiment_budget, session.spread_over = settings.preferences.explain, settings.preferences.spread_over
        colours = theme.apply(settings.preferences.theme)
        self.run_action, self.stop_action = QAction("&Run", self), QAction("&Stop", self)
        self.run_action.setShortcuts([QKeySequence("Ctrl+R"), QKeySequence("F5")])
        self.stop_action.setShortcut(QKeySequence("Esc"))
        self.kernels = KernelList(session, colours)
        self.form = CaseForm(session.ops[OPENING_EXAMPLE], [op.name for op in session.ops.values() if not op.gallery])
        self.loader = CaseLoader(session, self.form, settings.preferences, self.show_case, self.show_assertions)
        self.results = Results(session, self.form, settings.preferences, colours, self.run_action, self.stop_action)
        self.runs, self.log = RunList(session, colours), LogPane(session)
        self.suite = SuiteView(session, colours, lambda: self.form.place)
        self.tests = AssertionsView(session, settings.preferences, colours)
        self.exporter, self.presentation = (
            Exporter(self, session, self.results.plot_to_export),
            PresentationMode(self, self.results, self.stop_action),
        )
        self.progress = QProgressBar(maximum=1000, textVisible=False)
        self.progress.setFixedSize(220, 14)
        self.engine_state = label("Starting the engine…", DIM)
        self.setAcceptDrops(True)
        self._lay_out()
        menus.build(self)

        self.run_action.triggered.connect(self._run)
        self.stop_action.triggered.connect(session.stop)
        self.kernels.chosen.connect(self._choose_kernel)
        self.kernels.run_requested.connect(self._run)
        self.form.entered.connect(self._run)
        self.form.changed.connect(self._enable_actions)
        self.results.welcome.open_requested.connect(self.ask_for_files)
        self.results.welcome.demo_requested.connect(self._run_demo)
        session.shown_changed.connect(self._show_unopened)
        self.runs.chosen.connect(self._go_back_to)
        self.suite.chosen.connect(self._go_back_to)
        self.tests.chosen.connect(lambda path: session.open_saved(path, self.show_case))
        self.results.sweep.chosen.connect(self._open_cell)
        self.results.smaller_case_requested.connect(self._open_cell)
        self.results.findings.run_requested.connect(self._run_again)
        self.results.compare.fixed_requested.connect(self.compare_with_fixed)
        self.results.fixes.applied.connect(self.loader.open)
        self.results.fixes.undone.connect(self.loader.open)
        self.results.diagnosis_runner.changed.connect(self._show_busy)
        session.machine_changed.connect(self._show_machine)
        session.ops_changed.connect(self._refresh_op)
        session.busy_changed.connect(self._show_busy)
        session.progressed.connect(self._show_progress)
        session.notified.connect(self.statusBar().showMessage)
        self.docks["Case"].setWindowTitle(f"Case: {OPENING_EXAMPLE}, a demo")
        self._show_busy()
        gc.freeze()  # Otherwise each full collection walks all imported objects, and stalls the window.
        self.kernels.tree.setFocus()  # The search field would take the one-letter shortcuts.

    def start(self, cases: Sequence[Case] = (), choice: Choice = None) -> None:
        """Runs the given cases. With none, restores the last case without running it."""
        self.session.start()
        last = self.settings.preferences.case
        if not cases and last and (last.files() or last.target in self.session.ops) and all(map(isfile, last.files())):
            self.loader.open(last, run=False)
            return
        for case in cases:
            self.session.set_choice(case.with_absolute_paths().target, choice)
            self.loader.open(case)

    def ask_for_files(self) -> None:
        title = (
            "Open a saved run, a kernel's file, a pair of them, or two files of tensors (opening a .py file runs it)"
        )
        dialogs.ask_for_files(self, title, dialogs.OPENABLE, self.loader.open_files, many=True)

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if any(url.isLocalFile() for url in event.mimeData().urls()):
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent) -> None:
        paths = [url.toLocalFile() for url in event.mimeData().urls() if url.isLocalFile()]
        if len(paths) == 1 and isdir(paths[0]) and not holds_assertions(paths[0]):
            self.show_suite()
            self.suite.choose_folder(paths[0])
        else:
            self.loader.open_files(paths)

    def set_theme(self, name: str) -> None:
        self.settings.preferences.theme = name
        colours = theme.apply(name)
        for view in (self.kernels, self.results, self.runs, self.suite, self.tests):
            view.set_theme(colours)

    def find_kernel(self) -> None:
        self.docks["Kernels"].show()
        self.kernels.search.setFocus()
        self.kernels.search.selectAll()

    def show_suite(self) -> None:
        self.docks["Runs and log"].show()
        self.bottom.setCurrentWidget(self.suite)
        self.suite.scope.setFocus()

    def show_assertions(self, path: str) -> None:
        self.docks["Runs and log"].show()
        self.bottom.setTabVisible(self.bottom.indexOf(self.tests), True)
        self.bottom.setCurrentWidget(self.tests)
        self.tests.open(path)

    def compare_with_fixed(self) -> None:
        session = self.session
        if (result := session.result) and session.shown and not session.busy:
            session.pinned = session.shown, result.candidate
            self.results.open(self.results.compare)
            self.loader.open(result.report.run.case.changed(candidates=(FIXED,)))

    def step_history(self, by: int) -> None:
        entries, shown = self.session.history.entries, self.session.shown
        if 0 <= (place := (entries.index(shown) if shown and shown in entries else len(entries)) + by) < len(entries):
            self._go_back_to(entries[place])

    def reset_layout(self) -> None:
        for name, dock in self.docks.items():
            self.addDockWidget(_BOTTOM if name == "Runs and log" else _LEFT, dock)
            dock.setFloating(False)
            dock.show()
        kernels, case, bottom = self.docks.values()
        self.resizeDocks([kernels], [21 * self.fontMetrics().height()], Qt.Orientation.Horizontal)
        self.resizeDocks([kernels, case], [330, 380], Qt.Orientation.Vertical)
        self.resizeDocks([bottom], [6 * self.fontMetrics().height()], Qt.Orientation.Vertical)

    def closeEvent(self, event: QCloseEvent) -> None:
        self.presentation.set_enabled(False)
        self._save_settings()
        self.session.close()
        super().closeEvent(event)

    def _lay_out(self) -> None:
        self.setCentralWidget(self.results)
        self.setCorner(Qt.Corner.BottomLeftCorner, _LEFT)
        self.bottom = QTabWidget(documentMode=True)
        self.bottom.setMinimumHeight(4 * self.fontMetrics().height())
        self.bottom.addTab(self.runs, "Runs")
        self.bottom.addTab(self.suite, "Suite")
        self.bottom.addTab(self.log, "Log")
        self.bottom.setTabVisible(self.bottom.addTab(self.tests, "Tests"), False)
        self.bottom.currentChanged.connect(self._resize_bottom_dock)
        self.docks: dict[str, QDockWidget] = {}
        for name, widget in (("Kernels", self.kernels), ("Case", self.form), ("Runs and log", self.bottom)):
            self.docks[name] = QDockWidget(name, self)
            self.docks[name].setObjectName(name)
            self.docks[name].setWidget(widget)
        self.docks["Runs and log"].setTitleBarWidget(QWidget())  # Its tabs name it, and the heatmap needs the height.
        self.statusBar().addPermanentWidget(self.progress)
        self.statusBar().addPermanentWidget(self.engine_state)
        self.resize(1360, 740)
        self.reset_layout()
        self.restoreGeometry(self.settings.layout("geometry"))
        self.restoreState(self.settings.layout("docks"))
        self.results.heatmap.splitter.restoreState(self.settings.layout("heatmap"))

    def _resize_bottom_dock(self) -> None:
        """Makes the bottom dock taller for the suite's table and the tests than for the runs or the log."""
        lines = {self.suite: 17, self.tests: 11}.get(self.bottom.currentWidget(), 6)
        self.resizeDocks([self.docks["Runs and log"]], [lines * self.fontMetrics().height()], Qt.Orientation.Vertical)

    def _save_settings(self) -> None:
        preferences = self.settings.preferences
        preferences.case, preferences.timeout = self.form.case or preferences.case, self.session.timeout
        preferences.explain = self.session.experiment_budget
        self.settings.save(
            geometry=self.saveGeometry(),
            docks=self.presentation.saved_docks or self.saveState(),
            heatmap=self.results.heatmap.splitter.saveState(),
        )

    def _run(self) -> None:
        if self.form.case:
            self._save_settings()
            self.session.run(self.form.case)

    def show_case(self, op: OpInfo, case: Case | None = None) -> None:
        self._drafts[self.form.op.target] = self.form.draft
        self.session.target = op.target
        self.kernels.select(op.target)
        if self.kernels.search.hasFocus():  # The search field would take the one-letter shortcuts.
            self.kernels.tree.setFocus()
        self.form.show_op(op, case)
        self.docks["Case"].setWindowTitle(f"Case: {op.name.replace('&', '&&')}")

    def _run_demo(self, demo: Demo) -> None:
        self.results.open(self.results.views[demo.tab])
        self.loader.open(demo.case)

    def _show_unopened(self) -> None:
        """Takes the previous kernel out of the form when a file has failed to open, so that Run cannot run that."""
        entry = self.session.shown
        if entry and not entry.report and entry.case.target not in (*self.session.ops, self.form.op.target):
            self.show_case(unopened(entry.case.target))

    def _open_cell(self, case: Case) -> None:
        self.results.open(self.results.heatmap)
        self.loader.open(case)

    def _run_again(self) -> None:
        if self.session.shown:
            self.loader.open(self.session.shown.case)

    def _choose_kernel(self, target: str) -> None:
        """Shows the kernel's form and its last run, so that the result always belongs to the chosen kernel."""
        entry = self.session.history.last_of(target)
        self.show_case(self.session.ops[target], self._drafts.get(target))
        self.session.show(entry)

    def _go_back_to(self, entry: Entry) -> None:
        if op := self.session.ops.get(entry.case.target):
            self.show_case(op, entry.case)
        elif entry.report and not self.session.busy:  # Only a suite has run this file, so its op is not loaded.
            self.loader.open(entry.case, run=False)
        self.session.show(entry)

    def _refresh_op(self) -> None:
        if (op := self.session.ops.get(self.form.op.target)) and op != self.form.op:
            self.show_case(op, self.form.draft)

    def _show_machine(self) -> None:
        try:
            workers = self.session.engines.workers.all()
        except RunError as error:
            workers = {}
            self.statusBar().showMessage(str(error))
        self.form.set_machines({None: self.session.machine} | {name: each.machine for name, each in workers.items()})
        if machine := self.session.machine:
            self.engine_state.setText(machine.devices[0].name if machine.has_gpu else "No GPU: Triton is interpreted")
            self.engine_state.setToolTip(tip(machine.missing.get("gpu", "")))

    def _enable_actions(self) -> None:
        self.run_action.setEnabled(not self.session.busy and self.form.case is not None)
        self.run_action.setToolTip(tip(self.form.problem or "Run the case (Ctrl+R)"))
        self.stop_action.setEnabled(self.session.busy or self.results.diagnosis_runner.entry is not None)

    def _show_busy(self) -> None:
        diagnosis_runner = self.results.diagnosis_runner
        self.progress.setVisible(self.session.busy or diagnosis_runner.entry is not None)
        if diagnosis_runner.entry and not self.session.busy:
            self.progress.setValue(round(1000 * diagnosis_runner.progress.fraction))
            self.statusBar().showMessage(f"Looking for the cause: {diagnosis_runner.progress.text}…")
        elif self.statusBar().currentMessage().endswith("…"):
            self.statusBar().clearMessage()
        self._enable_actions()

    def _show_progress(self, progress: Progress) -> None:
        if self.session.busy:
            self.progress.setValue(round(1000 * progress.fraction))
            self.statusBar().showMessage(f"{progress.text}…")
