"""Draws one variable's tile three times: in its dtype, in float64, and the difference."""

from html import escape
from typing import Any

import numpy as np
import pyqtgraph as pg
from numpy.typing import NDArray
from PySide6.QtCore import QPointF, QRectF, Signal
from PySide6.QtWidgets import QSizePolicy, QWidget

from kernelscope.gui.views.source.margins import described
from kernelscope.gui.widgets.basic import DIM, button, column, label, row
from kernelscope.gui.widgets.plots import IndexAxis, style_plot
from kernelscope.reporting.colours import ColourScale, Theme
from kernelscope.schema.formatting import number
from kernelscope.schema.program_values import Variable

_HINT = "Blue is negative, brown positive, green infinite, pink NaN. Point to read."


class TilePanel(QWidget):
    closed = Signal()

    def __init__(self, theme: Theme) -> None:
        super().__init__()
        self.variable: Variable | None = None
        self._theme, self._tiles = theme, list[NDArray[Any]]()
        self.heading, self.readout = label(), label(_HINT, DIM)
        for each in (self.heading, self.readout):
            each.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        close = button("Close", "Hide the tile")
        close.clicked.connect(self.closed)
        self.canvas = pg.GraphicsLayoutWidget()
        self.canvas.setAccessibleName("The variable's tile, in its dtype, in float64, and their difference")
        self.canvas.setMinimumHeight(7 * self.fontMetrics().height())
        self.canvas.ci.setContentsMargins(2, 0, 8, 0)
        self.plots, self.images = list[pg.PlotItem](), list[pg.ImageItem]()
        for place in range(3):
            plot = self.canvas.addPlot(0, place, axisItems={side: IndexAxis(side) for side in ("left", "bottom")})
            plot.invertY()
            plot.hideButtons()
            plot.setMenuEnabled(False)
            plot.addItem(image := pg.ImageItem(axisOrder="row-major"))
            if self.plots:
                plot.setXLink(self.plots[0])
                plot.setYLink(self.plots[0])
            self.plots.append(plot)
            self.images.append(image)
        self.canvas.scene().sigMouseMoved.connect(self._point_at)
        top = row(self.heading, self.readout, close)
        top.setStretch(0, 1)
        top.setStretch(1, 1)
        self.setLayout(column(top, self.canvas, grow=self.canvas))

    def set_theme(self, theme: Theme) -> None:
        self._theme = theme
        self.canvas.setBackground(theme.base)
        for plot in self.plots:
            style_plot(plot, theme)
        if self.variable:
            self.show_variable(self.variable, "")

    def show_variable(self, variable: Variable, step: str) -> None:
        earlier, self.variable = self.variable, variable
        kept = "" if variable.real else " Its tile was not kept, since this program has too many."
        self.heading.setText(f"Line {variable.line}{step and f', at {step}'}. {described(variable)}.{kept}")
        self.readout.setText(_HINT)
        self._tiles = [each.numpy().reshape(-1, each.shape[-1]) for each in (variable.real, variable.exact) if each]
        if len(self._tiles) == 2:
            real, exact = self._tiles
            with np.errstate(all="ignore"):
                self._tiles.append(np.where((real == exact) | (np.isnan(real) & np.isnan(exact)), 0.0, real - exact))
        peaks = [float(np.abs(each[np.isfinite(each)]).max(initial=0)) for each in self._tiles]
        # The first two share a scale, so that equal values look equal.
        peaks[:2] = [max(peaks[:2], default=0.0)] * len(peaks[:2])
        titles = (
            f"In {'elements' if variable.dtype.startswith('*') else variable.dtype}",
            "In float64",
            "Difference",
        )
        for place, (plot, image) in enumerate(zip(self.plots, self.images, strict=True)):
            if place >= len(self._tiles):
                image.clear()
                plot.setTitle(
                    "The float64 run does not get here" if place == 1 and self._tiles else " ", color=self._theme.dim
                )
                continue
            rows, columns = self._tiles[place].shape
            colours = ColourScale("signed", False, peaks[place], self._theme).colours(self._tiles[place])
            image.setImage(colours, autoLevels=False, rect=QRectF(-0.5, -0.5, columns, rows))
            size = f"up to {number(peaks[place])}" if peaks[place] else "none" if place == 2 else "zero"
            plot.setTitle(
                escape(f"{titles[place]}: {size}"), color=self._theme.text, size=f"{self.font().pointSize()}pt"
            )
            plot.titleLabel.setMaximumHeight(self.fontMetrics().height())  # It would take twice that.
            plot.layout.setRowFixedHeight(0, self.fontMetrics().height() + 6)
            plot.setLimits(xMin=-0.5, xMax=columns - 0.5, yMin=-0.5, yMax=rows - 0.5)
            if not earlier or earlier.shape != variable.shape:
                plot.setRange(QRectF(-0.5, -0.5, columns, rows), padding=0)

    def read(self, row: int, column: int) -> None:
        if self.variable and self._tiles and 0 <= row < len(self._tiles[0]) and 0 <= column < self._tiles[0].shape[1]:
            index = np.unravel_index(row * self._tiles[0].shape[1] + column, self.variable.shape or (1,))
            values = (f"{each[row, column]:.8g}" for each in self._tiles)
            texts = (f"{name}{each}" for name, each in zip(("", "in float64 ", "difference "), values, strict=False))
            self.readout.setText(f"{self.variable.name}[{', '.join(map(str, index))}] = {'; '.join(texts)}")

    def _point_at(self, at: QPointF) -> None:
        for box in (each.getViewBox() for each in self.plots):
            if box.sceneBoundingRect().contains(at):
                point = box.mapSceneToView(at)
                self.read(round(point.y()), round(point.x()))
