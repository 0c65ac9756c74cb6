"""The Findings tab lists the suspect lines, the fix, the ranked causes, and the experiments behind them."""

from html import escape

from PySide6.QtCore import QUrl, Signal
from PySide6.QtWidgets import QApplication, QTextBrowser, QWidget

from kernelscope.gui.state.diagnosis import LONGER_BUDGET
from kernelscope.gui.views.base import View, ViewContext
from kernelscope.gui.views.findings.suspects_page import fix_page, suspects_page
from kernelscope.gui.widgets.basic import DIM, ERROR_TEXT, button, column, label, row, update_page
from kernelscope.gui.widgets.rich_text import section, table, with_code
from kernelscope.reporting import wording
from kernelscope.schema import paths
from kernelscope.schema.findings import OTHER, Finding, Localisation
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
        self._fixes, self.fix_bar, self.fix_note = context.fixes, QWidget(), label(wrap=True)
        self.apply = button("Apply the fix", "Write it into the file, run the case again, and compare the two runs")
        self.copy = button("Copy the diff", "For a patch, or a review")
        self.fix_bar.setLayout(row(self.apply, self.copy, self.fix_note, margin=4, grow=self.fix_note))
        self.setLayout(column(self.fix_bar, self.page))
        self.apply.clicked.connect(self._fixes.apply)
        self.copy.clicked.connect(self._copy)
        self._fixes.refused.connect(self._show_refusal)
        self.session.busy_changed.connect(self._show_fix_bar)
        self.setFocusProxy(self.page)
        self.page.anchorClicked.connect(self._follow)
        self._diagnosis_runner.changed.connect(self.refresh)

    def refresh(self) -> None:
        report, judgement = self.session.report, self.session.judgement
        self._show_fix_bar()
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
            found = self.session.localisation
            page = "".join(self._finding(number, each) for number, each in enumerate(self.session.findings))
            page = section("What the wrong values show", page) if found.suspects else page
            page = fix_page(found, self.theme) + suspects_page(found, self.theme) + self._search(found) + page
            if growth:
                page += section("From step to step", table([], growth, self.theme))
            update_page(self.page, page + self._experiments(report, judgement) + self._dim(_LEGEND))

    def _search(self, found: Localisation) -> str:
        runner = self._diagnosis_runner
        if runner.entry is self.session.shown and found.suspects and not found.fix:
            return self._dim(f"Searching for a fix, for at most {runner.budget:g} s…")
        can_go_on = found.more_to_try and self.session.op and not runner.entry
        link = f" <a href='longer:0'>Search for {LONGER_BUDGET / 60:g} minutes</a>" if can_go_on else ""
        return f"<p>{escape(text)}{link}</p>" if (text := wording.no_fix(found)) else ""

    def _show_fix_bar(self) -> None:
        fix, why_not = self.session.localisation.fix, self._fixes.why_not()
        self.fix_bar.setVisible(fix is not None)
        self.apply.setEnabled(not (why_not or self.session.busy))
        self.fix_note.setForegroundRole(DIM)
        self.fix_note.setText(why_not or (f"It changes {paths.pure(fix.file).name}, and can be undone." if fix else ""))

    def _show_refusal(self, reason: str) -> None:
        self.fix_note.setForegroundRole(ERROR_TEXT)
        self.fix_note.setText(reason)

    def _copy(self) -> None:
        if fix := self.session.localisation.fix:
            QApplication.clipboard().setText(fix.diff)
            self.session.notified.emit("The diff was copied.")

    def _finding(self, number: int, finding: Finding) -> str:
        links = []
        if finding.region is not None:
            links.append(f"<a href='region:{number}'>Show where</a>")
        if where := finding.location:
            links.append(f"<a href='line:{number}'>{escape(wording.line_name(where))}</a>")
        place = escape(f"{finding.output}: {finding.where}") if finding.where else ""
        colour = self.theme.verdicts["fail" if finding.confirmed else "error"]
        title = "cause unknown" if finding.cause == OTHER else wording.finding_title(finding)
        heading = f"<b style='color: {colour}'>{number + 1}. {escape(title)}</b>"
        return (
            f"<p style='margin-bottom: 10px'><big>{heading}</big> &nbsp; {' &nbsp; '.join([place, *links])}<br>"
            f"<big>{with_code(finding.summary)}</big><br>"
            f"<span style='color: {self.theme.dim}'>{escape(finding.hint)}</span></p>"
        )

    def _experiments(self, report: Report, judgement: Judgement) -> str:
        running = self._diagnosis_runner.entry is self.session.shown
        diagnosis = report.diagnoses.get(judgement.candidate)
        if running or not diagnosis or diagnosis.preliminary:
            diagnosis = self._diagnosis_runner.progress.diagnosis if running else None
        rows = [(each.name, each.outcome) for each in (diagnosis.experiments if diagnosis else ())]
        if diagnosis and diagnosis.running:
            rows.append(
                (diagnosis.running, f"running… (at most {self._diagnosis_runner.budget:g} s in all; Esc stops)")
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
        elif link.scheme() == "longer":
            self._diagnosis_runner.search_longer()
        elif link.scheme() == "suspect":
            self.line_requested.emit(self.session.localisation.suspects[int(link.path())].location)
        elif self.session.findings:
            finding = self.session.findings[int(link.path())]
            if link.scheme() == "region":
                self.region_requested.emit(finding)
            else:
                self.line_requested.emit(finding.location)
