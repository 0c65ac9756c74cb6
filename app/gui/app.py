"""Starts Qt with asyncio on top of it, and cleans up after the window."""

import asyncio
import contextlib
import shutil
import signal
import sys
from pathlib import Path

import qasync
from PySide6.QtWidgets import QApplication

from kernelscope.gui.shell.window import MainWindow
from kernelscope.gui.state.session import Session
from kernelscope.gui.state.settings import Settings
from kernelscope.schema.case import Case
from kernelscope.schema.rules import Choice
from kernelscope.storage.cache_folders import new_run_folder


def run(cases: list[Case], choice: Choice, script_run: Path | None, workers: list[str]) -> int:
    """Shows the window until it is closed. `script_run` is a run that a script wrote, alone in its folder."""
    application = QApplication(sys.argv[:1])
    application.setApplicationName("Kernelscope")
    application.setStyle("Fusion")  # Only this style follows our palette on every platform.
    # Quitting with the last window would end the loop before the cleanup below has run.
    application.setQuitOnLastWindowClosed(False)
    with asyncio.Runner(loop_factory=qasync.QEventLoop) as runner:
        runner.run(_show(application, cases, choice, script_run, workers))
    return 0


async def _show(
    application: QApplication, cases: list[Case], choice: Choice, script_run: Path | None, workers: list[str]
) -> None:
    closed = asyncio.Event()
    application.lastWindowClosed.connect(closed.set)
    folder = new_run_folder()
    session = Session(folder)
    try:
        window = MainWindow(session, Settings())
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: asyncio.get_running_loop().call_soon_threadsafe(window.close))
        if len(workers) > 1:
            session.spread_over = workers
        window.show()
        if script_run:
            shutil.move(script_run, folder)
            with contextlib.suppress(OSError):
                script_run.parent.rmdir()
            session.start()
            session.open_script_run(folder / script_run.name, window.show_case)
        else:
            window.start(cases, choice)
        await closed.wait()
    finally:
        session.close()
        shutil.rmtree(folder, ignore_errors=True)
