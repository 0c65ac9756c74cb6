"""The tolerance bar sets the rule, atol and rtol. A change judges the kept tensors again, and runs no kernel."""

import math

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QLineEdit, QSizePolicy, QSlider, QWidget

from kernelscope.gui.state.history import Entry
from kernelscope.gui.state.session import Session
from kernelscope.gui.state.settings import tolerance_key
from kernelscope.gui.widgets.basic import DIM, ERROR_TEXT, Dropdown, button, label, row, tip
from kernelscope.reporting import wording
from kernelscope.schema import choices, rules
from kernelscope.schema.report import Check, Report, RunInfo
from kernelscope.schema.rules import Tolerance

_YOURS = "your tolerance"
_ONE, _ALL = "one", "all"
_LONGEST_NAME = 14  # characters
_STARTING_RTOL = {"fp64": 1e-12, "fp32": 2e-5, "fp16": 4e-3, "bf16": 3e-2}
_LOWEST_POWER, _HIGHEST_POWER, _NOTCHES_PER_DECADE = -9, 2, 10  # The slider's lowest notch means 0.


class _LogSlider(QWidget):
    """Holds a number that is typed, or dragged on a log scale."""

    moved = Signal()

    def __init__(self, name: str) -> None:
        super().__init__()
        self.field = QLineEdit()
        self.field.setFixedWidth(self.fontMetrics().horizontalAdvance("0" * 11))
        self.slider = QSlider(Qt.Orientation.Horizontal)
        self.nearest = 0.0  # what the number becomes once the user starts tuning
        self.slider.setPageStep(_NOTCHES_PER_DECADE)
        for widget in (self.field, self.slider):
            widget.setAccessibleName(name)
        self.slider.setRange(_LOWEST_POWER * _NOTCHES_PER_DECADE, _HIGHEST_POWER * _NOTCHES_PER_DECADE)
        self.slider.setFixedWidth(110)
        self.setLayout(row(label(name), self.field, self.slider))
        self.field.textEdited.connect(self.moved)
        self.slider.valueChanged.connect(self._slid)

    def set_value(self, value: float, in_force: bool) -> None:
        self.field.setPlaceholderText("not in use")
        self.field.setText(f"{value:g}" if in_force else "")
        self.field.setCursorPosition(0)
        self.slider.setEnabled(in_force)
        self.nearest = value
        self.place_slider(value if in_force else 0)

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
    if isinstance(own := choices.for_output(report.choice, check.output), Tolerance):
        return own
    if not check.limit.noise:
        return Tolerance(check.limit.atol, check.limit.rtol)
    rtol = _STARTING_RTOL.get(wording.dtype(report.run), 1e-1)
    return Tolerance(float(f"{rtol * check.metrics.rms_expected:.1g}"), rtol)


def is_in_force(check: Check) -> bool:
    """Returns whether the limit is an atol and an rtol against the reference, as the fields and the handles are."""
    return check.against == rules.REFERENCE and not (check.limit.noise or check.limit.of_actual)


class ToleranceBar(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._output: str | None = None
        self._hidden = False
        self._editing: tuple[Entry | None, str] | None = None  # the run and output whose tolerance is as typed
        self._pending: tuple[Entry | None, rules.Choice] | None = None  # what the engine has yet to answer
        self.rules = Dropdown("The rule that decides")
        self.atol, self.rtol = _LogSlider("atol"), _LogSlider("rtol")
        self.scope = Dropdown("The outputs that atol and rtol apply to")
        self.reset = button("Reset", "Go back to the default rule for every output, and forget your tolerances")
        self.rule = label(role=DIM, wrap=True)
        self.rule.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.rule.setFixedHeight(2 * self.fontMetrics().lineSpacing() + 2)
        self.setLayout(
            row(label("rule"), self.rules, self.atol, self.rtol, self.scope, self.reset, self.rule, grow=self.rule)
        )
        self.rules.activated.connect(self._choose_rule)
        self.scope.activated.connect(self._choose_scope)
        self.atol.moved.connect(self._tune)
        self.rtol.moved.connect(self._tune)
        self.reset.clicked.connect(self.use_default_rule)
        session.shown_changed.connect(self._refresh)
        session.notified.connect(self._drop_pending)  # The engine may have refused it.
        self._refresh()

    def follow_output(self, output: str) -> None:
        self._output = output
        self._refresh()

    def set_hidden(self, hidden: bool) -> None:
        self._hidden = hidden
        self._refresh()

    def use(self, choice: rules.SingleChoice) -> None:
        """Applies a rule to every output, or a tolerance to those that the bar names."""
        self._replace(self._in_scope(choice) if isinstance(choice, Tolerance) else choice)

    def use_for_output(self, tolerance: Tolerance) -> None:
        """Applies a tolerance to the chosen output alone, whatever the bar names."""
        self._replace(self._for_output(tolerance))

    def use_default_rule(self) -> None:
        self.use(None)

    @property
    def _check(self) -> Check | None:
        judgement = self._session.judgement
        return (judgement.check(self._output or "") or judgement.worst_check()) if judgement else None

    @property
    def _choice(self) -> rules.Choice:
        """Returns the latest choice, so that a change builds on one whose report is still on its way."""
        if self._pending and self._pending[0] is self._session.shown:
            return self._pending[1]
        return self._session.report.choice if self._session.report else None

    def _for_output(self, tolerance: Tolerance) -> rules.Choice:
        report, check = self._session.report, self._check
        if not (report and check and len(report.run.tunable_outputs) > 1):
            return tolerance
        if check.output not in report.run.tunable_outputs:
            return self._choice
        return choices.with_tolerance(self._choice, check.output, tolerance)

    def _in_scope(self, tolerance: Tolerance) -> rules.Choice:
        return tolerance if isinstance(self._choice, Tolerance) else self._for_output(tolerance)

    def _rejudge(self, choice: rules.Choice) -> None:
        self._pending = self._session.shown, choice
        self._session.rejudge(choice)

    def _drop_pending(self) -> None:
        self._pending = None

    def _replace(self, choice: rules.Choice) -> None:
        self._editing = None
        self._rejudge(choice)
        self._refresh()

    def _choose_rule(self) -> None:
        if self.rules.value == _YOURS:
            self._tune()
        elif check := self._check:
            named, _ = choices.split(self._choice)
            named.pop(check.output, None)  # The other outputs keep their own tolerances.
            self._replace(choices.combined(named, self.rules.value))

    def _choose_scope(self) -> None:
        report, check = self._session.report, self._check
        if report and check and (self.scope.value == _ALL) != isinstance(self._choice, Tolerance):
            tolerance = nearest_tolerance(report, check)
            self._replace(tolerance if self.scope.value == _ALL else choices.combined({check.output: tolerance}, None))

    def _tune(self) -> None:
        if (check := self._check) is None:
            return
        if self._editing is None:
            # The other number takes effect too, at a size that suits the output.
            for number in (self.atol, self.rtol):
                number.field.setText(number.field.text() or f"{number.nearest:g}")
                number.slider.setEnabled(True)
        self._editing = self._session.shown, check.output
        self._output = check.output  # A fallback to the worst output must not move on once that passes.
        self.reset.setEnabled(True)
        try:
            tolerance = Tolerance(float(self.atol.field.text()), float(self.rtol.field.text()))
        except ValueError:
            self.rule.setForegroundRole(ERROR_TEXT)
            self.rule.setText("atol and rtol must be numbers, 0 or more, such as 1e-3.")
            return
        self.atol.place_slider(tolerance.atol)
        self.rtol.place_slider(tolerance.rtol)
        self._rejudge(self._in_scope(tolerance))

    def _refresh(self) -> None:
        report, check = self._session.report, self._check
        self.setVisible(check is not None and not self._hidden)
        self.setEnabled(not (report and report.run.kept))
        if not (report and check):
            return
        if self._choice == report.choice:
            self._pending = None
        if self._editing != (self._session.shown, check.output):
            self._editing = None
            # A dragged handle's tolerance shows at once, before the engine has answered.
            wanted = choices.for_output(self._choice, check.output)
            shown = wanted if isinstance(wanted, Tolerance) else nearest_tolerance(report, check)
            self.atol.set_value(shown.atol, shown is wanted or is_in_force(check))
            self.rtol.set_value(shown.rtol, shown is wanted or is_in_force(check))
        own = choices.for_output(report.choice, check.output)
        self.rules.set_options(_rules_for(report.run), _YOURS if isinstance(own, Tolerance) else own)
        self.reset.setEnabled(report.choice is not None or self._editing is not None)
        self._show_scope(report.run, check.output)
        remembered = self._session.tolerances.get(tolerance_key(report.run.case.dtype, report.run.case.target))
        kept = own and choices.for_output(remembered, check.output) == own
        self.rule.setForegroundRole(DIM)
        self.rule.setText(f"Remembered for {report.run.name} in {wording.dtype(report.run)}" if kept else "")
        self.rules.setToolTip(tip(f"The rule that decides. Here {check.basis}."))

    def _show_scope(self, run: RunInfo, output: str) -> None:
        several, metrics = len(run.tunable_outputs) > 1, self.fontMetrics()
        name = metrics.elidedText(output, Qt.TextElideMode.ElideMiddle, metrics.horizontalAdvance("0" * _LONGEST_NAME))
        scopes = {_ONE: f"for {name} only", _ALL: "for all outputs"}
        self.scope.set_options(scopes, _ALL if isinstance(self._choice, Tolerance) else _ONE)
        self.scope.setVisible(several)
        for widget in (self.atol, self.rtol, self.scope):
            widget.setEnabled(not several or output in run.tunable_outputs)


def _rules_for(run: RunInfo) -> dict[str | None, str]:
    """Returns the rules that apply to a run, with their titles. The default comes first."""
    absent = {rules.NOISE: not run.rule, rules.PUBLISHED: not run.published, "flash-attention": bool(run.no_truth)}
    default = "the op's rule" if run.rule else "a tolerance by dtype" if run.no_truth else "what rounding explains"
    others: dict[str | None, str] = {name: title for name, title in rules.RULE_TITLES.items() if not absent.get(name)}
    return {None: f"Default: {default}"} | others | {_YOURS: "Your own atol and rtol"}
