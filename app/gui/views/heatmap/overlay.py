"""Draws over the cells at a fixed screen size: numbers, rings around lone mismatches, borders and the selection."""

from typing import Any

import numpy as np
import pyqtgraph as pg
from numpy.typing import NDArray
from PySide6.QtCore import QLineF, QRectF, Qt
from PySide6.QtGui import QColor, QFontMetrics, QPainter, QPen
from PySide6.QtWidgets import QApplication

from kernelscope.gui.widgets.plots import tile_rect
from kernelscope.reporting.colours import ColourScale
from kernelscope.schema.arrays import Array
from kernelscope.schema.queries import Tile

_MAX_RINGS = 40
_RING = 9.0
_MIN_BORDER_GAP = 7  # pixels
_MAX_BORDERS = 4000  # for each direction


def cell_size() -> tuple[int, int]:
    """Returns the least height and width, in pixels, at which a cell shows its number."""
    metrics = QFontMetrics(QApplication.font())
    return metrics.height(), metrics.horizontalAdvance("-0.001234") + 2


class Overlay(pg.GraphicsObject):
    def __init__(self) -> None:
        super().__init__()
        self._picture: tuple[Tile, ColourScale, NDArray[np.uint8]] | None = None
        self._selected: tuple[int, int] | None = None
        self._inferred = False
        self.borders: list[QLineF] = []
        self.numbers_drawn = 0

    def show_picture(self, picture: tuple[Tile, ColourScale, NDArray[np.uint8]] | None) -> None:
        self._picture, self.borders = picture, self.borders if picture else []
        self.update()

    def show_grid(self, tile: Tile | None, edges: tuple[Array, Array] | None = None, inferred: bool = False) -> bool:
        """Sets the borders between programs, and returns whether they lie far enough apart to be drawn."""
        self.borders, self._inferred = [], inferred
        self.update()
        if not (tile and edges):
            return True
        rect, (rows, columns), drawn = tile_rect(tile), tile.values.shape, True
        height, width = rect.height() / rows, rect.width() / columns
        for marks, horizontal, pixels in (
            (edges[0].numpy(), True, height / self.pixelHeight()),
            (edges[1].numpy().T, False, width / self.pixelWidth()),
        ):
            if marks.size and marks.mean() > pixels / _MIN_BORDER_GAP:
                drawn = False
                continue
            segments = np.argwhere(np.diff(np.pad(marks, ((0, 0), (1, 1))), axis=1)).reshape(-1, 4)
            for line, start, _, stop in segments[:_MAX_BORDERS].tolist():
                ends = (start, line + 1, stop, line + 1) if horizontal else (line + 1, start, line + 1, stop)
                self.borders.append(
                    QLineF(ends[0] * width, ends[1] * height, ends[2] * width, ends[3] * height).translated(
                        rect.topLeft()
                    )
                )
        return drawn

    def select(self, position: tuple[int, int] | None) -> None:
        self._selected = position
        self.update()

    def boundingRect(self) -> QRectF:
        return self.viewRect() or QRectF()

    def viewTransformChanged(self) -> None:
        self.prepareGeometryChange()
        super().viewTransformChanged()

    def paint(self, painter: QPainter, *_: Any) -> None:
        self.numbers_drawn = 0
        if not self._picture:
            return
        tile, scale, colours = self._picture
        to_screen = painter.transform()
        painter.resetTransform()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        whole = to_screen.mapRect(tile_rect(tile))
        values, over = tile.values.numpy(), tile.over.numpy()
        height, width = whole.height() / values.shape[0], whole.width() / values.shape[1]

        def cell(row: int, column: int) -> QRectF:
            return QRectF(whole.left() + column * width, whole.top() + row * height, width, height)

        if tile.row_step == tile.column_step == 1 and height >= cell_size()[0] and width >= cell_size()[1]:
            light = colours @ np.array([0.299, 0.587, 0.114]) > 135
            font = QApplication.font()
            for row, column in np.ndindex(values.shape):
                font.setUnderline(bool(over[row, column]))  # Colour is never the only sign of a mismatch.
                painter.setFont(font)
                painter.setPen(QColor("black" if light[row, column] else "white"))
                painter.drawText(
                    cell(row, column), Qt.AlignmentFlag.AlignCenter, scale.text(float(values[row, column]))
                )
            self.numbers_drawn = values.size
        elif height * width < 2 * _RING**2 and over.sum() <= _MAX_RINGS:
            painter.setPen(QPen(QColor(scale.theme.verdicts["fail"]), 2))
            for row, column in np.argwhere(over).tolist():
                painter.drawEllipse(cell(row, column).center(), _RING, _RING)

        if self.borders:
            style = Qt.PenStyle.DashLine if self._inferred else Qt.PenStyle.SolidLine
            painter.setPen(QPen(QColor(scale.theme.text), 1, style))
            painter.drawLines([to_screen.map(each) for each in self.borders])

        if self._selected:
            box = to_screen.mapRect(QRectF(self._selected[1] - 0.5, self._selected[0] - 0.5, 1, 1))
            wider, taller = (max(0.0, (_RING - side) / 2) for side in (box.width(), box.height()))
            painter.setPen(QPen(QColor(scale.theme.text), 1.5))
            painter.drawRect(box.adjusted(-wider, -taller, wider, taller))
