"""Small pieces that several views use."""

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
    QTreeWidget,
    QVBoxLayout,
    QWidget,
)

DIM = QPalette.ColorRole.PlaceholderText
COMPLAINT = QPalette.ColorRole.BrightText


def label(text: str = "", role: QPalette.ColorRole | None = None, wrap: bool = False) -> QLabel:
    """Shows its text as it is. Qt would otherwise take a name or a message with tags in it for HTML."""
    widget = QLabel(text)
    widget.setTextFormat(Qt.TextFormat.PlainText)
    widget.setWordWrap(wrap)
    if role:
        widget.setForegroundRole(role)
    return widget


def tip(text: str) -> str:
    """A tooltip that wraps, and shows its text as it is."""
    return f"<p>{escape(text)}</p>" if text else ""


def button(text: str, meaning: str) -> QPushButton:
    widget = QPushButton(text)
    widget.setToolTip(meaning)
    return widget


def log_switch() -> QCheckBox:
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
    """None is a stretch."""
    _box(layout := QHBoxLayout(), items, margin, grow)
    return layout


def column(*items: QWidget | QBoxLayout | None, margin: int = 0, grow: QWidget | None = None) -> QVBoxLayout:
    _box(layout := QVBoxLayout(), items, margin, grow)
    return layout


def clear(layout: QBoxLayout) -> None:
    while item := layout.takeAt(0):
        if widget := item.widget():
            widget.hide()
            widget.deleteLater()


def table(*headings: str) -> QTreeWidget:
    widget = QTreeWidget()
    widget.setHeaderLabels(headings)
    widget.setRootIsDecorated(False)
    widget.setUniformRowHeights(True)
    widget.header().setSectionResizeMode(widget.header().ResizeMode.ResizeToContents)
    widget.header().setResizeContentsPrecision(0)  # the rows in sight, or each change would measure them all
    return widget


class Choice(QComboBox):
    """A drop-down of values. Listen to `activated`, which fires for the user's choices only."""

    def __init__(self, meaning: str, options: Mapping[Any, str] | Sequence[str] = ()) -> None:
        super().__init__()
        self.setToolTip(tip(meaning))
        self.setAccessibleName(meaning)
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.offer(options)

    def offer(self, options: Mapping[Any, str] | Sequence[str], chosen: Any = None) -> None:
        self._values = list(options)
        self.clear()
        self.addItems(list(options.values() if isinstance(options, Mapping) else options))
        self.choose(chosen)

    def choose(self, value: Any) -> None:
        self.setCurrentIndex(self._values.index(value) if value in self._values else 0)

    @property
    def value(self) -> Any:
        return self._values[self.currentIndex()] if self._values else None
