"""Presentation mode enlarges the fonts and hides the side panels."""

from functools import partial

from PySide6.QtCore import QByteArray, QTimer
from PySide6.QtGui import QFont
from PySide6.QtWidgets import QApplication, QDockWidget, QMainWindow, QWidget

from kernelscope.gui.shell.results import Results

_FONT_SCALE = 1.4


class PresentationMode:
    def __init__(self, window: QMainWindow, results: Results) -> None:
        self._window, self._results = window, results
        self._fonts: dict[QWidget, QFont] = {}
        self._normal_font = QApplication.font()
        self.saved_docks: QByteArray | None = None  # the docks' state before presenting

    def set_enabled(self, on: bool) -> None:
        window, results = self._window, self._results
        if on == (self.saved_docks is not None):
            return
        if on:
            self.saved_docks, self._normal_font = window.saveState(), QApplication.font()
            self._fonts = {each: each.font() for each in results.verdict.own_fonts}
            for dock in window.findChildren(QDockWidget):
                dock.hide()
        for widget, font in self._fonts.items():
            widget.setFont(_scaled(font, on))
        QApplication.setFont(_scaled(self._normal_font, on))
        results.heatmap.panel.setVisible(not on)
        results.tolerance_bar.set_hidden(on)
        results.set_theme(results.theme)  # This makes the plots lay themselves out again.
        if not on and self.saved_docks is not None:
            window.restoreState(self.saved_docks)
            # The docks get their full size only after the fonts have shrunk.
            QTimer.singleShot(0, window, partial(window.restoreState, self.saved_docks))
            self.saved_docks = None


def _scaled(font: QFont, larger: bool) -> QFont:
    scaled = QFont(font)
    scaled.setPointSizeF(font.pointSizeF() * (_FONT_SCALE if larger else 1))
    return scaled
