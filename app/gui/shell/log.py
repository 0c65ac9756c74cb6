"""Shows what the engine and the user's code printed, and how each run ended."""

from PySide6.QtCore import QTimer
from PySide6.QtGui import QFontDatabase
from PySide6.QtWidgets import QPlainTextEdit

from kernelscope.gui.state.session import LOG_LINES, Session

_LINES_AT_ONCE = 200  # A kernel that prints in a loop must not freeze the window.


class LogPane(QPlainTextEdit):
    def __init__(self, session: Session) -> None:
        super().__init__(readOnly=True, maximumBlockCount=LOG_LINES, placeholderText="What kernels print appears here.")
        self.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
        self._waiting = session.log
        timer = QTimer(self, interval=100)
        timer.timeout.connect(self._take)
        timer.start()

    def _take(self) -> None:
        if lines := [self._waiting.popleft() for _ in range(min(len(self._waiting), _LINES_AT_ONCE))]:
            self.appendPlainText("\n".join(lines))
