"""The Tolerance tab helps to choose atol and rtol, and shows what each choice would let through."""

from functools import partial

from PySide6.QtCore import QUrl, Signal
from PySide6.QtWidgets import QApplication, QSpinBox, QTextBrowser, QWidget

from kernelscope.gui.views.base import View, ViewContext
from kernelscope.gui.views.tolerance.bar import is_in_force, nearest_tolerance
from kernelscope.gui.views.tolerance.page import (
    choice_of,
    injected_faults_section,
    passing_pairs_section,
    rules_section,
)
from kernelscope.gui.views.tolerance.plot import DensityPlot
from kernelscope.gui.widgets.basic import DIM, Dropdown, button, column, label, row, update_page
from kernelscope.gui.widgets.dialogs import CODE, ask_for_path, write_text
from kernelscope.reporting import code_export, wording
from kernelscope.reporting.colours import Theme
from kernelscope.reporting.qualifiers import choice_text
from kernelscope.schema import choices, formatting
from kernelscope.schema.report import Check, Report, Verdict
from kernelscope.schema.rules import Tolerance
from kernelscope.schema.targets import is_tensors
from kernelscope.schema.tuning import InjectedFaults, InjectionRequest, StudyRequest, Suggestion, ToleranceStudy
from kernelscope.worker.protocol import Judge

_EXPORT_TUNED, _EXPORT_DEFAULT = "Export test with this limit…", "Export test with the default rule…"


class ToleranceView(View):
    title = "Tolerance"

    chosen = Signal(object)  # a tolerance, or a rule's name
    advice_taken = Signal(object)  # a tolerance that was worked out for the chosen output

    def __init__(self, context: ViewContext) -> None:
        super().__init__(context)
        session = context.session
        self._study_query, self._injection_query = session.latest_query(), session.latest_query()
        self._pinned_query = session.latest_query()
        self._pinned_verdict: Verdict | None = None
        self._request: StudyRequest | None = None
        self.study: ToleranceStudy | None = None
        self.injected_faults: InjectedFaults | None = None
        self._suggestions: dict[str, Suggestion | str] = {}  # by output
        self.output, self.plot = Dropdown("Output"), DensityPlot()
        self.count, self.zeros_warning = label(role=DIM, wrap=True), label(wrap=True)
        self.page = QTextBrowser(openLinks=False)
        self.seeds = QSpinBox(minimum=2, maximum=200, value=5, prefix="on ", suffix=" seeds")
        self.seeds.setAccessibleName("Seeds to calibrate on")
        self.calibrate = button(
            "Suggest", "Run this many seeds for this output's tolerance, and as many again to test it"
        )
        self.copy = button("Copy assert_close", "Copy the curve's tolerance as a line of Python")
        self.export = button(
            _EXPORT_DEFAULT, "Write a pytest file that runs this case under the rule or tolerance in force"
        )
        self.zeros_warning.hide()
        self._lay_out()
        self.setFocusProxy(self.page)
        self.output.activated.connect(lambda: self.output_chosen.emit(self.output.value))
        self.plot.dragged.connect(self.chosen)
        self.page.anchorClicked.connect(self._follow_link)
        self.calibrate.clicked.connect(self._calibrate)
        self.copy.clicked.connect(self._copy)
        self.export.clicked.connect(self.ask_for_test_path)
        session.busy_changed.connect(self._enable)

    @property
    def suggestion(self) -> Suggestion | str:
        return self._suggestions.get(self.output.value, "")

    def set_theme(self, theme: Theme) -> None:
        self.plot.set_theme(theme)
        colours = f"background: {theme.verdicts['fail']}; color: {theme.base}"
        self.zeros_warning.setStyleSheet(f"{colours}; font-weight: bold; border-radius: 4px; padding: 4px;")
        super().set_theme(theme)

    def plot_to_export(self) -> QWidget:
        return self.plot

    def write_test(self, path: str) -> None:
        report, candidate = self.session.report, self.session.candidate
        if report and candidate:
            test = code_export.pytest_file(report, candidate, path, self._is_suggested)
            self.session.notified.emit(write_text(path, test))

    def _lay_out(self) -> None:
        left, body = QWidget(), QWidget()
        left.setLayout(column(self.plot, self.count, grow=self.plot))
        self.page.setFixedWidth(25 * self.fontMetrics().height())
        body.setLayout(row(left, self.page, grow=left))
        top = row(label("output"), self.output, None, self.calibrate, self.seeds, self.copy, self.export)
        self.setLayout(column(top, self.zeros_warning, body, margin=6, grow=body))

    @property
    def _check(self) -> Check | None:
        return self.session.judgement.check(self.output.value) if self.session.judgement else None

    @property
    def _named_output(self) -> str | None:
        """Returns the chosen output, if there are others to tell it from."""
        report = self.session.report
        return self.output.value if report and len(report.run.tunable_outputs) > 1 else None

    @property
    def _is_tunable(self) -> bool:
        return bool(self.session.report and self.output.value in self.session.report.run.tunable_outputs)

    @property
    def _is_suggested(self) -> bool:
        """Returns whether every tolerance in force is a suggestion that has passed on all its seeds."""
        if not (report := self.session.report):
            return False
        tested = {
            output: each.tolerance
            for output, each in self._suggestions.items()
            if isinstance(each, Suggestion) and each.passed == each.seeds
        }
        in_force = {output: choices.for_output(report.choice, output) for output in report.run.tunable_outputs}
        return all(each == tested.get(output) for output, each in in_force.items() if isinstance(each, Tolerance))

    def refresh(self) -> None:
        report, judgement = self.session.report, self.session.judgement
        if not (report and judgement and self.isVisible()):
            return
        previous = self._request and (self._request.run, self._request.candidate)
        is_new_result = previous != (report.run.id, judgement.candidate)
        self.output.set_options(wording.output_titles(report.run, judgement), self.followed)
        request = StudyRequest(report.run.id, self.output.value, judgement.candidate)
        query, check = partial(self.session.engines.query_run, report.run), self._check
        usable = check is not None and check.metrics.elements > 0 and not report.run.kept
        if request != self._request:
            self._request, self.study, self.injected_faults = request, None, None
            self._suggestions = {} if is_new_result else self._suggestions
            self._study_query.discard()
            self._injection_query.discard()
            self.plot.draw(None)
            if usable:
                self._study_query.submit(partial(query, request, ToleranceStudy), self._take_study)
        if usable:
            injection = InjectionRequest(request.run, request.output, request.candidate, report.choice)
            self._injection_query.submit(partial(query, injection, InjectedFaults), self._take_injected_faults)
        self._query_pinned(report)
        self._draw()

    def _query_pinned(self, report: Report) -> None:
        """The fault that was just fixed is the one that a new test must not let through."""
        pinned, self._pinned_verdict = self.session.pinned_result, None
        self._pinned_query.discard()
        if not (pinned and (pinned.judgement.verdict == "fail" or pinned.qualifier.default_fails)):
            return
        run = pinned.report.run
        if (
            run.id == report.run.id
            or run.kept
            or (run.name, run.tunable_outputs) != (report.run.name, report.run.tunable_outputs)
        ):
            return

        def take(judged: Report) -> None:
            self._pinned_verdict = next(
                each.verdict for each in judged.judgements if each.candidate == pinned.candidate
            )
            self._draw()

        self._pinned_query.submit(
            self.session.query(run, Judge(run.id, choices.carried_over(report.choice)), Report), take
        )

    def _follow_link(self, link: QUrl) -> None:
        choice = choice_of(link.toString())
        (self.advice_taken if isinstance(choice, Tolerance) else self.chosen).emit(choice)

    def _take_study(self, study: ToleranceStudy) -> None:
        self.study = study
        self.plot.draw(study)
        self._draw()

    def _take_injected_faults(self, injected_faults: InjectedFaults) -> None:
        self.injected_faults = injected_faults
        self._draw()

    def _tolerance(self) -> Tolerance | None:
        report, check = self.session.report, self._check
        return nearest_tolerance(report, check) if report and check else None

    def _draw(self) -> None:
        check, tolerance, theme = self._check, self._tolerance(), self.theme
        study, injected_faults = self.study, self.injected_faults
        zeros = injected_faults and any(
            each.name == "all zeros" and each.verdict != "fail" for each in injected_faults.faults
        )
        self.zeros_warning.setText(
            "⚠ All zeros would pass. This limit cannot tell a kernel from one that does nothing."
        )
        self.zeros_warning.setVisible(bool(zeros))
        first = injected_faults_section(injected_faults, self._pinned_verdict, theme) if injected_faults else ""
        output, rest = self._named_output, ""
        if study:
            own = choices.for_output(self.session.report.choice, self.output.value) if self.session.report else None
            advice = passing_pairs_section(study, self.suggestion, own, output, theme) if self._is_tunable else ""
            rest = advice + rules_section(study, output is not None, theme)
        update_page(self.page, first + rest)
        self._enable()
        if not (check and tolerance and study):
            note = formatting.excerpt_note(self.session.report.run) if self.session.report else ""
            self.count.setText(
                note if check and check.metrics.elements else "There is nothing to compare in this output."
            )
            return
        in_force = is_in_force(check)
        # A late answer must not pull back a handle that is being dragged.
        if not (self.plot.atol.moving or self.plot.rtol.moving):
            self.plot.show_tolerance(tolerance, in_force)
        metrics = check.metrics
        past = f"{metrics.mismatched:,} of {metrics.elements:,} past the limit; {study.equal:,} exact, and not drawn. "
        self.count.setText(past + ("Drag a handle." if in_force else "Drag a handle to use this curve as the limit."))

    def _enable(self) -> None:
        op = self.session.op
        can_run = bool(op and self._check)
        has_seeds = can_run and not is_tensors(op.target if op else "")
        self.calibrate.setEnabled(has_seeds and self._is_tunable and not self.session.busy)
        self.export.setEnabled(can_run)
        is_tuned = self.session.report and self.session.report.choice
        self.export.setText(_EXPORT_TUNED if is_tuned else _EXPORT_DEFAULT)
        # The longer text sets the width, so that the buttons beside it hold still.
        self.export.setMinimumWidth(self.export.fontMetrics().horizontalAdvance(_EXPORT_DEFAULT) + 24)
        self.copy.setEnabled(self._check is not None)

    def _calibrate(self) -> None:
        started_on = self._request

        def show(suggestion: Suggestion | None) -> None:
            if (
                self._request
                and started_on
                and (self._request.run, self._request.candidate) == (started_on.run, started_on.candidate)
            ):
                self._suggestions[started_on.output] = (
                    suggestion or "None: on some seed a NaN or an infinity is unmatched."
                )
                self._draw()

        self.session.calibrate(self.output.value, self.seeds.value(), show)

    def _copy(self) -> None:
        if (tolerance := self._tolerance()) and (check := self._check):
            line = code_export.assert_close_line(tolerance, check.metrics.expected_nan > 0, self._named_output)
            QApplication.clipboard().setText(line)
            self.session.notified.emit(f"Copied: {line}")

    def ask_for_test_path(self) -> None:
        if not (self.session.op and self.session.report):
            self.session.notified.emit("A test needs a run of a file, or of a built-in kernel.")
            return
        choice = self.session.report.choice
        seeds = code_export.exported_seeds(choice, self._is_suggested)
        title = f"Export a test on {'this seed only' if seeds == 1 else f'{seeds} seeds'}, under {choice_text(choice)}"
        ask_for_path(self, title, "test_kernel.py", CODE, self.write_test)
