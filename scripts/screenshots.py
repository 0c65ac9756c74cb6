"""Drives the real window and saves the images that the docs use. Usage: screenshots.py FOLDER"""

import asyncio
import sys
import tempfile
from pathlib import Path

import qasync
from PySide6.QtGui import QFont
from PySide6.QtWidgets import QApplication, QWidget

from kernelscope.gui.shell.window import MainWindow
from kernelscope.gui.state.session import Session
from kernelscope.gui.state.settings import Settings
from kernelscope.schema.case import Case
from kernelscope.schema.rules import Tolerance

ONE_WRONG = Path(__file__).resolve().parents[1] / "tests/files/one_wrong.py"
EXAMPLE = Path(__file__).resolve().parents[1] / "examples/grouped_matmul.py"
MODEL = EXAMPLE.with_name("small_model.py")


async def take_screenshots(window: MainWindow, folder: Path) -> None:
    session, results = window.session, window.results

    def gpu() -> bool:
        return bool(session.machine and session.machine.has_gpu)

    async def settle() -> None:
        await asyncio.sleep(0.3)
        while not session.tasks.idle:
            await asyncio.sleep(0.3)

    async def run(case: Case, view: QWidget) -> None:
        results.open(view)
        window.loader.open(case)
        await settle()

    async def save(name: str) -> None:
        await settle()
        window.grab().save(str(folder / f"{name}.png"))

    window.start()
    await save("welcome")
    await run(Case("lost_tail"), results.heatmap)
    results.heatmap.controls.tiles.click()
    await save("heatmap")
    results.show_cause()
    await save("tail")
    results.open(results.sweep)
    results.sweep.hunt.click()
    await save("hunt")
    window.compare_with_fixed()
    window.presentation.set_enabled(True)
    await save("compare")
    window.presentation.set_enabled(False)
    results.heatmap.controls.tiles.click()
    await run(Case(str(EXAMPLE)), results.findings)
    await save("fix")
    results.verdict.show_line.click()
    await save("source")
    results.source.code.word_chosen.emit(session.localisation.suspects[0].location.line + 1, "scales")
    await save("tile")
    await run(Case("ttt_infer_step", "published-bf16" if gpu() else "small"), results.views["Metrics"])
    await save("metrics")
    await run(Case("tanh_gelu", dtype="fp16"), results.tolerance)
    results.tolerance.chosen.emit(Tolerance(1e-2, 1e-2))
    results.tolerance.calibrate.click()
    await save("tolerance")
    window.set_theme("dark")
    await run(Case("drifting_state"), results.drift)
    await save("drift")
    window.set_theme("light")
    await run(Case(str(MODEL), layers=True), results.findings)
    results.open(results.model)
    await save("model")
    await run(Case(str(ONE_WRONG), "small", {"side": 4096}), results.heatmap)
    await save("one-wrong")
    results.show_worst()
    await settle()
    results.heatmap.controls.set_metric("actual")
    await save("zoomed")
    window.show_suite()
    window.suite.scope.choose(("family", session.ops["l2norm_fwd"].family))
    window.suite.start.click()
    await settle()
    shown = next(cell.entry for cell in window.suite.cells if cell.entry and cell.entry.case.target == "l2norm_fwd")
    window.suite.chosen.emit(shown)
    results.heatmap.controls.set_metric("ratio")
    await save("suite")


async def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        window = MainWindow(Session(Path(scratch)), Settings(Path(scratch, "settings.ini")))
        window.resize(1366, 768)
        window.show()
        try:
            await take_screenshots(window, folder)
        finally:
            window.close()


if __name__ == "__main__":
    application = QApplication([])
    application.setStyle("Fusion")
    application.setFont(QFont("DejaVu Sans", 9))
    application.setQuitOnLastWindowClosed(False)
    with asyncio.Runner(loop_factory=qasync.QEventLoop) as runner:
        runner.run(main(Path(sys.argv[1])))
