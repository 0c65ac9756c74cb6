"""atol and rtol. Changing one judges the kept tensors again; no kernel runs."""

import math

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QLineEdit, QSizePolicy, QSlider, QWidget

from kernelscope.gui.session import Entry, Session
from kernelscope.gui.widgets import COMPLAINT, DIM, button, label, row, tip
from kernelscope.model.rules import Limit, Tolerance

_LOWEST_POWER, _HIGHEST_POWER, _NOTCHES = -9, 2, 10  # notches to a decade; the first notch is 0


class _Dial(QWidget):
    """A number to type, or to drag on a log scale."""

    moved = Signal()

    def __init__(self, name: str) -> None:
        super().__init__()
        self.field = QLineEdit()
        self.field.setFixedWidth(self.fontMetrics().horizontalAdvance("0" * 10))
        self.slider = QSlider(Qt.Orientation.Horizontal)
        self.slider.setPageStep(_NOTCHES)
        for widget in (self.field, self.slider):
            widget.setAccessibleName(name)
        self.slider.setRange(_LOWEST_POWER * _NOTCHES, _HIGHEST_POWER * _NOTCHES)
        self.slider.setFixedWidth(120)
        self.setLayout(row(label(name), self.field, self.slider))
        self.field.textEdited.connect(self.moved)
        self.slider.valueChanged.connect(self._slid)

    def set_value(self, value: float) -> None:
        self.field.setText(f"{value:.3g}")
        self.place_slider(value)

    def place_slider(self, value: float) -> None:
        self.slider.blockSignals(True)
        self.slider.setValue(round(math.log10(value) * _NOTCHES) if 0 < value < math.inf else self.slider.minimum())
        self.slider.blockSignals(False)

    def _slid(self, notch: int) -> None:
        self.field.setText("0" if notch == self.slider.minimum() else f"{10 ** (notch / _NOTCHES):.2g}")
        self.moved.emit()


class ToleranceBar(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._output: str | None = None
        self._editing: Entry | None = None  # the run whose tolerance the fields hold as typed
        self.atol, self.rtol = _Dial("atol"), _Dial("rtol")
        self.reset = button("Reset", "Go back to the op's own rule")
        self.rule = label(role=DIM, wrap=True)
        self.rule.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.rule.setFixedHeight(2 * self.fontMetrics().lineSpacing() + 2)
        self.setLayout(row(self.atol, self.rtol, self.reset, self.rule, grow=self.rule))
        self.atol.moved.connect(self._tune)
        self.rtol.moved.connect(self._tune)
        self.reset.clicked.connect(self.use_own_rule)
        session.shown_changed.connect(self._refresh)
        self._refresh()

    def follow_output(self, output: str) -> None:
        self._output = output
        self._refresh()

    def use_own_rule(self) -> None:
        self._editing = None
        self._session.tune(None)
        self._refresh()

    def _tune(self) -> None:
        self._editing = self._session.shown
        self.reset.setEnabled(True)
        try:
            tolerance = Tolerance(float(self.atol.field.text()), float(self.rtol.field.text()))
        except ValueError:
            self.rule.setForegroundRole(COMPLAINT)
            self.rule.setText("atol and rtol must be numbers, 0 or more, such as 1e-3.")
            return
        self.atol.place_slider(tolerance.atol)
        self.rtol.place_slider(tolerance.rtol)
        self._session.tune(tolerance)

    def _refresh(self) -> None:
        report, judgement = self._session.report, self._session.judgement
        check = judgement and (judgement.check(self._output or "") or judgement.worst_check())
        self.setVisible(check is not None)
        if not (report and check):
            return
        if self._editing is not self._session.shown:
            self._editing = None
            shown: Tolerance | Limit = report.tolerance or check.limit
            self.atol.set_value(shown.atol)
            self.rtol.set_value(shown.rtol)
        self.reset.setEnabled(report.tolerance is not None or self._editing is not None)
        self.rule.setForegroundRole(DIM)
        self.rule.setText(f"{'Your tolerance' if report.tolerance else 'Rule'}: {check.basis}")
        self.rule.setToolTip(tip(self.rule.text()))
