"""The middle of the window holds the verdict card, a tab for each view, and the tolerance bar."""

from typing import TypeVar

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QPushButton, QStackedWidget, QTabWidget, QTextBrowser, QWidget

from kernelscope.gui.form.case_form import CaseForm
from kernelscope.gui.shell.error_page import error_page
from kernelscope.gui.shell.verdict_card import VerdictCard
from kernelscope.gui.shell.welcome import Welcome
from kernelscope.gui.state.diagnosis import DiagnosisRunner
from kernelscope.gui.state.fixes import Fixes
from kernelscope.gui.state.models import ModelRuns
from kernelscope.gui.state.provenance import Provenance
from kernelscope.gui.state.session import Session
from kernelscope.gui.state.settings import Preferences
from kernelscope.gui.views.base import View, ViewContext
from kernelscope.gui.views.compare.view import CompareView
from kernelscope.gui.views.drift.view import DriftView
from kernelscope.gui.views.findings.view import FindingsView
from kernelscope.gui.views.heatmap.view import HeatmapView
from kernelscope.gui.views.model.view import ModelView
from kernelscope.gui.views.registry import VIEWS
from kernelscope.gui.views.source.view import SourceView
from kernelscope.gui.views.sweep.view import SweepView
from kernelscope.gui.views.tolerance.bar import ToleranceBar
from kernelscope.gui.views.tolerance.view import ToleranceView
from kernelscope.gui.widgets.basic import DIM, column, label
from kernelscope.reporting.colours import Theme
from kernelscope.schema.errors import Location
from kernelscope.schema.findings import Finding
from kernelscope.schema.progress import Progress

V = TypeVar("V", bound=View)


class Results(QWidget):
    smaller_case_requested = Signal(object)

    def __init__(
        self, session: Session, form: CaseForm, preferences: Preferences, theme: Theme, run: QAction, stop: QAction
    ) -> None:
        super().__init__()
        self._session, self.theme = session, theme
        self.diagnosis_runner = DiagnosisRunner(session)
        self.fixes = Fixes(session)
        self.model_runs = ModelRuns(session)
        context = ViewContext(
            session, form, preferences, self.diagnosis_runner, Provenance(session), self.fixes, self.model_runs
        )
        self.verdict = VerdictCard(session, self.fixes, theme, run, stop)
        self.tolerance_bar = ToleranceBar(session)
        self.tabs = QTabWidget()
        self.views = {view_class.title: view_class(context) for view_class in VIEWS}
        for title, view in self.views.items():
            view.set_theme(theme)
            self.tabs.addTab(view, title)
        self.error = QTextBrowser()
        self.run_smaller = QPushButton()
        self.run_smaller.clicked.connect(self._request_smaller_case)
        self._error_page = QWidget()
        self._error_page.setLayout(layout := column(self.run_smaller, self.error, grow=self.error))
        layout.setAlignment(self.run_smaller, Qt.AlignmentFlag.AlignLeft)
        self.welcome, self._hint = Welcome(), label(role=DIM)
        self._hint.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self._placeholder = QStackedWidget()  # It replaces the views that need a result while there is none.
        for page in (self.welcome, self._hint, self._error_page):
            self._placeholder.addWidget(page)
        self.tabs.insertTab(0, self._placeholder, "Result")
        self.setLayout(column(self.verdict, self.tabs, self.tolerance_bar, margin=6, grow=self.tabs))

        # A view needs a name here only if the shell links it to another part of the window.
        self.heatmap, self.drift = self._view(HeatmapView), self._view(DriftView)
        self.tolerance, self.findings = self._view(ToleranceView), self._view(FindingsView)
        self.source, self.compare, self.sweep = self._view(SourceView), self._view(CompareView), self._view(SweepView)
        self._wanted = self.tabs.currentWidget()
        self.model = self._view(ModelView)
        self._offered: tuple[bool, list[View]] | None = None

        self.verdict.show_requested.connect(self.show_cause)
        self.verdict.line_requested.connect(lambda: self._show_line(session.localisation.suspects[0].location))
        self.verdict.fix_requested.connect(lambda: self.open(self.findings))
        self.fixes.applied.connect(lambda: self.open(self.compare))
        self.model_runs.opening.connect(lambda: self.open(self.heatmap))
        self.fixes.refused.connect(session.notified)
        self.heatmap.output_changed.connect(self.tolerance_bar.follow_output)
        self.heatmap.selection.changed.connect(self.source.follow)
        self.heatmap.source_requested.connect(lambda: self.open(self.source))
        self.heatmap.slices_changed.connect(self.drift.follow_slices)
        self.heatmap.selection.picked.connect(self.drift.follow_element)
        self.heatmap.slices_changed.connect(lambda output: self.compare.follow_plane(output, self.heatmap.plane))
        self.heatmap.selection.picked.connect(self.compare.follow_element)
        for view in self.views.values():
            self.heatmap.output_changed.connect(view.follow_output)
            view.output_chosen.connect(self.heatmap.choose_output)
        self.verdict.hunt_requested.connect(self.hunt)
        self.diagnosis_runner.changed.connect(
            lambda: self.verdict.set_searching(
                session.shown is not None and self.diagnosis_runner.entry is session.shown
            )
        )
        self.tolerance.chosen.connect(self.tolerance_bar.use)
        self.tolerance.advice_taken.connect(self.tolerance_bar.use_for_output)
        self.drift.step_chosen.connect(self._show_step)
        self.findings.region_requested.connect(self._show_finding)
        self.findings.line_requested.connect(self._show_line)
        session.shown_changed.connect(self._refresh)
        session.busy_changed.connect(self._refresh)
        session.progressed.connect(self._show_progress)
        self._refresh()

    def set_theme(self, theme: Theme) -> None:
        self.theme = theme
        self.verdict.set_theme(theme)
        for view in self.views.values():
            view.set_theme(theme)
        self._refresh()

    def open(self, view: QWidget) -> None:
        """Opens a view's tab at once or, if the view needs a result, as soon as there is one."""
        self._wanted = view
        self.tabs.setCurrentWidget(view if self.tabs.isTabVisible(self.tabs.indexOf(view)) else self._placeholder)

    def go_to(self, view: QWidget) -> None:
        """Opens a view's tab and gives it the keyboard focus."""
        self.open(view)
        view.setFocus()

    def show_worst(self) -> None:
        self.open(self.heatmap)
        self.heatmap.go_to_worst()

    def show_cause(self) -> None:
        if findings := self._session.findings:
            self._show_finding(findings[0])
        else:
            self.show_worst()

    def hunt(self) -> None:
        self.open(self.sweep)
        self.sweep.hunt.click()

    def fit(self) -> None:
        """Zooms out the open view, or the heatmap if the open view has nothing to zoom."""
        view = self.tabs.currentWidget()
        if not (isinstance(view, View) and view.fit()):
            self.heatmap.fit()

    def plot_to_export(self) -> QWidget | None:
        """Returns the plot on the open tab."""
        view = self.tabs.currentWidget()
        plot = view.plot_to_export() if isinstance(view, View) else None
        return plot if plot and plot.isVisible() else None

    def _view(self, view_class: type[V]) -> V:
        return next(view for view in self.views.values() if isinstance(view, view_class))

    def _show_finding(self, finding: Finding) -> None:
        self.open(self.heatmap)
        if finding.cause == "tail":
            self.heatmap.controls.tiles.setChecked(True)
        if finding.output and finding.region is not None:
            self.heatmap.show_region(finding.output, finding.region)

    def _show_line(self, line: Location) -> None:
        self.open(self.source)
        self.source.show_line(line)

    def _show_step(self, output: str, axis: int, step: int) -> None:
        self.open(self.heatmap)
        self.heatmap.show_step(output, axis, step)

    def _show_progress(self, progress: Progress) -> None:
        if self._session.busy:
            self._hint.setText(f"{progress.text}…")

    def _request_smaller_case(self) -> None:
        if (shown := self._session.shown) and (error := self._session.error):
            self.smaller_case_requested.emit(shown.case.resized(dict(error.smaller_sizes)))

    def _refresh(self) -> None:
        if error := self._session.error:
            self.error.setHtml(error_page(error, self.theme))
        sizes = error.smaller_sizes if error else ()
        self.run_smaller.setText(f"Run with {', '.join(f'{name}={size}' for name, size in sizes)}")
        self.run_smaller.setVisible(bool(sizes))
        self.run_smaller.setEnabled(not self._session.busy)
        self._placeholder.setCurrentWidget(
            self._error_page if error else self._hint if self._session.busy else self.welcome
        )
        has_result = bool(self._session.report and not error)
        offered = [each for each in self.views.values() if each.is_offered and (has_result or not each.needs_result)]
        if (has_result, offered) != self._offered:
            is_new_model = self.model in offered and not (self._offered and self.model in self._offered[1])
            self._offered = has_result, offered
            self._swap_tabs(has_result, offered)
            if is_new_model:
                self.open(self.model)

    def _swap_tabs(self, has_result: bool, offered: list[View]) -> None:
        """Shows either the views that need a result or their placeholder."""
        current, placeholder = self.tabs.currentWidget(), self.tabs.indexOf(self._placeholder)
        self.tabs.setTabVisible(placeholder, True)
        self.tabs.setCurrentIndex(placeholder)  # Otherwise Qt would open each view as the one before it is hidden.
        for view in self.views.values():
            self.tabs.setTabVisible(self.tabs.indexOf(view), view in offered)
        wanted = self._wanted if current is self._placeholder else current
        self.open(self.heatmap if isinstance(wanted, View) and not wanted.is_offered else wanted)
        self.tabs.setTabVisible(placeholder, not has_result)
