"""Paints a module's errors as a strip with a cell for each step, and the key to their colours."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import QModelIndex, QPersistentModelIndex, QRect, QSize, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QStyledItemDelegate, QStyleOptionViewItem, QWidget

from kernelscope.gui.widgets.images import rgb_image
from kernelscope.reporting.colours import LIGHT, ColourScale, Theme, module_colours
from kernelscope.schema.arrays import shrink

Index = QModelIndex | QPersistentModelIndex
Cells = tuple[NDArray[Any], NDArray[np.bool_], int | None]  # errors, which are wrong, and the step that is shown
_GAP = 6  # pixels between two strips


def step_at(cell: QRect, x: int, steps: int) -> int:
    return min(steps - 1, max(0, (x - cell.left()) * steps // max(1, cell.width() - _GAP)))


class StripDelegate(QStyledItemDelegate):
    def __init__(self, cells: Callable[[Index], Cells]) -> None:
        super().__init__()
        self._cells, self.scale = cells, ColourScale("relative", True, 1.0, LIGHT)

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        errors, wrong, shown = self._cells(index)
        area, steps = option.rect.adjusted(0, 0, -_GAP, -1), len(errors)
        # With more steps than pixels a cell has the largest that it covers, so that no lone error is lost.
        errors, wrong = (
            shrink(each[None], 1, max(1, area.width()))
            for each in (np.nan_to_num(errors, nan=-1, posinf=np.inf), wrong)
        )
        painter.drawImage(area, rgb_image(module_colours(self.scale, errors, wrong)))
        if shown is not None:
            left, right = (area.left() + each * area.width() // steps for each in (shown, shown + 1))
            painter.save()
            painter.setPen(QPen(QColor(self.scale.theme.text), 2))
            painter.drawRect(left + 1, area.top() + 1, max(2, right - left - 2), area.height() - 2)
            painter.restore()


class Key(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.scale = ColourScale("relative", True, 1.0, LIGHT)
        self.setAccessibleName("The colours of the errors")
        self.setToolTip("RMS error over the reference's RMS")

    def sizeHint(self) -> QSize:
        return QSize(52 * self.fontMetrics().averageCharWidth(), 2 * self.fontMetrics().height())

    def paintEvent(self, event: QPaintEvent) -> None:
        painter, height, theme = QPainter(self), self.height() // 2, self.scale.theme
        margin = 3 * self.fontMetrics().averageCharWidth()
        bar = QRect(margin, 2, self.width() - 6 * margin, height - 3)
        painter.drawImage(bar, rgb_image(self.scale.bar().transpose(1, 0, 2)))
        swatch = QRect(bar.right() + 2 * margin, bar.top(), 2 * margin, bar.height())
        painter.drawImage(swatch, rgb_image(module_colours(self.scale, np.ones((1, 1)), np.ones((1, 1), bool))))
        painter.setPen(QColor(theme.text))
        marks = [(bar.left() + round(at * bar.width()), text) for at, text in sorted(self.scale.ticks())[::2]]
        for x, text in (*marks, (swatch.center().x(), "wrong")):
            painter.drawText(QRect(x - 2 * margin, height, 4 * margin, height), Qt.AlignmentFlag.AlignCenter, text)


def scale_for(errors: list[NDArray[Any]], theme: Theme) -> ColourScale:
    finite = [each[np.isfinite(each)].max(initial=0) for each in errors]
    return ColourScale("relative", True, float(max(finite)), theme)
