"""The list beside the heatmap has each output as a small map with its verdict, and then the inputs."""

from PySide6.QtCore import QSize, Qt, Signal
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QListWidget, QListWidgetItem

from kernelscope.gui.widgets.basic import tip
from kernelscope.gui.widgets.images import overview_icon
from kernelscope.reporting import wording
from kernelscope.reporting.colours import Theme
from kernelscope.schema import formatting
from kernelscope.schema.report import Check, Judgement, RunInfo

_NAME = Qt.ItemDataRole.UserRole
_MAP = QSize(44, 30)
_MOST_MAPS, _MOST_INPUTS = 48, 200  # More would stall the window.


class TensorList(QListWidget):
    chosen = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("Outputs and inputs")
        self.setIconSize(_MAP)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.setFixedWidth(_MAP.width() + self.fontMetrics().horizontalAdvance("0" * 15))
        self.items_by_name: dict[str, QListWidgetItem] = {}
        self.currentItemChanged.connect(lambda item: self.chosen.emit(item.data(_NAME)) if item else None)

    def show_run(self, run: RunInfo, judgement: Judgement, theme: Theme) -> None:
        scrolled = self.verticalScrollBar().value()
        self.blockSignals(True)
        self.clear()
        self.items_by_name = {}
        self._add_heading("Outputs", theme)
        drawn = {each.output for each in judgement.worst_first()[:_MOST_MAPS]}
        for output in run.outputs:
            check = judgement.check(output.name)
            name = f"stage {output.name}" if output.kind == "stage" else output.name
            item = self._add(output.name, f"{name}\n{_outcome(check)}", output.shape)
            item.setForeground(QColor(theme.verdicts[check.outcome if check else "fail"]))
            if check and check.metrics.elements and output.name in drawn:
                item.setIcon(overview_icon(check, _MAP, theme))
        if inputs := run.inputs[:_MOST_INPUTS]:
            self._add_heading("Inputs", theme)
        for each in inputs:
            self._add(each.name, each.name.removesuffix(" (input)"), each.shape)
        self.blockSignals(False)
        self.verticalScrollBar().setValue(scrolled)

    def select(self, name: str) -> None:
        if name in self.items_by_name:
            self.blockSignals(True)
            self.setCurrentItem(self.items_by_name[name])
            self.blockSignals(False)

    def _add_heading(self, text: str, theme: Theme) -> None:
        item = QListWidgetItem(text, self)
        item.setFlags(Qt.ItemFlag.NoItemFlags)
        item.setForeground(QColor(theme.dim))

    def _add(self, name: str, text: str, shape: tuple[int, ...]) -> QListWidgetItem:
        item = self.items_by_name[name] = QListWidgetItem(text, self)
        item.setData(_NAME, name)
        item.setToolTip(tip(f"{name}, of shape {list(shape)}"))
        return item


def _outcome(check: Check | None) -> str:
    if check is None:
        return f"{wording.MARKS['fail']} missing"
    is_counted = check.failed and check.metrics.mismatched
    return f"{wording.MARKS[check.outcome]} {formatting.percent(check.metrics.share) if is_counted else check.outcome}"
