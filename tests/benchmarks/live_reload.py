"""From saving a small Triton kernel, changed each time so that it must compile, to the new heatmap."""

import asyncio
import random
import statistics
import tempfile
import time
from pathlib import Path

import qasync
from PySide6.QtWidgets import QApplication

from kernelscope.gui.session import Session
from kernelscope.gui.settings import Settings
from kernelscope.gui.window import MainWindow
from kernelscope.model.case import Case

SOURCE = (Path(__file__).parents[2] / "examples/model_file.py").read_text()


async def main(folder):
    path = folder / "kernel.py"
    path.write_text(SOURCE)
    window = MainWindow(Session(folder), Settings(folder / "settings.ini"))
    window.show()
    window.start([Case(str(path))])
    times = []
    for runs in range(1, 9):
        start = time.perf_counter()
        while len(window.session.history.entries) < runs or not window.results.heatmap.plot.tile:
            await asyncio.sleep(0.005)
        times.append(time.perf_counter() - start)
        path.write_text(SOURCE.replace("other=0.0", f"other={random.random()}"))
    device = window.session.machine.devices[0].name
    print(f"save to heatmap on {device}: median {statistics.median(times[1:]):.2f} s, worst {max(times[1:]):.2f} s")
    window.close()


if __name__ == "__main__":
    application = QApplication([])
    application.setQuitOnLastWindowClosed(False)
    with tempfile.TemporaryDirectory() as scratch, asyncio.Runner(loop_factory=qasync.QEventLoop) as runner:
        runner.run(main(Path(scratch)))
