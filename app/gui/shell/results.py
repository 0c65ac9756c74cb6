"""The middle of the window: the verdict, the tolerance, and the tabs or, where there is no result, the reason."""

from typing import Any

from PySide6.QtCore import Qt
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QStackedWidget, QTabWidget, QTextBrowser, QWidget

from kernelscope.gui.form.case_form import CaseForm
from kernelscope.gui.shell.error_page import error_page
from kernelscope.gui.shell.verdict_bar import VerdictBar
from kernelscope.gui.state.diagnosis import Explainer
from kernelscope.gui.state.provenance import Tracer
from kernelscope.gui.state.session import Session
from kernelscope.gui.state.settings import Preferences
from kernelscope.gui.views.compare.view import CompareView
from kernelscope.gui.views.drift.view import DriftView
from kernelscope.gui.views.findings.view import FindingsView
from kernelscope.gui.views.heatmap.view import HeatmapView
from kernelscope.gui.views.metrics.view import MetricsView
from kernelscope.gui.views.source.view import SourceView
from kernelscope.gui.views.sweep.view import SweepView
from kernelscope.gui.views.tolerance.bar import ToleranceBar
from kernelscope.gui.views.tolerance.view import ToleranceView
from kernelscope.gui.widgets.basic import DIM, column, label
from kernelscope.reporting.colours import Theme
from kernelscope.schema.errors import Location
from kernelscope.schema.findings import Finding
from kernelscope.schema.progress import Progress


class Results(QWidget):
    def __init__(
        self, session: Session, form: CaseForm, preferences: Preferences, theme: Theme, run: QAction, stop: QAction
    ) -> None:
        super().__init__()
        self._session, self.theme = session, theme
        self.explainer, tracer = Explainer(session), Tracer(session)
        self.verdict = VerdictBar(session, theme, run, stop)
        self.tolerance = ToleranceBar(session)
        self.heatmap = HeatmapView(session, tracer, theme)
        self.drift = DriftView(session, theme)
        self.tuning = ToleranceView(session, theme)
        self.metrics = MetricsView(session, theme)
        self.findings = FindingsView(session, self.explainer, theme)
        self.source = SourceView(session, tracer, theme, preferences)
        self.sweep = SweepView(session, form, theme)
        self.compare = CompareView(session, theme)
        self.views: dict[str, Any] = {
            "Heatmap": self.heatmap,
            "Drift": self.drift,
            "Tolerance": self.tuning,
            "Metrics": self.metrics,
            "Findings": self.findings,
            "Source": self.source,
            "Compare": self.compare,
            "Sweep": self.sweep,
        }
        for view, first in (
            (self.heatmap, self.heatmap.plot),
            (self.drift, self.drift.player.slider),
            (self.tuning, self.tuning.page),
            (self.metrics, self.metrics.page),
            (self.source, self.source.code),
            (self.compare, self.compare.pin),
        ):
            view.setFocusProxy(first)
        self.error = QTextBrowser()
        self._nothing = label(role=DIM)
        self._nothing.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self._instead = QStackedWidget()  # of the views that need a result
        for page in (self._nothing, self.error):
            self._instead.addWidget(page)
        self.tabs = QTabWidget()
        for name, view in self.views.items():
            self.tabs.addTab(view, name)
        self.tabs.insertTab(self.tabs.indexOf(self.sweep), self._instead, "Result")
        self._wanted: QWidget = self.heatmap
        self.setLayout(column(self.verdict, self.tolerance, self.tabs, margin=6, grow=self.tabs))

        self.verdict.show_asked.connect(self.show_cause)
        self.heatmap.output_changed.connect(self.tolerance.follow_output)
        self.heatmap.element_chosen.connect(self.source.follow)
        self.heatmap.source_asked.connect(lambda: self.open(self.source))
        self.tuning.chosen.connect(self.tolerance.use)
        self.drift.step_chosen.connect(self._show_step)
        self.findings.region_asked.connect(self._show_finding)
        self.findings.line_asked.connect(self._show_line)
        session.shown_changed.connect(self._refresh)
        session.busy_changed.connect(self._refresh)
        session.progressed.connect(self._show_progress)
        self._refresh()

    def set_theme(self, theme: Theme) -> None:
        self.theme = theme
        for view in (self.verdict, *self.views.values()):
            view.set_theme(theme)
        self._refresh()

    def open(self, view: QWidget) -> None:
        """At once or, if it needs a result, when there is one."""
        self._wanted = view
        self.tabs.setCurrentWidget(view if self.tabs.isTabVisible(self.tabs.indexOf(view)) else self._instead)

    def go_to(self, view: QWidget) -> None:
        """With the keyboard too."""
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

    def fit(self) -> None:
        (
            self.drift.plot if self.drift.isVisible() else self.compare if self.compare.isVisible() else self.heatmap
        ).fit()

    def plot(self) -> QWidget | None:
        """The one on the tab that is open."""
        plots = self.heatmap.plot, self.drift.picture, self.tuning.plot, self.compare.picture, self.sweep.table
        return next((each for each in plots if each.isVisible()), None)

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
            self._nothing.setText(f"{progress.text}…")

    def _refresh(self) -> None:
        if failure := self._session.error:
            self.error.setHtml(error_page(failure, self.theme))
        if not self._session.busy:
            self._nothing.setText("The heatmap, the drift and the metrics appear here after a run.")
        self._instead.setCurrentWidget(self.error if failure else self._nothing)
        result, current = bool(self._session.report and not failure), self.tabs.currentWidget()
        if self.tabs.isTabVisible(self.tabs.indexOf(self._instead)) != result and self.tabs.isTabVisible(0) == result:
            return
        self.tabs.setTabVisible(self.tabs.indexOf(self._instead), True)
        self.tabs.setCurrentWidget(self._instead)  # or each view would be shown in turn as the one before is hidden
        for view in list(self.views.values())[:-1]:
            self.tabs.setTabVisible(self.tabs.indexOf(view), result)
        self.open(self._wanted if current is self._instead else current)
        self.tabs.setTabVisible(self.tabs.indexOf(self._instead), not result)
