"""Measures the window's longest stall during runs with each tab open, a save, an export and a suite."""

import asyncio
import time

from in_window import in_window

from kernelscope.schema.case import Case


async def measure(window, scratch):
    session, results = window.session, window.results

    async def during(name, *actions):
        gaps = []
        for action in actions:
            before, idle = time.perf_counter(), 0
            action()
            while idle < 10:  # The last painting counts too.
                await asyncio.sleep(0.002)
                gaps.append(time.perf_counter() - before)
                before, idle = before + gaps[-1], idle + 1 if session.tasks.idle else 0
        print(f"| {name} | {1000 * max(gaps):.0f} ms | {sum(gap > 0.05 for gap in gaps)} | {sum(gaps):.1f} s |")

    def run(name):
        return lambda: window.loader.open(Case(name))

    print("| during | longest stall | stalls past 50 ms | in |")
    await asyncio.sleep(0.2)  # The first painting is part of the start.
    await during("the first run", lambda: window.start([Case("lost_tail")]))
    session.experiment_budget = 2  # This is enough for the experiments' progress and findings to be drawn.
    for name, view in results.views.items():
        results.open(view)
        await asyncio.sleep(0.2)
        await during(f"runs, on {name}", run("drifting_state"), run("lost_tail"))
    results.open(results.heatmap)
    await during("a save", lambda: window.exporter.save(str(scratch / "run.ksrun")))
    await during("an export", lambda: window.exporter.export(str(scratch / "run.html")))
    window.show_suite()
    await asyncio.sleep(0.2)
    await during("the whole catalog's suite", window.suite.start.click)
    print(window.suite.tally.text(), "on", session.machine.devices[0].name)


if __name__ == "__main__":
    in_window(measure)
