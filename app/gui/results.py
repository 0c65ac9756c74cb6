"""The middle of the window: the verdict, the tolerance, and the tabs or, where there is no result, the reason."""

from PySide6.QtCore import Qt
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QStackedWidget, QTabWidget, QTextBrowser, QWidget

from kernelscope.gui.drift_view import DriftView
from kernelscope.gui.figures_view import FiguresView
from kernelscope.gui.heatmap.view import HeatmapView
from kernelscope.gui.pages import fault_page
from kernelscope.gui.session import Session
from kernelscope.gui.theme import Theme
from kernelscope.gui.tolerance.bar import ToleranceBar
from kernelscope.gui.tolerance.view import ToleranceView
from kernelscope.gui.verdict_bar import VerdictBar
from kernelscope.gui.widgets import DIM, column, label
from kernelscope.model.progress import Progress


class Results(QWidget):
    def __init__(self, session: Session, theme: Theme, run: QAction, stop: QAction) -> None:
        super().__init__()
        self._session, self._theme = session, theme
        self.verdict = VerdictBar(session, theme, run, stop)
        self.tolerance = ToleranceBar(session)
        self.heatmap = HeatmapView(session, theme)
        self.drift = DriftView(session, theme)
        self.figures = FiguresView(session, theme)
        self.tuning = ToleranceView(session, theme)
        self.tabs = QTabWidget()
        views = {"Heatmap": self.heatmap, "Drift": self.drift, "Tolerance": self.tuning, "Figures": self.figures}
        for name, view in views.items():
            self.tabs.addTab(view, name)
        self.fault = QTextBrowser()
        self._nothing = label(role=DIM)
        self._nothing.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self._pages = QStackedWidget()
        for page in (self._nothing, self.tabs, self.fault):
            self._pages.addWidget(page)
        self.setLayout(column(self.verdict, self.tolerance, self._pages, margin=6, grow=self._pages))

        self.verdict.show_asked.connect(self.show_worst)
        self.heatmap.output_changed.connect(self.tolerance.follow_output)
        self.tuning.chosen.connect(self.tolerance.use)
        self.drift.step_chosen.connect(self._show_step)
        session.shown_changed.connect(self._refresh)
        session.busy_changed.connect(self._refresh)
        session.progressed.connect(self._show_progress)
        self._refresh()

    def set_theme(self, theme: Theme) -> None:
        self._theme = theme
        for view in (self.verdict, self.heatmap, self.drift, self.tuning, self.figures):
            view.set_theme(theme)
        self._refresh()

    def show_worst(self) -> None:
        self.tabs.setCurrentWidget(self.heatmap)
        self.heatmap.go_to_worst()

    def fit(self) -> None:
        (self.drift.plot if self.drift.isVisible() else self.heatmap).fit()

    def _show_step(self, output: str, axis: int, step: int) -> None:
        self.tabs.setCurrentWidget(self.heatmap)
        self.heatmap.show_step(output, axis, step)

    def _show_progress(self, progress: Progress) -> None:
        if self._session.busy:
            self._nothing.setText(f"{progress.text}…")

    def _refresh(self) -> None:
        if fault := self._session.fault:
            self.fault.setHtml(fault_page(fault, self._theme))
        if not self._session.busy:
            self._nothing.setText("The heatmap, the drift and the figures appear here after a run.")
        self._pages.setCurrentWidget(self.fault if fault else self.tabs if self._session.report else self._nothing)
