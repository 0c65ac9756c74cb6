"""The Tolerance tab: tuning atol and rtol by hand, with the evidence for and against."""

from functools import partial

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QApplication, QSpinBox, QTextBrowser, QWidget

from kernelscope.gui.views.base import View, ViewContext
from kernelscope.gui.views.tolerance.bar import nearest_tolerance
from kernelscope.gui.views.tolerance.page import choice_of, let_through, passing, rule_verdicts
from kernelscope.gui.views.tolerance.plot import DensityPlot
from kernelscope.gui.widgets.basic import DIM, Choice, button, column, label, row
from kernelscope.gui.widgets.dialogs import CODE, ask_for_path, write_text
from kernelscope.reporting import code_export, wording
from kernelscope.reporting.colours import Theme
from kernelscope.schema import formatting
from kernelscope.schema.report import Check
from kernelscope.schema.rules import REFERENCE, Tolerance
from kernelscope.schema.targets import is_tensors
from kernelscope.schema.tuning import InjectedFaults, InjectionRequest, StudyRequest, Suggestion, ToleranceStudy


class ToleranceView(View):
    title = "Tolerance"

    chosen = Signal(object)  # a tolerance, or a rule's name

    def __init__(self, context: ViewContext) -> None:
        super().__init__(context)
        session = context.session
        self._studying, self._damaging = session.latest(), session.latest()
        self._request: StudyRequest | None = None
        self.study: ToleranceStudy | None = None
        self.injections: InjectedFaults | None = None
        self.suggestion: Suggestion | str = ""
        self.output, self.plot = Choice("Output"), DensityPlot()
        self.count, self.alarm = label(role=DIM, wrap=True), label(wrap=True)
        self.page = QTextBrowser(openLinks=False)
        self.seeds = QSpinBox(minimum=2, maximum=200, value=5, suffix=" seeds")
        self.seeds.setAccessibleName("Seeds to calibrate on")
        self.calibrate = button("Suggest", "Run this many seeds for a tolerance, and as many again to test it")
        self.copy = button("Copy assert_close", "Copy the curve's tolerance as a line of Python")
        self.export = button(
            "Export test…", "Write a pytest file that runs this case under the rule or tolerance in force"
        )
        self.alarm.hide()
        self._lay_out()
        self.setFocusProxy(self.page)
        self.output.activated.connect(self.refresh)
        self.plot.dragged.connect(self.chosen)
        self.page.anchorClicked.connect(lambda link: self.chosen.emit(choice_of(link.toString())))
        self.calibrate.clicked.connect(self._calibrate)
        self.copy.clicked.connect(self._copy)
        self.export.clicked.connect(self._ask_where)
        session.busy_changed.connect(self._enable)

    def set_theme(self, theme: Theme) -> None:
        self.plot.set_theme(theme)
        colours = f"background: {theme.verdicts['fail']}; color: {theme.base}"
        self.alarm.setStyleSheet(f"{colours}; font-weight: bold; border-radius: 4px; padding: 4px;")
        super().set_theme(theme)

    def plot_to_export(self) -> QWidget:
        return self.plot

    def write_test(self, path: str) -> None:
        report, candidate = self.session.report, self.session.candidate
        if report and candidate:
            self.session.noticed.emit(write_text(path, code_export.pytest_file(report, candidate, path)))

    def _lay_out(self) -> None:
        left, body = QWidget(), QWidget()
        left.setLayout(column(self.plot, self.count, grow=self.plot))
        self.page.setFixedWidth(25 * self.fontMetrics().height())
        body.setLayout(row(left, self.page, grow=left))
        top = row(label("output"), self.output, None, self.seeds, self.calibrate, self.copy, self.export)
        self.setLayout(column(top, self.alarm, body, margin=6, grow=body))

    @property
    def _check(self) -> Check | None:
        return self.session.judgement.check(self.output.value) if self.session.judgement else None

    def refresh(self) -> None:
        report, judgement = self.session.report, self.session.judgement
        if not (report and judgement and self.isVisible()):
            return
        anew = not self._request or (self._request.run, self._request.candidate) != (
            report.run.id,
            judgement.candidate,
        )
        name = judgement.output_to_show(self.output.value) if anew else self.output.value
        self.output.offer(wording.output_titles(report.run, judgement), name)
        studied = StudyRequest(report.run.id, self.output.value, judgement.candidate)
        query, check = partial(self.session.engines.query_run, report.run), self._check
        usable = check is not None and check.metrics.elements > 0 and not report.run.kept
        if studied != self._request:
            self._request, self.study, self.injections = studied, None, None
            self.suggestion = "" if anew else self.suggestion
            self._studying.forget()
            self._damaging.forget()
            self.plot.draw(None)
            if usable:
                self._studying.ask(partial(query, studied, ToleranceStudy), self._take_study)
        if usable:
            request = InjectionRequest(studied.run, studied.output, studied.candidate, report.choice)
            self._damaging.ask(partial(query, request, InjectedFaults), self._take_damages)
        self._draw()

    def _take_study(self, study: ToleranceStudy) -> None:
        self.study = study
        self.plot.draw(study)
        self._draw()

    def _take_damages(self, injections: InjectedFaults) -> None:
        self.injections = injections
        self._draw()

    def _tolerance(self) -> Tolerance | None:
        report, check = self.session.report, self._check
        return nearest_tolerance(report, check) if report and check else None

    def _draw(self) -> None:
        check, tolerance, study, injections, theme = (
            self._check,
            self._tolerance(),
            self.study,
            self.injections,
            self.theme,
        )
        zeros = injections and any(each.name == "all zeros" and each.verdict != "fail" for each in injections.faults)
        self.alarm.setText("⚠ All zeros would pass. This limit cannot tell a kernel from one that does nothing.")
        self.alarm.setVisible(bool(zeros))
        first = let_through(injections, theme) if injections else ""
        rest = passing(study, self.suggestion, theme) + rule_verdicts(study, theme) if study else ""
        scrolled = self.page.verticalScrollBar().value()
        self.page.setHtml(first + rest)
        self.page.verticalScrollBar().setValue(scrolled)
        self._enable()
        if not (check and tolerance and study):
            note = formatting.excerpt_note(self.session.report.run) if self.session.report else ""
            self.count.setText(
                note if check and check.metrics.elements else "There is nothing to compare in this output."
            )
            return
        in_force = check.against == REFERENCE and not (check.limit.noise or check.limit.of_actual)
        if not (self.plot.atol.moving or self.plot.rtol.moving):  # an answer that lags must not pull the handle back
            self.plot.show_tolerance(tolerance, in_force)
        metrics = check.metrics
        past = f"{metrics.mismatched:,} of {metrics.elements:,} past the limit; {study.equal:,} exact, and not drawn. "
        self.count.setText(past + ("Drag a handle." if in_force else "Drag a handle to use this curve as the limit."))

    def _enable(self) -> None:
        op = self.session.op
        can_run = bool(op and self._check)
        self.calibrate.setEnabled(can_run and not self.session.busy and not is_tensors(op.target if op else ""))
        self.export.setEnabled(can_run)
        self.copy.setEnabled(self._check is not None)

    def _calibrate(self) -> None:
        studied = self._request

        def show(suggestion: Suggestion | None) -> None:
            if (
                self._request
                and studied
                and (self._request.run, self._request.candidate) == (studied.run, studied.candidate)
            ):
                self.suggestion = suggestion or "None: on some seed a NaN or an infinity is unmatched."
                self._draw()

        self.session.calibrate(self.seeds.value(), show)

    def _copy(self) -> None:
        if (tolerance := self._tolerance()) and (check := self._check):
            line = code_export.assert_close_line(tolerance, has_nan=check.metrics.expected_nan > 0)
            QApplication.clipboard().setText(line)
            self.session.noticed.emit(f"Copied: {line}")

    def _ask_where(self) -> None:
        ask_for_path(self, "Export a pytest file", "test_kernel.py", CODE, self.write_test)
