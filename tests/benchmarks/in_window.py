"""Runs a benchmark in a real window, with no settings and a scratch folder of its own."""

import asyncio
import tempfile
from pathlib import Path

import qasync
from PySide6.QtWidgets import QApplication

from kernelscope.gui.shell.window import MainWindow
from kernelscope.gui.state.session import Session
from kernelscope.gui.state.settings import Settings


def in_window(measure, *arguments):
    """Awaits `measure(window, scratch, *arguments)`."""

    async def show(scratch):
        window = MainWindow(Session(scratch), Settings(scratch / "settings.ini"))
        window.show()
        try:
            await measure(window, scratch, *arguments)
        finally:
            window.close()

    application = QApplication([])
    application.setQuitOnLastWindowClosed(False)
    with tempfile.TemporaryDirectory() as scratch, asyncio.Runner(loop_factory=qasync.QEventLoop) as runner:
        runner.run(show(Path(scratch)))
