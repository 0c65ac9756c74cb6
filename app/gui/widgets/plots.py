"""The plots share these axes, colours and rectangles."""

import math
from html import escape
from typing import Any

import pyqtgraph as pg
from PySide6.QtCore import QRectF
from PySide6.QtWidgets import QApplication

from kernelscope.reporting.colours import Theme
from kernelscope.schema.formatting import number
from kernelscope.schema.queries import Tile


def style_plot(plot: pg.PlotItem, theme: Theme) -> None:
    for side in ("left", "bottom", "right", "top"):
        plot.getAxis(side).setPen(theme.dim)
        plot.getAxis(side).setTextPen(theme.text)
        plot.getAxis(side).setTickFont(QApplication.font())
        plot.getAxis(side).label.setFont(QApplication.font())


def tile_rect(tile: Tile) -> QRectF:
    """Returns a tile's rectangle, in which element i spans i - 0.5 to i + 0.5 and all cells are equally wide."""
    (top, bottom), (left, right) = tile.rows, tile.columns
    return QRectF(left - 0.5, top - 0.5, right - left, bottom - top)


class LogAxis(pg.AxisItem):
    """Labels its coordinates as powers of ten while `log` is set."""

    log = True

    def __init__(self, orientation: str) -> None:
        super().__init__(orientation)
        self.enableAutoSIPrefix(False)

    def tickSpacing(self, low: float, high: float, size: float) -> Any:
        room = 32 if self.orientation == "left" else 50
        steps = max(1, math.ceil((high - low) * room / max(size, 1)))
        return [(steps, 0)] if self.log else super().tickSpacing(low, high, size)

    def tickValues(self, low: float, high: float, size: float) -> Any:
        if not self.log or abs(high - low) >= 2 or max(abs(low), abs(high)) > 300:
            return super().tickValues(low, high, size)
        # A range this narrow may hold no power of ten.
        spacing, values = super().tickSpacing(10.0**low, 10.0**high, size)[0][0], sorted((10.0**low, 10.0**high))
        ticks = range(math.ceil(values[0] / spacing), math.floor(values[1] / spacing) + 1)
        return [(spacing, [math.log10(each * spacing) for each in ticks if each > 0])]

    def tickStrings(self, values: list[float], scale: float, spacing: float) -> list[str]:
        return [number(10.0 ** min(value, 300) if self.log else value) for value in values]


class IndexAxis(pg.AxisItem):
    """Puts ticks at whole numbers only, and writes them out in full."""

    def __init__(self, orientation: str) -> None:
        super().__init__(orientation)
        self.enableAutoSIPrefix(False)
        self.setStyle(maxTextLevel=0, tickLength=4, hideOverlappingLabels=25)

    def tickSpacing(self, low: float, high: float, size: float) -> list[tuple[float, float]]:
        room = 30 if self.orientation == "left" else 30 + 9 * len(f"{high:,.0f}")
        steps = (factor * 10**power for power in range(15) for factor in (1, 2, 5))
        return [(next((step for step in steps if step * size >= (high - low) * room), 10**15), 0)]

    def tickStrings(self, values: list[float], scale: float, spacing: float) -> list[str]:
        return [f"{round(value):,}" for value in values]

    def name_axis(self, name: str) -> None:
        self.setLabel(escape(name))
