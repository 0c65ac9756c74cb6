"""The Metrics tab shows every metric of one output, for all candidates."""

from PySide6.QtWidgets import QTextBrowser

from kernelscope.gui.views.base import View, ViewContext
from kernelscope.gui.views.metrics.page import metrics_page
from kernelscope.gui.widgets.basic import Dropdown, column, label, row, update_page
from kernelscope.reporting.wording import output_titles


class MetricsView(View):
    title = "Metrics"

    def __init__(self, context: ViewContext) -> None:
        super().__init__(context)
        self.output = Dropdown("Output")
        self.page = QTextBrowser()
        self.setLayout(column(row(label("output"), self.output, None), self.page, margin=6))
        self.setFocusProxy(self.page)
        self.output.activated.connect(lambda: self.output_chosen.emit(self.output.value))

    def refresh(self) -> None:
        if (report := self.session.report) and self.isVisible():
            self.output.set_options(output_titles(report.run, self.session.judgement), self.followed)
            notes = self.session.shown.notes if self.session.shown else ""
            update_page(self.page, metrics_page(report, self.output.value, self.theme, notes))
