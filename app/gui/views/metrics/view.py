"""The Metrics tab: every number of one output, for all candidates."""

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QTextBrowser, QWidget

from kernelscope.gui.state.session import Session
from kernelscope.gui.views.metrics.page import metrics_page
from kernelscope.gui.widgets.basic import Choice, column, label, row
from kernelscope.reporting.colours import Theme
from kernelscope.reporting.wording import output_titles


class MetricsView(QWidget):
    def __init__(self, session: Session, theme: Theme) -> None:
        super().__init__()
        self._session, self._theme = session, theme
        self._run_id: str | None = None
        self.output = Choice("Output")
        self.page = QTextBrowser()
        self.setLayout(column(row(label("output"), self.output, None), self.page, margin=6))
        self.output.activated.connect(self._refresh)
        session.shown_changed.connect(self._refresh)

    def set_theme(self, theme: Theme) -> None:
        self._theme = theme
        self._refresh()

    def showEvent(self, event: QShowEvent) -> None:
        self._refresh()

    def _refresh(self) -> None:
        if (report := self._session.report) and self.isVisible():
            judgement, name = self._session.judgement, self.output.value
            if judgement and report.run.id != self._run_id:
                self._run_id, name = report.run.id, judgement.output_to_show(name)
            self.output.offer(output_titles(report.run, judgement), name)
            scrolled = self.page.verticalScrollBar().value()
            notes = self._session.shown.notes if self._session.shown else ""
            self.page.setHtml(metrics_page(report, self.output.value, self._theme, notes))
            self.page.verticalScrollBar().setValue(scrolled)
