"""The Metrics tab shows every metric of one output, for all candidates."""

from PySide6.QtWidgets import QTextBrowser

from kernelscope.gui.views.base import View, ViewContext
from kernelscope.gui.views.metrics.page import metrics_page
from kernelscope.gui.widgets.basic import Dropdown, column, label, row
from kernelscope.reporting.wording import output_titles


class MetricsView(View):
    title = "Metrics"

    def __init__(self, context: ViewContext) -> None:
        super().__init__(context)
        self._run_id: str | None = None
        self.output = Dropdown("Output")
        self.page = QTextBrowser()
        self.setLayout(column(row(label("output"), self.output, None), self.page, margin=6))
        self.setFocusProxy(self.page)
        self.output.activated.connect(self.refresh)

    def refresh(self) -> None:
        if (report := self.session.report) and self.isVisible():
            judgement, name = self.session.judgement, self.output.value
            if judgement and report.run.id != self._run_id:
                self._run_id, name = report.run.id, judgement.output_to_show(name)
            self.output.set_options(output_titles(report.run, judgement), name)
            scrolled = self.page.verticalScrollBar().value()
            notes = self.session.shown.notes if self.session.shown else ""
            self.page.setHtml(metrics_page(report, self.output.value, self.theme, notes))
            self.page.verticalScrollBar().setValue(scrolled)
