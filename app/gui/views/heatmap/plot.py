"""Draws the tiles that it is given, with a profile along two edges and the colour bar."""

import math
from typing import Any

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QEvent, QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QColor, QFontMetrics, QKeyEvent, QLinearGradient, QPainterPath
from PySide6.QtWidgets import QApplication, QGraphicsPathItem

from kernelscope.gui.views.heatmap.overlay import Overlay, cell_size
from kernelscope.gui.widgets.plots import IndexAxis, style_plot, tile_rect
from kernelscope.reporting.colours import ColourScale, Theme
from kernelscope.reporting.planes import VALUES
from kernelscope.schema.queries import Span, Tile

_CELL_PIXELS = 3  # No cell is smaller, so that a lone one can be seen.
_PROFILE_PIXELS = 30
_MOVES = {Qt.Key.Key_Up: (-1, 0), Qt.Key.Key_Down: (1, 0), Qt.Key.Key_Left: (0, -1), Qt.Key.Key_Right: (0, 1)}


class HeatmapPlot(pg.GraphicsLayoutWidget):
    view_changed = Signal()
    hovered = Signal(object)  # the rows and columns under the pointer, or None
    clicked = Signal(object)
    stepped = Signal(int, int)  # the rows and columns that an arrow key moves by

    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("Heatmap; the arrow keys move from element to element")
        self.tile: Tile | None = None
        self._size = 1, 1
        self._scale: ColourScale | None = None
        self.main = self._add(0, 0, axisItems={side: IndexAxis(side) for side in ("left", "bottom")})
        self._by_row, self._bar, self._by_column = self._add(0, 1), self._add(0, 2), self._add(1, 0)
        self.box = self.main.getViewBox()
        self.image, self._bar_image = pg.ImageItem(axisOrder="row-major"), pg.ImageItem(axisOrder="row-major")
        self.overlay = Overlay()
        # The last image of the whole plane lies behind the tile, so that panning shows something at once.
        self.backdrop = pg.ImageItem(axisOrder="row-major")
        self.main.addItem(self.backdrop)
        self.main.addItem(self.image)
        self.main.addItem(self.overlay, ignoreBounds=True)
        self.main.invertY()
        self._bar.addItem(self._bar_image)
        self._profiles = QGraphicsPathItem(), QGraphicsPathItem()
        self._limit_lines = pg.InfiniteLine(0.5, 90), pg.InfiniteLine(0.5, 0)
        for plot, curve, line in zip((self._by_row, self._by_column), self._profiles, self._limit_lines, strict=True):
            plot.addItem(curve)
            plot.addItem(line)
        self._lay_out()
        self.box.sigRangeChanged.connect(self._moved)
        self.box.sigResized.connect(self._moved)
        self.scene().sigMouseMoved.connect(lambda at: self.hovered.emit(self._cell_at(at)))
        self.scene().sigMouseClicked.connect(self._clicked)

    def set_theme(self, theme: Theme) -> None:
        self.setBackground(theme.base)
        self.backdrop.clear()
        self._fit_to_font()
        self.box.setBorder(pg.mkPen(theme.dim))
        for plot in (self.main, self._by_row, self._by_column, self._bar):
            style_plot(plot, theme)
        for plot in (self._by_row, self._by_column):
            plot.getViewBox().setBackgroundColor(theme.calm[0])
        for curve, line in zip(self._profiles, self._limit_lines, strict=True):
            curve.setPen(pg.mkPen(theme.dim))
            line.setPen(pg.mkPen(theme.text, style=Qt.PenStyle.DashLine))

    def set_plane(self, size: tuple[int, int], row_name: str, column_name: str) -> None:
        self._size = rows, columns = max(1, size[0]), max(1, size[1])
        self.main.getAxis("left").name_axis(row_name)
        self.main.getAxis("bottom").name_axis(column_name)
        self._fit_to_font()
        self.box.setLimits(xMin=-0.5, xMax=columns - 0.5, yMin=-0.5, yMax=rows - 0.5, minXRange=1, minYRange=1)
        self.fit()

    def fit(self) -> None:
        self.box.setRange(QRectF(-0.5, -0.5, self._size[1], self._size[0]), padding=0)

    def zoom(self, factor: float) -> None:
        self.box.scaleBy((1 / factor, 1 / factor))

    def zoom_to(self, row: int, column: int) -> None:
        """Zooms in on an element until the cells show their numbers."""
        height, width = cell_size()
        rows, columns = max(1, self.box.height() // (1.7 * height)), max(1, self.box.width() // (1.1 * width))
        self.box.setRange(QRectF(column - columns // 2 - 0.5, row - rows // 2 - 0.5, columns, rows), padding=0)

    def zoom_around(self, rows: Span, columns: Span) -> None:
        """Zooms to a region, with a margin of its neighbours for contrast."""
        height, width = cell_size()
        ranges = []
        for (start, stop), fewest in (
            (columns, self.box.width() / 1.1 / width),
            (rows, self.box.height() / 1.7 / height),
        ):
            margin = max(0.5 * (stop - start), (fewest - (stop - start)) // 2)
            ranges.append((start - 0.5 - margin, stop - 0.5 + margin))
        self.box.setRange(xRange=ranges[0], yRange=ranges[1], padding=0)

    def visible(self) -> tuple[Span, Span]:
        (left, right), (top, bottom) = self.box.viewRange()
        return _span(top, bottom, self._size[0]), _span(left, right, self._size[1])

    def max_cells(self) -> tuple[int, int]:
        return max(1, int(self.box.height()) // _CELL_PIXELS), max(1, int(self.box.width()) // _CELL_PIXELS)

    def draw(self, tile: Tile, scale: ColourScale) -> None:
        self.tile = tile
        values, rect = tile.values.numpy(), tile_rect(tile)
        colours = scale.picture(tile)
        self.image.setImage(colours, autoLevels=False, rect=rect)
        if (tile.rows, tile.columns) == ((0, self._size[0]), (0, self._size[1])):
            self.backdrop.setImage(colours, autoLevels=False, rect=rect)
        self.overlay.show_picture((tile, scale, colours))
        self.backdrop.setVisible((tile.rows, tile.columns) != self.visible())
        if scale != self._scale:
            self._scale = scale
            self._bar_image.setImage(scale.bar(), autoLevels=False, rect=QRectF(0, 0, 1, 1))
            self._bar.getAxis("right").setTicks([scale.ticks()])
            self._colour_profiles(scale)
            for axis in (self._by_row.getAxis("bottom"), self._by_column.getAxis("left")):
                axis.setTicks([[(0.5, "max" if scale.metric in VALUES else "worst")]])
        magnitude = scale.magnitude(values)
        self._profiles[0].setPath(pg.arrayToQPath(*_stairs(magnitude.max(axis=1), rect.top(), rect.bottom())[::-1]))
        self._profiles[1].setPath(pg.arrayToQPath(*_stairs(magnitude.max(axis=0), rect.left(), rect.right())))
        for line in self._limit_lines:
            line.setVisible(scale.limit is not None)

    def blank(self) -> None:
        self.tile = None
        self.image.clear()
        self.backdrop.clear()
        self.overlay.show_picture(None)
        for curve in self._profiles:
            curve.setPath(QPainterPath())

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if move := _MOVES.get(Qt.Key(event.key())):
            far = 10 if event.modifiers() & Qt.KeyboardModifier.ShiftModifier else 1
            self.stepped.emit(far * move[0], far * move[1])
        else:
            event.ignore()

    def scroll_to(self, row: int, column: int) -> None:
        rows, columns = self.visible()
        self.box.translateBy(
            x=column - min(max(column, columns[0]), columns[1] - 1), y=row - min(max(row, rows[0]), rows[1] - 1)
        )

    def leaveEvent(self, event: QEvent) -> None:
        super().leaveEvent(event)
        self.hovered.emit(None)

    def _colour_profiles(self, scale: ColourScale) -> None:
        """Fills the profiles with the colour bar's colours, so that what is past the limit is warm there too."""
        colours = scale.bar()[:, 0]
        colours = colours[len(colours) // 2 :] if scale.signed else colours
        stops = [(at / (len(colours) - 1), QColor(*each)) for at, each in enumerate(colours.tolist())]
        for curve, end in zip(self._profiles, (QPointF(1, 0), QPointF(0, 1)), strict=True):
            gradient = QLinearGradient(QPointF(0, 0), end)
            gradient.setStops(stops)
            curve.setBrush(gradient)

    def _add(self, row: int, column: int, **options: Any) -> pg.PlotItem:
        plot = self.addPlot(row, column, enableMenu=False, **options)
        plot.hideButtons()
        plot.disableAutoRange()
        if row or column:
            plot.setMouseEnabled(False, False)
            plot.hideAxis("left")
            plot.hideAxis("bottom")
        return plot

    def _lay_out(self) -> None:
        grid = self.ci.layout
        grid.setSpacing(4)
        grid.setColumnFixedWidth(1, _PROFILE_PIXELS)
        grid.setRowFixedHeight(1, _PROFILE_PIXELS)
        # Empty axes of the same size as the main plot's keep the side plots level with it.
        for plot, side, text in (
            (self._by_row, "bottom", "worst"),
            (self._bar, "bottom", ""),
            (self._by_column, "left", "worst"),
        ):
            plot.showAxis(side)
            plot.getAxis(side).setTicks([[(0.5, text)]])
            plot.getAxis(side).setStyle(tickLength=0)
        self._bar.showAxis("right")
        self._bar.getAxis("right").setStyle(hideOverlappingLabels=False, tickLength=3)
        self._bar.setRange(QRectF(0, 0, 1, 1), padding=0)
        self._by_row.invertY()
        self._by_row.setXRange(0, 1, padding=0.06)
        self._by_column.setYRange(0, 1, padding=0.06)

    def _fit_to_font(self) -> None:
        metrics = QFontMetrics(QApplication.font())
        line, number = metrics.height(), metrics.horizontalAdvance("-0.000123")
        self.ci.layout.setContentsMargins(2, line, 2, 6)
        self.ci.layout.setColumnFixedWidth(2, 22 + number)
        self._bar.getAxis("right").setWidth(number + 6)
        for plot in (self.main, self._by_row, self._bar):
            plot.getAxis("bottom").setHeight(2 * line + 8)
        for plot in (self.main, self._by_column):
            plot.getAxis("left").setWidth(2 * line + metrics.horizontalAdvance(f"{max(self._size[0], 100):,}"))

    def _moved(self) -> None:
        across, down = self.box.viewRange()
        self._by_column.setXRange(*across, padding=0)
        self._by_row.setYRange(*down, padding=0)
        self.backdrop.show()
        self.view_changed.emit()

    def _clicked(self, event: Any) -> None:
        if event.double():
            self.fit()
        elif cell := self._cell_at(event.scenePos()):
            self.clicked.emit(cell)

    def _cell_at(self, scene_point: QPointF) -> tuple[Span, Span] | None:
        tile, point = self.tile, self.box.mapSceneToView(scene_point)
        if not (tile and self.box.sceneBoundingRect().contains(scene_point) and tile_rect(tile).contains(point)):
            return None
        down, across = tile.values.shape
        return _covered(point.y(), tile.rows, down, tile.row_step), _covered(
            point.x(), tile.columns, across, tile.column_step
        )


def _span(low: float, high: float, size: int) -> Span:
    start = min(max(0, math.floor(low + 0.5 + 1e-6)), size - 1)
    return start, min(max(start + 1, math.ceil(high + 0.5 - 1e-6)), size)


def _covered(at: float, span: Span, cells: int, step: int) -> Span:
    """Returns the elements of the cell that is drawn at a coordinate."""
    start, stop = span
    first = start + step * min(cells - 1, int((at + 0.5 - start) / (stop - start) * cells))
    return first, min(first + step, stop)


def _stairs(heights: Any, start: float, stop: float) -> tuple[Any, Any]:
    """Returns a step outline that begins and ends at zero, so that it can be filled."""
    return np.linspace(start, stop, len(heights) + 1).repeat(2), np.pad(heights.repeat(2), 1)
