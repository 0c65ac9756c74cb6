"""Draws the small heatmaps beneath and beside the drift curves."""

import pyqtgraph as pg

from kernelscope.gui.widgets.plots import IndexAxis, style_plot, tile_rect
from kernelscope.reporting.colours import ColourScale, Theme
from kernelscope.schema.queries import Tile


class TileImage(pg.PlotWidget):
    def __init__(self) -> None:
        super().__init__(axisItems={side: IndexAxis(side) for side in ("left", "bottom")}, enableMenu=False)
        self.setMouseEnabled(False, False)
        self.hideButtons()
        self.invertY()
        self.getPlotItem().layout.setContentsMargins(1, self.fontMetrics().height() // 2, 1, 1)  # The top index fits.
        self.tile: Tile | None = None
        self._image = pg.ImageItem(axisOrder="row-major")
        self.addItem(self._image)

    def set_theme(self, theme: Theme) -> None:
        self.setBackground(theme.base)
        style_plot(self.getPlotItem(), theme)

    def max_cells(self) -> tuple[int, int]:
        return max(8, self.height() // 4), max(8, self.width() // 3)

    def draw(self, tile: Tile, scale: ColourScale, rows: str, columns: str) -> None:
        self.tile, rect = tile, tile_rect(tile)
        self._image.setImage(scale.picture(tile), autoLevels=False, rect=rect)
        self.getAxis("left").name_axis(rows)
        self.getAxis("left").setTicks(None if rows else [])  # A row that stands for no axis has no index.
        self.getAxis("bottom").name_axis(columns)
        self.setYRange(rect.top(), rect.bottom(), padding=0)
        if not self.getViewBox().linkedView(0):
            self.setXRange(rect.left(), rect.right(), padding=0)

    def blank(self) -> None:
        self.tile = None
        self._image.clear()
