"""The Findings tab lists the ranked causes, and the experiments behind them."""

from html import escape
from pathlib import Path

from PySide6.QtCore import QUrl, Signal
from PySide6.QtWidgets import QTextBrowser

from kernelscope.gui.views.base import View, ViewContext
from kernelscope.gui.widgets.basic import column
from kernelscope.gui.widgets.rich_text import section, table
from kernelscope.reporting import wording
from kernelscope.schema.findings import Finding
from kernelscope.schema.report import Judgement, Report

_LEGEND = "A cause is confirmed if an experiment reproduced the result or removed the error. Otherwise it is likely."


class FindingsView(View):
    title = "Findings"

    region_requested = Signal(object)  # a finding
    line_requested = Signal(object)  # a location
    run_requested = Signal()

    def __init__(self, context: ViewContext) -> None:
        super().__init__(context)
        self._diagnosis_runner = context.diagnosis_runner
        self.page = QTextBrowser(openLinks=False)
        self.page.document().setDocumentMargin(10)
        self.setLayout(column(self.page))
        self.setFocusProxy(self.page)
        self.page.anchorClicked.connect(self._follow)
        self._diagnosis_runner.changed.connect(self.refresh)

    def refresh(self) -> None:
        report, judgement = self.session.report, self.session.judgement
        if not (report and judgement and self.isVisible()):
            self.page.clear()
        elif not self.session.findings:
            within = "This result passes the op's own rule, so what fails here is no more than rounding."
            self.page.setHtml(
                self._dim(
                    within
                    if judgement.verdict == "fail"
                    else "This result does not fail, so there is no cause to find."
                )
            )
        else:
            growth = [(each.output, each.growth.summary) for each in judgement.checks if each.growth and each.failed]
            page = "".join(self._finding(number, each) for number, each in enumerate(self.session.findings))
            if growth:
                page += section("From step to step", table([], growth, self.theme))
            self.page.setHtml(page + self._experiments(report, judgement) + self._dim(_LEGEND))

    def _finding(self, number: int, finding: Finding) -> str:
        links = []
        if finding.region is not None:
            links.append(f"<a href='region:{number}'>Show me</a>")
        if where := finding.location:
            links.append(f"<a href='line:{number}'>{escape(Path(where.file).name)}, line {where.line}</a>")
        place = escape(f"{finding.output}: {finding.where}") if finding.where else ""
        colour = self.theme.verdicts["fail" if finding.confirmed else "error"]
        heading = f"<b style='color: {colour}'>{number + 1}. {escape(wording.finding_title(finding))}</b>"
        return (
            f"<p style='margin-bottom: 10px'><big>{heading}</big> &nbsp; {' &nbsp; '.join([place, *links])}<br>"
            f"<big>{escape(finding.summary)}</big><br>"
            f"<span style='color: {self.theme.dim}'>{escape(finding.hint)}</span></p>"
        )

    def _experiments(self, report: Report, judgement: Judgement) -> str:
        running = self._diagnosis_runner.entry is self.session.shown
        diagnosis = report.diagnoses.get(judgement.candidate)
        if not diagnosis or diagnosis.preliminary:
            diagnosis = self._diagnosis_runner.progress.diagnosis if running else None
        rows = [(each.name, each.outcome) for each in diagnosis.experiments] if diagnosis else []
        if diagnosis and diagnosis.running:
            rows.append(
                (diagnosis.running, f"running… (at most {self.session.experiment_budget:g} s in all; Esc stops)")
            )
        page = table([], rows, self.theme) + self._dim(diagnosis.unfinished or "" if diagnosis else "")
        finished = diagnosis and not diagnosis.unfinished
        if self.session.op and report.run.input_shapes and not (running or finished):
            page += "<p><a href='run:0'>Run the case again, with experiments</a></p>"
        return section("Experiments", page) if diagnosis or "run:" in page else ""

    def _dim(self, text: str) -> str:
        return f"<p style='color: {self.theme.dim}'>{escape(text)}</p>" if text else ""

    def _follow(self, link: QUrl) -> None:
        if link.scheme() == "run":
            self.run_requested.emit()
        elif self.session.findings:
            finding = self.session.findings[int(link.path())]
            if link.scheme() == "region":
                self.region_requested.emit(finding)
            else:
                self.line_requested.emit(finding.location)
