"""Builds the labels, buttons, layouts and drop-downs that the whole window uses."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

from PySide6.QtCore import Qt
from PySide6.QtGui import QPalette
from PySide6.QtWidgets import (
    QBoxLayout,
    QCheckBox,
    QComboBox,
    QHBoxLayout,
    QLabel,
    QPushButton,
    QTextBrowser,
    QTreeWidget,
    QVBoxLayout,
    QWidget,
)

DIM = QPalette.ColorRole.PlaceholderText
ERROR_TEXT = QPalette.ColorRole.BrightText


def label(text: str = "", role: QPalette.ColorRole | None = None, wrap: bool = False) -> QLabel:
    """Returns a plain-text label. Qt would otherwise read a name or a message with tags in it as HTML."""
    widget = QLabel(text)
    widget.setTextFormat(Qt.TextFormat.PlainText)
    widget.setWordWrap(wrap)
    if role:
        widget.setForegroundRole(role)
    return widget


def tip(text: str) -> str:
    """Returns the text escaped for a tooltip that wraps."""
    return f"<p>{escape(text)}</p>" if text else ""


def button(text: str, tooltip: str) -> QPushButton:
    widget = QPushButton(text)
    widget.setToolTip(tooltip)
    return widget


def log_checkbox() -> QCheckBox:
    widget = QCheckBox("log")
    widget.setToolTip("A logarithmic scale")
    widget.setChecked(True)
    return widget


def _box(layout: QBoxLayout, items: Iterable[QWidget | QBoxLayout | None], margin: int, grow: QWidget | None) -> None:
    layout.setContentsMargins(margin, margin, margin, margin)
    for item in items:
        if item is None:
            layout.addStretch()
        elif isinstance(item, QWidget):
            layout.addWidget(item, int(item is grow))
        else:
            layout.addLayout(item)


def row(*items: QWidget | QBoxLayout | None, margin: int = 0, grow: QWidget | None = None) -> QHBoxLayout:
    """Lays the items out from left to right. None adds a stretch, and `grow` takes the spare width."""
    _box(layout := QHBoxLayout(), items, margin, grow)
    return layout


def column(*items: QWidget | QBoxLayout | None, margin: int = 0, grow: QWidget | None = None) -> QVBoxLayout:
    """Lays the items out from top to bottom. None adds a stretch, and `grow` takes the spare height."""
    _box(layout := QVBoxLayout(), items, margin, grow)
    return layout


def clear(layout: QBoxLayout) -> None:
    while item := layout.takeAt(0):
        if widget := item.widget():
            widget.hide()
            widget.deleteLater()


def update_page(page: QTextBrowser, html: str) -> None:
    """Replaces a page's text, and keeps it scrolled to where the user was reading."""
    scrolled = page.verticalScrollBar().value()
    page.setHtml(html)
    page.verticalScrollBar().setValue(scrolled)


def table(*headings: str) -> QTreeWidget:
    widget = QTreeWidget()
    widget.setHeaderLabels(headings)
    widget.setRootIsDecorated(False)
    widget.setUniformRowHeights(True)
    widget.header().setSectionResizeMode(widget.header().ResizeMode.ResizeToContents)
    widget.header().setResizeContentsPrecision(0)  # Measuring only the visible rows keeps changes fast.
    return widget


class Dropdown(QComboBox):
    """Offers a list of values. Connect to `activated`, which fires only for the user's own choices."""

    def __init__(self, tooltip: str, options: Mapping[Any, str] | Sequence[str] = ()) -> None:
        super().__init__()
        self.setToolTip(tip(tooltip))
        self.setAccessibleName(tooltip)
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.set_options(options)

    def set_options(self, options: Mapping[Any, str] | Sequence[str], chosen: Any = None) -> None:
        self._values = list(options)
        self.clear()
        self.addItems(list(options.values() if isinstance(options, Mapping) else options))
        self.choose(chosen)

    def choose(self, value: Any) -> None:
        self.setCurrentIndex(self._values.index(value) if value in self._values else 0)

    @property
    def value(self) -> Any:
        return self._values[self.currentIndex()] if self._values else None
