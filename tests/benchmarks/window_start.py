"""When the window first answers input, against when the engine has imported torch, and its longest stall until then.

Times count from the start of this process, with no settings, as on a first start.
"""

import asyncio
import tempfile
import time
from pathlib import Path

import psutil
import qasync
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

from kernelscope.gui.session import Session
from kernelscope.gui.settings import Settings
from kernelscope.gui.window import MainWindow


def age():
    """By the time since boot: psutil's time of day for a process is off by up to a second."""
    return time.clock_gettime(time.CLOCK_BOOTTIME) - (psutil.Process().create_time() - psutil.boot_time())


async def main(folder):
    window = MainWindow(Session(folder), Settings(folder / "settings.ini"))
    window.show()
    window.start()
    await asyncio.sleep(0.01)
    QTest.keyClicks(window.form.sizes.fields["M"], "x")
    assert "whole number" in window.form.problem
    usable, ready, stall = age(), None, 0.0
    while not window.results.heatmap.plot.tile:
        before = time.perf_counter()
        await asyncio.sleep(0.005)
        stall = max(stall, time.perf_counter() - before)
        ready = ready or (window.session.machine and age())
    print(
        f"usable {usable:.2f} s, engine ready {ready:.2f} s (ratio {usable / ready:.2f}), first heatmap {age():.2f} s"
    )
    print(f"longest stall {1000 * stall:.0f} ms on {window.session.machine.devices[0].name}")
    window.close()


if __name__ == "__main__":
    application = QApplication([])
    application.setQuitOnLastWindowClosed(False)
    with tempfile.TemporaryDirectory() as scratch, asyncio.Runner(loop_factory=qasync.QEventLoop) as runner:
        runner.run(main(Path(scratch)))
