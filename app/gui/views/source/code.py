"""Shows Python with numbered lines and colours, between a margin of marks and one of values."""

from collections.abc import Iterator, Sequence

from pygments.lexers.c_like import CudaLexer
from pygments.lexers.python import PythonLexer
from pygments.token import Token
from PySide6.QtCore import QPoint, Qt, Signal
from PySide6.QtGui import (
    QColor,
    QFontDatabase,
    QKeyEvent,
    QMouseEvent,
    QResizeEvent,
    QSyntaxHighlighter,
    QTextCharFormat,
    QTextCursor,
    QTextFormat,
)
from PySide6.QtWidgets import QPlainTextEdit, QTextEdit

from kernelscope.gui.views.source.margins import Marks, Values
from kernelscope.reporting.colours import Theme

_GUTTER = 6
_VALUES_SHARE = 0.32  # of the width
_KINDS = (Token.Keyword, Token.String, Token.Number, Token.Name.Function, Token.Name.Decorator, Token.Comment)
Spans = dict[int, list[tuple[int, int, int]]]  # by line: start, length, and index into _KINDS


def lex(text: str, file: str = "") -> Spans:
    """Returns the spans to colour. It is slow for a long file, so call it on a worker thread."""
    spans: Spans = {}
    line = column = 0
    lexer = CudaLexer() if file.endswith((".cu", ".cuh", ".cpp", ".h", ".hpp")) else PythonLexer()
    for _, token, value in lexer.get_tokens_unprocessed(text):
        kind = next((number for number, each in enumerate(_KINDS) if token in each), None)
        for number, part in enumerate(value.split("\n")):
            line, column = (line + 1, 0) if number else (line, column)
            length = len(part.encode("utf-16-le")) // 2  # Qt counts UTF-16 units.
            if kind is not None:
                spans.setdefault(line, []).append((column, length, kind))
            column += length
    return spans


class _Highlighter(QSyntaxHighlighter):
    theme: Theme
    spans: Spans

    def highlightBlock(self, text: str) -> None:
        blue, orange, green, violet = self.theme.curves
        colours = blue, green, orange, violet, violet, self.theme.dim
        self.setFormat(0, _GUTTER, QColor(self.theme.dim))
        for start, length, kind in self.spans.get(self.currentBlock().blockNumber(), ()):
            self.setFormat(_GUTTER + start, length, QColor(colours[kind]))


class CodeView(QPlainTextEdit):
    word_chosen = Signal(int, str)  # with its line

    def __init__(self, theme: Theme) -> None:
        super().__init__(readOnly=True, lineWrapMode=QPlainTextEdit.LineWrapMode.NoWrap, tabChangesFocus=True)
        font = QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont)
        font.setPointSizeF(self.font().pointSizeF())
        self.setFont(font)
        self.setAccessibleName("Source code")
        self._highlighter = _Highlighter(self.document())
        self._highlighter.theme, self._highlighter.spans = theme, {}
        self.text = ""
        self.marked: Sequence[int] = ()
        self.marks, self.values = Marks(self), Values(self)
        self.values.setMouseTracking(True)
        self.setTextInteractionFlags(self.textInteractionFlags() | Qt.TextInteractionFlag.TextSelectableByKeyboard)
        self.updateRequest.connect(lambda: (self.marks.update(), self.values.update()))

    @property
    def theme(self) -> Theme:
        return self._highlighter.theme

    def lay_out_margins(self) -> None:
        """Gives each margin room if it has anything to show."""
        left = self.marks.wanted_width() if self.marks.suspects or self.marks.shares else 0
        right = round(self.width() * _VALUES_SHARE) if self.values.by_line else 0
        self.setViewportMargins(left, 0, right, 0)
        area = self.viewport().geometry()
        self.marks.setGeometry(area.left() - left, area.top(), left, area.height())
        self.values.setGeometry(area.right() + 1, area.top(), right, area.height())
        self.marks.update()
        self.values.update()

    def visible_lines(self) -> Iterator[tuple[int, int, int]]:
        """Yields each line in view, with its top and its height."""
        block = self.firstVisibleBlock()
        while block.isValid():
            place = self.blockBoundingGeometry(block).translated(self.contentOffset())
            if place.top() > self.viewport().height():
                return
            yield block.blockNumber() + 1, round(place.top()), round(place.height())
            block = block.next()

    def line_at(self, y: int) -> int:
        return self.cursorForPosition(QPoint(0, y)).blockNumber() + 1

    def go_to(self, line: int) -> None:
        self.setTextCursor(self._cursor(line))

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self.lay_out_margins()

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        super().mouseReleaseEvent(event)
        if not self.textCursor().hasSelection():
            self._choose_word()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            self._choose_word()
        else:
            super().keyPressEvent(event)

    def _choose_word(self) -> None:
        cursor = self.textCursor()
        cursor.select(QTextCursor.SelectionType.WordUnderCursor)
        self.word_chosen.emit(self.line, cursor.selectedText())

    def set_theme(self, theme: Theme) -> None:
        self._highlighter.theme = theme
        self._highlighter.rehighlight()
        self.mark(self.marked)

    def show_text(self, text: str) -> None:
        self.text, self._highlighter.spans = text, {}
        self.setPlainText("\n".join(f"{number:>4}  {line}" for number, line in enumerate(text.split("\n"), 1)))

    def colour(self, spans: Spans) -> None:
        self._highlighter.spans = spans
        self._highlighter.rehighlight()

    def mark(self, lines: Sequence[int], default_line: int = 1) -> None:
        self.marked, selections = lines, []
        for line in lines:
            selection, style = QTextEdit.ExtraSelection(), QTextCharFormat()
            style.setBackground(QColor(self._highlighter.theme.calm[1]))
            style.setFontUnderline(True)
            style.setProperty(QTextFormat.Property.FullWidthSelection, True)
            selection.format, selection.cursor = style, self._cursor(line)
            selections.append(selection)
        self.setExtraSelections(selections)
        self.setTextCursor(self._cursor(lines[0] if lines else default_line))
        self.centerCursor()

    @property
    def line(self) -> int:
        return self.textCursor().blockNumber() + 1

    def _cursor(self, line: int) -> QTextCursor:
        return QTextCursor(self.document().findBlockByNumber(min(line, self.blockCount()) - 1))
