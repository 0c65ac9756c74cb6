"""Presentation mode enlarges the fonts and hides the side panels."""

from functools import partial

from PySide6.QtCore import QByteArray, QTimer
from PySide6.QtGui import QAction, QFont, QKeySequence, QShortcut
from PySide6.QtWidgets import QApplication, QDockWidget, QMainWindow, QWidget

from kernelscope.gui.shell.results import Results

_FONT_SCALE = 1.4


class PresentationMode:
    def __init__(self, window: QMainWindow, results: Results, stop: QAction) -> None:
        self._window, self._results = window, results
        self._fonts: dict[QWidget, QFont] = {}
        self._normal_font = QApplication.font()
        self.saved_docks: QByteArray | None = None  # the docks' state before presenting
        self.action = QAction("&Presentation", window, checkable=True, shortcut=QKeySequence("F11"))
        self.action.toggled.connect(self._switch)
        # Esc is also Stop's key, and Qt gives a key with two live shortcuts to neither.
        leave = QShortcut(QKeySequence("Esc"), window)
        leave.setEnabled(False)
        leave.activated.connect(partial(self.set_enabled, False))
        for signal in (self.action.toggled, stop.enabledChanged):
            signal.connect(lambda: leave.setEnabled(self.action.isChecked() and not stop.isEnabled()))

    def set_enabled(self, on: bool) -> None:
        self.action.setChecked(on)

    def _switch(self, on: bool) -> None:
        window, results = self._window, self._results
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
