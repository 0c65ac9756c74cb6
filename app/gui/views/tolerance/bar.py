"""The tolerance bar sets the rule, atol and rtol. A change judges the kept tensors again, and runs no kernel."""

import math

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QLineEdit, QSizePolicy, QSlider, QWidget

from kernelscope.gui.state.history import Entry
from kernelscope.gui.state.session import Session
from kernelscope.gui.widgets.basic import DIM, ERROR_TEXT, Dropdown, button, label, row, tip
from kernelscope.reporting import wording
from kernelscope.schema import rules
from kernelscope.schema.report import Check, Report, RunInfo
from kernelscope.schema.rules import Tolerance

_YOURS = "your tolerance"
_STARTING_RTOL = {"fp64": 1e-12, "fp32": 2e-5, "fp16": 4e-3, "bf16": 3e-2}
_LOWEST_POWER, _HIGHEST_POWER, _NOTCHES_PER_DECADE = -9, 2, 10  # The slider's lowest notch means 0.


class _LogSlider(QWidget):
    """Holds a number that is typed, or dragged on a log scale."""

    moved = Signal()

    def __init__(self, name: str) -> None:
        super().__init__()
        self.field = QLineEdit()
        self.field.setFixedWidth(self.fontMetrics().horizontalAdvance("0" * 9))
        self.slider = QSlider(Qt.Orientation.Horizontal)
        self.slider.setPageStep(_NOTCHES_PER_DECADE)
        for widget in (self.field, self.slider):
            widget.setAccessibleName(name)
        self.slider.setRange(_LOWEST_POWER * _NOTCHES_PER_DECADE, _HIGHEST_POWER * _NOTCHES_PER_DECADE)
        self.slider.setFixedWidth(90)
        self.setLayout(row(label(name), self.field, self.slider))
        self.field.textEdited.connect(self.moved)
        self.slider.valueChanged.connect(self._slid)

    def set_value(self, value: float, in_force: bool) -> None:
        self.field.setPlaceholderText(f"{value:.3g}")
        self.field.setText(f"{value:.3g}" if in_force else "")
        self.place_slider(value)

    def place_slider(self, value: float) -> None:
        self.slider.blockSignals(True)
        self.slider.setValue(
            round(math.log10(value) * _NOTCHES_PER_DECADE) if 0 < value < math.inf else self.slider.minimum()
        )
        self.slider.blockSignals(False)

    def _slid(self, notch: int) -> None:
        self.field.setText("0" if notch == self.slider.minimum() else f"{10 ** (notch / _NOTCHES_PER_DECADE):.2g}")
        self.moved.emit()


def nearest_tolerance(report: Report, check: Check) -> Tolerance:
    """Returns the tolerance in force or, under the noise rule, one of a similar size to start tuning from."""
    if report.tolerance or not check.limit.noise:
        return report.tolerance or Tolerance(check.limit.atol, check.limit.rtol)
    rtol = _STARTING_RTOL.get(wording.dtype(report.run), 1e-1)
    return Tolerance(float(f"{rtol * check.metrics.rms_expected:.1g}"), rtol)


class ToleranceBar(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._output: str | None = None
        self._hidden = False
        self._editing: Entry | None = None  # the run whose tolerance the fields hold as typed
        self.rules = Dropdown("The rule that decides")
        self.atol, self.rtol = _LogSlider("atol"), _LogSlider("rtol")
        self.reset = button("Reset", "Go back to the default rule, and forget your tolerance")
        self.rule = label(role=DIM, wrap=True)
        self.rule.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.rule.setFixedHeight(2 * self.fontMetrics().lineSpacing() + 2)
        self.setLayout(row(self.rules, self.atol, self.rtol, self.reset, self.rule, grow=self.rule))
        self.rules.activated.connect(lambda: self._tune() if self.rules.value == _YOURS else self.use(self.rules.value))
        self.atol.moved.connect(self._tune)
        self.rtol.moved.connect(self._tune)
        self.reset.clicked.connect(self.use_default_rule)
        session.shown_changed.connect(self._refresh)
        self._refresh()

    def follow_output(self, output: str) -> None:
        self._output = output
        self._refresh()

    def set_hidden(self, hidden: bool) -> None:
        self._hidden = hidden
        self._refresh()

    def use(self, choice: rules.Choice) -> None:
        self._editing = None
        self._session.rejudge(choice)
        self._refresh()

    def use_default_rule(self) -> None:
        self.use(None)

    def _tune(self) -> None:
        if self._editing is None:
            # The other number has been a placeholder until now, and takes effect too.
            for number in (self.atol, self.rtol):
                number.field.setText(number.field.text() or number.field.placeholderText())
        self._editing = self._session.shown
        self.reset.setEnabled(True)
        try:
            tolerance = Tolerance(float(self.atol.field.text()), float(self.rtol.field.text()))
        except ValueError:
            self.rule.setForegroundRole(ERROR_TEXT)
            self.rule.setText("atol and rtol must be numbers, 0 or more, such as 1e-3.")
            return
        self.atol.place_slider(tolerance.atol)
        self.rtol.place_slider(tolerance.rtol)
        self._session.rejudge(tolerance)

    def _refresh(self) -> None:
        report, judgement = self._session.report, self._session.judgement
        check = judgement and (judgement.check(self._output or "") or judgement.worst_check())
        self.setVisible(check is not None and not self._hidden)
        self.setEnabled(not (report and report.run.kept))
        if not (report and check):
            return
        if self._editing is not self._session.shown:
            self._editing = None
            shown = nearest_tolerance(report, check)
            self.atol.set_value(shown.atol, in_force=not check.limit.noise)
            self.rtol.set_value(shown.rtol, in_force=not check.limit.noise)
        self.rules.set_options(_rules_for(report.run), _YOURS if report.tolerance else report.choice)
        self.reset.setEnabled(report.choice is not None or self._editing is not None)
        case = report.run.case
        kept = report.tolerance and self._session.tolerances.get(f"{case.dtype} {case.target}") == report.tolerance
        self.rule.setForegroundRole(DIM)
        self.rule.setText(
            (f"Remembered for {report.run.name} in {wording.dtype(report.run)}: " if kept else "") + check.basis
        )
        self.rule.setToolTip(tip(f"{report.rule}. {self.rule.text()}"))


def _rules_for(run: RunInfo) -> dict[str | None, str]:
    """Returns the rules that apply to a run, with their titles. The default comes first."""
    absent = {rules.NOISE: not run.rule, rules.PUBLISHED: not run.published, "flash-attention": bool(run.no_truth)}
    default = "the op's rule" if run.rule else "by dtype" if run.no_truth else "noise rule"
    others: dict[str | None, str] = {name: name for name in rules.RULES if not absent.get(name)}
    return {None: default} | others | {_YOURS: _YOURS}
