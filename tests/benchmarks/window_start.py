"""Measures when the window first answers input, when the engine has imported torch, and the longest stall.

Times count from the start of this process, with no settings, as on a first start.
"""

import asyncio
import time

import psutil
from in_window import in_window
from PySide6.QtTest import QTest

from kernelscope.schema.case import Case


def age():
    """Returns this process's age from the time since boot, as psutil's time of day is off by up to a second."""
    return time.clock_gettime(time.CLOCK_BOOTTIME) - (psutil.Process().create_time() - psutil.boot_time())


async def measure(window, scratch):
    window.start([Case("lost_tail")])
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


if __name__ == "__main__":
    in_window(measure)
