"""Presentation mode: large type, and no side panels."""

from functools import partial

from PySide6.QtCore import QByteArray, QTimer
from PySide6.QtGui import QFont
from PySide6.QtWidgets import QApplication, QDockWidget, QMainWindow, QWidget

from kernelscope.gui.shell.results import Results

_LARGER = 1.4


class Presenter:
    def __init__(self, window: QMainWindow, results: Results) -> None:
        self._window, self._results = window, results
        self._fonts: dict[QWidget, QFont] = {}
        self._usual = QApplication.font()
        self.docks: QByteArray | None = None  # as they were before

    def present(self, on: bool) -> None:
        window, results = self._window, self._results
        if on == (self.docks is not None):
            return
        if on:
            self.docks, self._usual = window.saveState(), QApplication.font()
            self._fonts = {each: each.font() for each in results.verdict.own_fonts}
            for dock in window.findChildren(QDockWidget):
                dock.hide()
        for widget, font in self._fonts.items():
            widget.setFont(_scaled(font, on))
        QApplication.setFont(_scaled(self._usual, on))
        results.heatmap.panel.setVisible(not on)
        results.tolerance_bar.set_hidden(on)
        results.set_theme(results.theme)  # the plots lay themselves out anew
        if not on and self.docks is not None:
            window.restoreState(self.docks)
            QTimer.singleShot(0, window, partial(window.restoreState, self.docks))  # once the type has shrunk
            self.docks = None


def _scaled(font: QFont, larger: bool) -> QFont:
    scaled = QFont(font)
    scaled.setPointSizeF(font.pointSizeF() * (_LARGER if larger else 1))
    return scaled
