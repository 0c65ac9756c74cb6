"""The panel beside the heatmap shows one element in full, and lists the worst elements."""

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QSplitter, QTextBrowser, QTreeWidgetItem

from kernelscope.gui.widgets.basic import table
from kernelscope.reporting import wording
from kernelscope.schema import formatting
from kernelscope.schema.queries import Element


class ElementPanel(QSplitter):
    chosen = Signal(object)

    def __init__(self) -> None:
        super().__init__(Qt.Orientation.Vertical, childrenCollapsible=False)
        self.page = QTextBrowser(openLinks=False)
        self.page.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.worst = table("worst elements", "error / limit")
        self.worst.setToolTip("Click one to go there")
        self.worst.headerItem().setToolTip(1, "Over 1 is a mismatch")
        self.worst.setAccessibleName("The worst elements")
        self._elements: list[Element] = []
        self.addWidget(self.page)
        self.addWidget(self.worst)
        self.setSizes([220, 170])
        self.worst.itemClicked.connect(self._picked)
        self.worst.currentItemChanged.connect(lambda item: self._picked(item if self.worst.hasFocus() else None))

    def list_worst(self, elements: list[Element]) -> None:
        self._elements = elements
        self.worst.blockSignals(True)
        self.worst.clear()
        for element in elements:
            mark = wording.MARKS["pass" if element.ratio <= 1 else "fail"]
            error = formatting.ratio(element.ratio) if element.allowed else f"off by {formatting.number(element.error)}"
            QTreeWidgetItem(self.worst, [str(list(element.index)), f"{mark} {error}"])
        if elements:  # Without a current row, tabbing into the list would choose one.
            self.worst.setCurrentIndex(self.worst.model().index(0, 0))
            self.worst.clearSelection()
        self.worst.blockSignals(False)

    def _picked(self, item: QTreeWidgetItem | None) -> None:
        if item:
            self.chosen.emit(self._elements[self.worst.indexOfTopLevelItem(item)].index)
