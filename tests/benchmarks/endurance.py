"""Makes many runs in one window, mixed with Stop, saves, reloads and engine kills.

Usage: endurance.py [RUNS [KILLS]]

It prints memory, threads and processes as it goes, and the longest stall. There should be one engine, whose only child
is its reaper. Each save of the kernel's file plants its error in another column, so that a stale heatmap is noticed.
"""

import asyncio
import random
import sys
import time
from itertools import pairwise

import psutil
from in_window import in_window
from PySide6.QtCore import QTimer

from kernelscope.schema.case import Case

KERNEL = """
import torch, triton, triton.language as tl
class Model(torch.nn.Module):
    def forward(self, x): return 2 * x
@triton.jit(do_not_specialize=["wrong"])
def double(x_ptr, y_ptr, wrong):
    at = tl.program_id(0) * 4096 + tl.arange(0, 4096)
    tl.store(y_ptr + at, 2 * tl.load(x_ptr + at) + (at % 128 == wrong))
class ModelNew(torch.nn.Module):
    def forward(self, x):
        y = torch.empty_like(x)
        double[(x.numel() // 4096,)](x, y, {column})
        if x.device.type == "cuda":
            print("held", torch.cuda.memory_reserved())
        return y
def get_inputs(): return [torch.randn(128, 128)]
"""


async def endure(window, scratch, runs=500, kills=50):
    session, plot, chance = window.session, window.results.heatmap.plot, random.Random(0)
    path, ticks, stale, draw, own = scratch / "kernel.py", [], [], plot.draw, psutil.Process()

    def checked_draw(tile, scale):
        marked, worst = tile.over.numpy().any(0).nonzero()[0], session.judgement.checks[0].metrics.worst_index
        if marked.tolist() != [worst[1] // tile.column_step]:
            stale.append(tile)
        draw(tile, scale)

    async def settle():
        await asyncio.sleep(0.005)
        while not session.tasks.idle:
            await asyncio.sleep(0.005)

    def report(done):
        engine = psutil.Process(session.engines.connection().pid)
        logged = [line for line in window.log.toPlainText().splitlines() if line.startswith("held ")]
        gpu = f"{int(logged[-1].split()[1]) / 2**20:.0f}" if logged else "–"
        memory = (f"{each.memory_info().rss / 2**20:.0f}" for each in (own, engine))
        engines = len(own.children())
        reapers = len(own.children(recursive=True)) - engines
        counts = own.num_threads(), engine.num_threads(), engines, reapers, own.num_fds(), len(stale)
        stall = max((b - a for a, b in pairwise(ticks)), default=0)
        print("|", " | ".join(map(str, (done, *memory, gpu, *counts, f"{1000 * stall:.0f}"))), "|", flush=True)
        ticks.clear()

    plot.draw, session.experiment_budget, window.settings.preferences.live = checked_draw, 1, False
    path.write_text(KERNEL.format(column=0))
    window.start([Case(str(path))])
    await settle()
    timer = QTimer(interval=2, timeout=lambda: ticks.append(time.perf_counter()))
    timer.start()
    print(
        "| runs | window MiB | engine MiB | GPU MiB | threads | engine threads | engines | reapers | files | stale "
        "| stall ms |"
    )
    # The last fifth has no kills, so that one engine's growth shows too.
    killed = set(chance.sample(range(runs * 4 // 5), kills))
    for done in range(runs):
        if chance.random() < 0.5:
            path.write_text(KERNEL.format(column=chance.randrange(128)))
            window.loader.open(Case(str(path)))
        else:
            window.run_action.trigger()
        await asyncio.sleep(chance.random() * 0.08)
        if done in killed:
            psutil.Process(session.engines.connection().pid).kill()
        elif (action := chance.random()) < 0.3:
            (session.stop if action < 0.15 else lambda: window.step_history(-1))()
        elif action < 0.35:
            window.exporter.save(str(scratch / "a.ksrun"))
        while session.busy:  # This waits for the run, but not for its experiments or its heatmap.
            await asyncio.sleep(0.005)
        if (done + 1) % (runs // 10) == 0:
            window.run_action.trigger()
            await settle()
            report(done + 1)


if __name__ == "__main__":
    in_window(endure, *map(int, sys.argv[1:]))
