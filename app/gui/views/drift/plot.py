"""Draws error along an axis, one curve for each candidate."""

import math
from collections.abc import Mapping
from html import escape
from typing import Any

import numpy as np
import pyqtgraph as pg
from numpy.typing import NDArray
from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QLabel

from kernelscope.gui.widgets.plots import IndexAxis, LogAxis, style_plot
from kernelscope.reporting.colours import Theme
from kernelscope.schema.queries import Curve, Drift, Tile

# Curves often lie on top of each other, and colour must not be all that tells them apart.
_STYLES = (Qt.PenStyle.SolidLine, Qt.PenStyle.DashLine, Qt.PenStyle.DotLine, Qt.PenStyle.DashDotLine)
_LINE_MARKS = ("━━", "╍╍", "┅┅", "╍·")
_SYMBOLS = "ost+"
_FEW_POINTS, _SMOOTH_POINTS = 40, 600
_DECADES = 9


class DriftPlot(pg.PlotWidget):
    step_clicked = Signal(int)

    def __init__(self) -> None:
        super().__init__(axisItems={"bottom": IndexAxis("bottom"), "left": LogAxis("left")}, enableMenu=False)
        self.setMouseEnabled(x=True, y=False)
        self.hideButtons()
        self.disableAutoRange()
        self.legend = QLabel(wordWrap=True)  # It stands above the plot, where it covers no curve.
        self._entries: list[str] = []
        self._length = 0
        self.step_line = pg.InfiniteLine(0, 90)
        self.scene().sigMouseClicked.connect(self._clicked)

    def set_theme(self, theme: Theme) -> None:
        self._theme = theme
        self.setBackground(theme.base)
        self.step_line.setPen(pg.mkPen(theme.text))
        style_plot(self.getPlotItem(), theme)

    def draw(self, drift: Drift, limits: Mapping[str, float], axis: str, metric: str, log: bool) -> None:
        self.blank()
        self.addItem(self.step_line, ignoreBounds=True)
        self.getAxis("bottom").name_axis(axis)
        self.getAxis("left").setLabel(metric)
        self.getAxis("left").log = log
        self.getAxis("left").picture = None
        tiles = [
            *(curve.tile for curve in drift.curves),
            *filter(None, (drift.band, drift.baseline, *(each.restarted for each in drift.curves))),
        ]
        every = np.concatenate([*(tile.values.numpy()[0] for tile in tiles), list(limits.values())])
        positive = every[np.isfinite(every) & (every > 0)]
        high = positive.max() if len(positive) else 1.0
        # A few near-exact steps, often the first, must not squeeze the rest against the top.
        lowest = np.sort(positive)[math.ceil(0.02 * (len(positive) - 1))] if len(positive) else high
        low = max(lowest, high / 10**_DECADES) / 3 if log else 0.0
        low = min([low, *(limit / 3 for limit in limits.values() if limit)])
        top = high * (4 if log else 1.1)

        def height(values: Any) -> NDArray[np.float64]:
            clipped = np.nan_to_num(values, nan=top, posinf=top).clip(low, top)
            return np.asarray(np.log10(clipped) if log else clipped)

        if drift.baseline:
            self._draw_noise(drift.baseline, drift.band, min(limits.values(), default=None), height)
        for number, curve in enumerate(drift.curves):
            self._draw_curve(number, curve, axis, height)
        for limit in set(limits.values()):
            owners = [name for name, each in limits.items() if each == limit]
            text = "limit" if len(owners) == len(drift.curves) else f"limit of {', '.join(owners)}"
            self._draw_line(float(height(limit)), 0, self._theme.verdicts["fail"], text)
        self.legend.setText(" &nbsp;&nbsp; ".join(self._entries))
        floor, ceiling = height([low, top])
        self.setYRange(floor, ceiling, padding=0.02)
        if (length := max(each.tile.columns[1] for each in drift.curves)) != self._length:
            self._length = length
            self.setLimits(xMin=-0.5, xMax=length - 0.5, minXRange=1)
            self.fit()

    def blank(self) -> None:
        self.clear()
        self.legend.clear()
        self._entries = []

    def _list(self, mark: str, colour: str, text: str) -> None:
        self._entries.append(f"<nobr><b style='color: {colour}'>{mark}</b> {escape(text)}</nobr>")

    def fit(self) -> None:
        self.setXRange(-0.5, self._length - 0.5, padding=0)

    def _draw_noise(self, baseline: Tile, band: Tile | None, limit: float | None, height: Any) -> None:
        """Draws the band that rounding explains, and the reference's own error in it."""
        values = baseline.values.numpy()[0]
        steps = np.arange(len(values)) * baseline.column_step
        if band or limit:
            top = band.values.numpy()[0] if band else np.full(len(values), limit)
            self._list("█", colour := self._theme.calm[1], "what rounding explains")
            self._line(steps, height(top), "noise band", colour, fillLevel=float(height(0.0)), brush=f"{colour}90")
        self._list("──", self._theme.dim, "reference")
        self._line(steps, height(values), "reference", self._theme.dim)

    def _draw_curve(self, number: int, curve: Curve, axis: str, height: Any) -> None:
        values = curve.tile.values.numpy()[0]
        steps = np.arange(len(values)) * curve.tile.column_step
        colour = self._theme.curves[number % len(self._theme.curves)]
        self._list(_LINE_MARKS[number % len(_STYLES)], colour, curve.candidate)
        is_short = len(values) < _SMOOTH_POINTS
        pen = pg.mkPen(colour, width=2 if is_short else 1, style=_STYLES[number % len(_STYLES)])
        self._line(steps, height(values), curve.candidate, pen, antialias=is_short)
        if len(values) <= _FEW_POINTS:
            self._points(steps, height(values), _SYMBOLS[number % len(_SYMBOLS)], 7, colour)
        if curve.restarted:
            self._list("┈┈", colour, name := f"{curve.candidate}, restarted at each step")
            pen = pg.mkPen(colour, width=1, style=Qt.PenStyle.DotLine)
            self._line(steps, height(curve.restarted.values.numpy()[0]), name, pen)
        if (non_finite := ~np.isfinite(values)).any():
            self._list("✕", colour, "NaN or infinity")
            self._points(steps[non_finite], height(values[non_finite]), "x", 13, colour)
        if curve.first_over is not None:
            self._draw_line(curve.first_over, 90, colour, f"first past the limit: {axis} = {curve.first_over:,}")

    def _line(self, steps: Any, heights: Any, name: str, pen: Any, **options: Any) -> None:
        """Adds a bare curve, which takes a fraction of the time that `plot` does."""
        self.addItem(pg.PlotCurveItem(steps, heights, name=name, pen=pen, **options), ignoreBounds=True)

    def _points(self, steps: Any, heights: Any, symbol: str, size: int, colour: str) -> None:
        points = pg.ScatterPlotItem(steps, heights, symbol=symbol, size=size, pen=colour, brush=colour)
        self.addItem(points, ignoreBounds=True)

    def _draw_line(self, at: float, angle: int, colour: str, text: str) -> None:
        self._list("┆" if angle else "╌╌", colour, text)
        self.addItem(pg.InfiniteLine(at, angle, pg.mkPen(colour, style=Qt.PenStyle.DashLine)))

    def _clicked(self, event: Any) -> None:
        box = self.getViewBox()
        if (
            self._length
            and event.button() == Qt.MouseButton.LeftButton
            and box.sceneBoundingRect().contains(event.scenePos())
        ):
            self.step_clicked.emit(min(max(round(box.mapSceneToView(event.scenePos()).x()), 0), self._length - 1))
