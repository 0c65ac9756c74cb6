"""Plots the density of error against |reference|, with the limit's curve to drag and a histogram of the errors."""

import math

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QRectF, Qt, Signal
from PySide6.QtGui import QColor

from kernelscope.gui.widgets.plots import LogAxis, style_plot
from kernelscope.reporting.colours import Theme
from kernelscope.schema.rules import Tolerance
from kernelscope.schema.tuning import ToleranceStudy


class DensityPlot(pg.GraphicsLayoutWidget):
    dragged = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self.main = self.addPlot(0, 0, enableMenu=False, axisItems={side: LogAxis(side) for side in ("left", "bottom")})
        self._histogram_plot = self.addPlot(0, 1, enableMenu=False, axisItems={"bottom": LogAxis("bottom")})
        self.ci.layout.setColumnFixedWidth(1, 105)
        self._histogram_plot.hideAxis("left")
        self._histogram_plot.setYLink(self.main)
        self._histogram_plot.setLabel("bottom", "elements")
        self.main.setLabel("bottom", "|reference|")
        self.main.setLabel("left", "|error|")
        self.image, self.histogram = pg.ImageItem(axisOrder="row-major"), pg.BarGraphItem(x0=0, y0=0, width=0, height=0)
        self.curve = pg.PlotCurveItem(antialias=True)
        self.atol, self.rtol = (pg.TargetItem(size=13, symbol="o", label=name) for name in ("atol", "rtol"))
        self.rtol.label().setAnchor((2.0, 1.2))
        self.atol.label().setAnchor((0, 1))
        for item in (self.image, self.curve, self.atol, self.rtol):
            self.main.addItem(item, ignoreBounds=True)
        self._histogram_plot.addItem(self.histogram)
        for plot in (self.main, self._histogram_plot):
            plot.setMouseEnabled(False, False)
            plot.hideButtons()
        self._study: ToleranceStudy | None = None
        self._tolerance = Tolerance(0, 0)
        self._bottom, self._span = 0.0, (0.0, 1.0)
        for handle in (self.atol, self.rtol):
            handle.setCursor(Qt.CursorShape.SizeVerCursor)
            handle.sigPositionChanged.connect(self._moved)

    def set_theme(self, theme: Theme) -> None:
        self._theme = theme
        self.setBackground(theme.base)
        for plot in (self.main, self._histogram_plot):
            style_plot(plot, theme)
        for handle in (self.atol, self.rtol):
            handle.setPen(pg.mkPen(theme.verdicts["fail"], width=2))
            handle.setBrush(pg.mkBrush(theme.base))
            handle.label().setColor(theme.verdicts["fail"])
        if self._study:
            self.draw(self._study)

    def draw(self, study: ToleranceStudy | None) -> None:
        self._study = study
        for item in (self.image, self.histogram, self.curve, self.atol, self.rtol):
            item.setVisible(study is not None)
        if study is None:
            return
        counts, (left, right), (low, high) = study.density.numpy(), study.sizes, study.errors
        colour = QColor(self._theme.dim)
        self._paint(study, None)
        totals, height = counts.sum(1), (high - low) / len(counts)
        bottoms, widths = (
            low + height * np.arange(len(totals)),
            np.where(totals, np.log10(np.maximum(totals, 1)) + 0.3, 0),
        )
        self.histogram.setOpts(x0=-0.3, y0=bottoms, height=height, width=widths, brush=colour, pen=pg.mkPen(None))
        self._histogram_plot.setXRange(-0.3, max(1.0, widths.max()), padding=0)
        # The range reaches errors as large as the values, so that every useful limit can be dragged to.
        self._bottom = min(bottoms[totals > 0].min(initial=high), right - 4) - 0.7
        self._span = self._bottom, max(high, right) + 0.5
        self.main.setRange(xRange=(left, right), yRange=self._span, padding=0.03)

    def show_tolerance(self, tolerance: Tolerance, in_force: bool) -> None:
        self._tolerance = tolerance
        if self._study is None:
            return
        left, right = self._study.sizes
        self._paint(self._study, tolerance if in_force else None)
        if not (self.atol.moving or self.rtol.moving):  # A typed tolerance may lie outside the errors' range.
            powers = [math.log10(each) for each in (tolerance.atol, tolerance.rtol * 10**right) if 0 < each < math.inf]
            self._bottom = min([self._span[0], *(each - 0.3 for each in powers)])
            self.main.setYRange(self._bottom, max([self._span[1], *(each + 0.3 for each in powers)]), padding=0.03)
        sizes = np.linspace(left, right, 200)
        limits = np.log10(np.maximum(tolerance.atol + tolerance.rtol * 10**sizes, 10**self._bottom))
        style = Qt.PenStyle.SolidLine if in_force else Qt.PenStyle.DashLine
        self.curve.setData(sizes, limits, pen=pg.mkPen(self._theme.verdicts["fail"], width=2, style=style))
        for handle, x, value in ((self.atol, left, tolerance.atol), (self.rtol, right, tolerance.rtol * 10**right)):
            handle.blockSignals(True)
            handle.setPos(x, max(math.log10(value) if value else -math.inf, self._bottom))
            handle.blockSignals(False)

    def _paint(self, study: ToleranceStudy, tolerance: Tolerance | None) -> None:
        """Draws the density. Cells that lie wholly above the curve take the failing colour."""
        counts, (left, right), (low, high) = study.density.numpy(), study.sizes, study.errors
        pixels = np.empty((*counts.shape, 4), np.uint8)
        # Under another rule the curve does not say which cells pass, so none gets the passing colour.
        pixels[..., :3] = pg.colorTuple(QColor(self._theme.accent if tolerance else self._theme.dim))[:3]
        if tolerance:
            least = np.logspace(low, high, len(counts), endpoint=False)[:, None]
            past = least > tolerance.atol + tolerance.rtol * np.logspace(left, right, counts.shape[1] + 1)[1:]
            past[0] = False  # The lowest row also counts all smaller errors.
            pixels[past, :3] = pg.colorTuple(QColor(self._theme.verdicts["fail"]))[:3]
        # A single element must show, however many lie elsewhere.
        pixels[..., 3] = np.where(counts, 90 + 165 * np.log1p(counts) / np.log1p(max(counts.max(), 1)), 0)
        self.image.setImage(pixels, autoLevels=False, rect=QRectF(left, low, right - left, high - low))

    def _moved(self, handle: pg.TargetItem) -> None:
        """Reads the tolerance from a dragged handle. A handle at the bottom of the plot means 0."""
        if self._study:
            y = min(handle.pos().y(), self.main.viewRange()[1][1])
            power = y - (self._study.sizes[1] if handle is self.rtol else 0)
            value, old = float(f"{10**power:.2g}") if y > self._bottom else 0.0, self._tolerance
            self.show_tolerance(Tolerance(value, old.rtol) if handle is self.atol else Tolerance(old.atol, value), True)
            self.dragged.emit(self._tolerance)
