"""Measures the time from saving a small Triton kernel to the new heatmap. Each save forces a compile."""

import asyncio
import random
import statistics
import time
from pathlib import Path

from in_window import in_window

from kernelscope.schema.case import Case

SOURCE = (Path(__file__).parents[2] / "examples/model_file.py").read_text()


async def measure(window, scratch):
    path = scratch / "kernel.py"
    path.write_text(SOURCE)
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


if __name__ == "__main__":
    in_window(measure)
