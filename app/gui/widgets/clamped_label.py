"""A label that keeps to a number of lines, so that what lies beneath it holds still."""

from bisect import bisect_left

from PySide6.QtCore import QEvent, QRect, Qt
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QLabel, QSizePolicy

from kernelscope.gui.widgets.basic import tip

_LONGEST = 1000  # characters; no more can fit


class ClampedLabel(QLabel):
    """Shows plain text. What does not fit is cut with an ellipsis, and is whole in the tooltip and in `text`."""

    def __init__(self) -> None:
        super().__init__(wordWrap=True)
        self._whole, self._lines = "", 1
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setAlignment(Qt.AlignmentFlag.AlignTop)
        self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)

    def text(self) -> str:
        return self._whole

    @property
    def is_cut(self) -> bool:
        return super().text() != " ".join(self._whole.split())

    def lines_for(self, text: str, width: int) -> int:
        return round(self._needed(text[:_LONGEST], width).height() / self.fontMetrics().lineSpacing()) if text else 0

    def show_text(self, text: str, lines: int = 1) -> None:
        self._whole, self._lines = text, lines
        self._fit()

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._fit()

    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        if event.type() == QEvent.Type.FontChange:
            self._fit()

    def _needed(self, text: str, width: int) -> QRect:
        return self.fontMetrics().boundingRect(QRect(0, 0, width - 2, 0), Qt.TextFlag.TextWordWrap, text)

    def _fit(self) -> None:
        metrics, text = self.fontMetrics(), " ".join(self._whole.split())
        self.setFixedHeight(height := self._lines * metrics.lineSpacing() + 2)

        def overflows(shown: str) -> bool:
            needed = self._needed(shown, self.width())
            return needed.height() > height or needed.width() > self.width()

        if len(text) > _LONGEST or overflows(text):
            length = bisect_left(range(min(len(text), _LONGEST)), True, key=lambda at: overflows(f"{text[:at]}…"))
            text = f"{text[: max(0, length - 1)]}…"
        self.setText(text)
        self.setToolTip(tip(self._whole) if self.is_cut else "")
