"""Measures how soon the heatmap follows a pan, a zoom and a moved tolerance, and the window's stalls meanwhile.

Usage: panning.py [ROUND_TRIP_MS]. With a round trip, the engine is a worker behind a relay that adds it.
"""

import asyncio
import shlex
import statistics
import sys
import time
from pathlib import Path

import numpy as np
from in_window import in_window
from PySide6.QtCore import QTimer

from kernelscope.schema.case import Case
from kernelscope.schema.rules import Tolerance
from kernelscope.worker.remote.registry import Registry, Worker

HERE = Path(__file__).parent


async def measure(window, scratch, round_trip):
    session, plot, ticks = window.session, window.results.heatmap.plot, []

    async def settle():
        began = time.perf_counter()
        await asyncio.sleep(0)
        while not session.tasks.idle:
            await asyncio.sleep(0.001)
        return time.perf_counter() - began

    async def picture_after(change):
        before, began = plot.tile, time.perf_counter()
        change()
        while plot.tile is before:
            await asyncio.sleep(0.0005)
        seconds = time.perf_counter() - began
        await settle()
        return seconds

    def report(name, seconds):
        cuts = statistics.quantiles(seconds, n=20, method="inclusive")  # NumPy's version would stall the window.
        print(f"{name}: median {1000 * cuts[9]:.0f} ms, 95th percentile {1000 * cuts[18]:.0f} ms")

    session.engines.workers, session.experiment_budget = Registry(scratch / "workers.json"), 0
    relay = [sys.executable, str(HERE / "relay.py"), str(round_trip)]
    worker = [*relay, sys.executable, "-P", "-m", "kernelscope", "worker"]
    session.engines.workers.put(Worker("far", shlex.join(worker)))
    window.start([Case(str(HERE.parent / "files/one_wrong.py"), host="far" if round_trip else None)])
    while not plot.tile:
        assert not session.error, session.error
        await asyncio.sleep(0.1)
    await asyncio.sleep(8)  # The run is written to disk meanwhile.
    print(session.report.run.environment.device, f"{session.judgement.checks[0].metrics.elements:,} elements")
    timer = QTimer(interval=1, timeout=lambda: ticks.append(time.perf_counter()))
    timer.start()
    report(
        "tolerance", [await picture_after(lambda n=n: session.rejudge(Tolerance(1e-3 * (n + 1), 0))) for n in range(30)]
    )
    report("zoom", [await picture_after(lambda n=n: plot.zoom(1.25 if n % 20 < 10 else 0.8)) for n in range(39)])
    plot.zoom(2)
    await settle()
    sharp = []
    for drag in range(20):
        for _ in range(10):
            plot.box.translateBy(x=(-1) ** drag * plot.box.viewRect().width() / 40)
            await asyncio.sleep(0.016)
        sharp.append(await settle() + 0.016)
    report("sharp after a drag", sharp)
    print(f"longest stall: {1000 * np.diff(ticks).max():.0f} ms")


if __name__ == "__main__":
    in_window(measure, float(sys.argv[1]) if sys.argv[1:] else 0)
