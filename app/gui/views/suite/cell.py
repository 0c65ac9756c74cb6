"""A cell of the suite's table shows one run, and sorts by verdict, error or speed-up."""

import math

from PySide6.QtGui import QColor
from PySide6.QtWidgets import QTableWidgetItem

from kernelscope.gui.state.history import Entry
from kernelscope.gui.widgets.basic import Dropdown, tip
from kernelscope.reporting import wording
from kernelscope.reporting.colours import Theme
from kernelscope.schema import formatting
from kernelscope.schema.report import SEVERITY
from kernelscope.schema.rules import REFERENCE


class SuiteCell(QTableWidgetItem):
    def __init__(self, order: Dropdown) -> None:
        super().__init__("…")
        self._order = order
        self.entry: Entry | None = None
        self.error, self.speed = -1.0, -1.0

    def __lt__(self, other: QTableWidgetItem) -> bool:
        return self._key() < other._key() if isinstance(other, SuiteCell) else False

    def _key(self) -> tuple[float, ...]:
        severity = SEVERITY.index(self.entry.verdict) if self.entry else -1
        return {"verdict": (severity, self.error), "error": (self.error,), "speed-up": (self.speed,)}[self._order.value]

    def refresh(self, theme: Theme) -> None:
        if not self.entry:
            return
        report, verdict = self.entry.report, self.entry.verdict
        parts = [wording.marked(verdict)]
        self.error = math.inf
        if report:
            judgement = report.worst_judgement() if verdict != "pass" else report.judgements[-1]
            if check := judgement.worst_check():
                self.error = check.metrics.worst_ratio
                parts.append(formatting.ratio(self.error))
            own, reference = (report.run.implementations[name].time_ms for name in (judgement.candidate, REFERENCE))
            if own and reference:
                self.speed = reference / own
                parts.append(wording.speed_up(own, reference))
        self.setToolTip(tip(f"{judgement.candidate}: {judgement.summary}" if report else str(self.entry.result)))
        self.setText(" · ".join(parts))
        self.setForeground(QColor(theme.verdicts[verdict]))
