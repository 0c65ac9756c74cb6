"""The two strips beside the code: suspects and rounding on its left, and each line's values on its right."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from PySide6.QtCore import QEvent, QRect, Qt, Signal
from PySide6.QtGui import QColor, QHelpEvent, QMouseEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import QToolTip, QWidget

from kernelscope.gui.widgets.basic import tip
from kernelscope.reporting.wording import quoted
from kernelscope.schema.formatting import percent
from kernelscope.schema.program_values import Variable

if TYPE_CHECKING:
    from kernelscope.gui.views.source.code import CodeView

_CENTRED = Qt.AlignmentFlag.AlignCenter
_LEFT = Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter
_GAP = 6  # pixels


def described(variable: Variable) -> str:
    shape = f" [{'×'.join(map(str, variable.shape))}]" if variable.shape else ""
    return f"{variable.name}: {variable.dtype}{shape}, {variable.summary}"


class _Strip(QWidget):
    def __init__(self, code: "CodeView") -> None:
        super().__init__(code)
        self._code = code

    def tooltip_at(self, line: int) -> str:
        raise NotImplementedError

    def event(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent) and event.type() == QEvent.Type.ToolTip:
            QToolTip.showText(event.globalPos(), tip(self.tooltip_at(self._code.line_at(event.pos().y()))), self)
            return True
        return super().event(event)


class Marks(_Strip):
    suspects: Mapping[int, tuple[int, str]] = {}  # by line, the rank and the reason
    shares: Mapping[int, float] = {}

    def wanted_width(self) -> int:
        return self.fontMetrics().height() + _GAP + self.fontMetrics().horizontalAdvance("100%") + _GAP

    def tooltip_at(self, line: int) -> str:
        suspect = "Suspect {}: {}".format(*self.suspects[line]) if line in self.suspects else ""
        share = f"This line causes {percent(self.shares[line])} of the rounding error." if line in self.shares else ""
        return quoted(f"{suspect} {share}".strip())

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._code.go_to(self._code.line_at(int(event.position().y())))

    def paintEvent(self, event: QPaintEvent) -> None:
        theme = self._code.theme
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.fillRect(self.rect(), QColor(theme.window))
            for line, top, height in self._code.visible_lines():
                badge = QRect(2, top + 1, height - 2, height - 2)
                bar = QRect(height + 2, top + 1, self.width() - height - 4, height - 2)
                if line in self.suspects:
                    rank = self.suspects[line][0]
                    painter.setPen(Qt.PenStyle.NoPen)
                    painter.setBrush(QColor(theme.verdicts["fail" if rank == 1 else "error"]))
                    painter.drawEllipse(badge)
                    painter.setPen(QColor(theme.base))
                    painter.drawText(badge, _CENTRED, str(rank))
                if line in self.shares:
                    filled = QRect(bar.topLeft(), bar.size())
                    filled.setWidth(max(2, round(bar.width() * self.shares[line])))
                    painter.fillRect(filled, QColor(theme.calm[1]))
                    painter.setPen(QColor(theme.text))
                    painter.drawText(bar, _CENTRED, f"{self.shares[line]:.0%}")


class Values(_Strip):
    chosen = Signal(object)  # a variable

    by_line: Mapping[int, Sequence[Variable]] = {}
    step = 0  # Values of other steps are dimmed.
    selected: tuple[int, str] | None = None

    def tooltip_at(self, line: int) -> str:
        return "; ".join(map(described, self.by_line.get(line, ())))

    def places(self) -> Iterator[tuple[Variable, str, QRect]]:
        """Yields each variable in view, with its text and where that is."""
        for line, top, height in self._code.visible_lines():
            left, variables = _GAP, self.by_line.get(line, ())
            for each in variables:
                shape = f"[{'×'.join(map(str, each.shape))}]" if each.shape and len(variables) == 1 else ""
                text = f"{each.name}{shape} {each.summary}"
                text = self.fontMetrics().elidedText(text, Qt.TextElideMode.ElideRight, self.width() - left)
                width = self.fontMetrics().horizontalAdvance(text)
                if left < self.width():
                    yield each, text, QRect(left, top, width + 1, height)
                left += width + 2 * _GAP

    def mousePressEvent(self, event: QMouseEvent) -> None:
        for variable, _, place in self.places():
            if place.contains(event.position().toPoint()):
                self.chosen.emit(variable)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        over = any(place.contains(event.position().toPoint()) for _, _, place in self.places())
        self.setCursor(Qt.CursorShape.PointingHandCursor if over else Qt.CursorShape.ArrowCursor)

    def paintEvent(self, event: QPaintEvent) -> None:
        theme = self._code.theme
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), QColor(theme.window))
            for variable, text, place in self.places():
                if (variable.line, variable.name) == self.selected:
                    painter.fillRect(place.adjusted(-3, 0, 3, 0), QColor(theme.calm[1]))
                is_current = variable.step == self.step
                name = text[: len(variable.name)]
                painter.setPen(QColor(theme.accent))
                painter.drawText(place, _LEFT, name)
                painter.setPen(
                    QColor(
                        theme.verdicts["fail"] if "NaN" in variable.summary else theme.text if is_current else theme.dim
                    )
                )
                painter.drawText(
                    place.adjusted(self.fontMetrics().horizontalAdvance(name), 0, 2, 0), _LEFT, text[len(name) :]
                )
