"""Runs a GPU's case again in the interpreter, where each store can be seen. One that is too large is shrunk."""

import time
from collections.abc import Mapping
from dataclasses import replace

from kernelscope.engine.common.progress import Monitor, OutOfTime
from kernelscope.engine.loading import memory_budget
from kernelscope.engine.loading.plan import Plan
from kernelscope.engine.loading.shrinking import MOST_BYTES, shrunk
from kernelscope.engine.pipeline import execute
from kernelscope.engine.run import Run
from kernelscope.schema.errors import RunError

_SECONDS = 4.0  # of processor time, that the kernels of one attempt may take
_SHORTEST_SAMPLE = 0.5  # seconds, from which the time of a whole launch is foretold


class _Deadline(Monitor):
    """Gives up on a launch as soon as its first programs show that it will take too long."""

    def __init__(self, monitor: Monitor) -> None:
        super().__init__()
        self.hand_over(monitor)
        self.excess = 32.0  # The case counts as this many times too large, unless its programs tell.
        self._began: float | None = None
        self._launched = 0.0

    def advance(self, done: int, total: int) -> None:
        spent = self._spent()
        self._launched = self._launched if done else spent
        foreseen = self._launched + (spent - self._launched) * total / max(1, done)
        if foreseen > _SECONDS and spent > _SHORTEST_SAMPLE:
            self.excess = max(2.0, 2 * foreseen / _SECONDS)
            raise OutOfTime
        super().advance(done, total)

    def tick(self) -> None:
        if self._spent() > _SECONDS:  # A persistent program gives no earlier sign.
            raise OutOfTime
        super().advance(0, 1)

    def _spent(self) -> float:
        """Returns the processor time since the first program. Slow imports are no reason to shrink a case."""
        if self._began is None:
            self._began = time.thread_time()
        return time.thread_time() - self._began


def replay(plan: Plan, configs: Mapping[str, int], monitor: Monitor) -> Run:
    monitor.note("Replaying in the interpreter")
    plan = replace(plan, configs=configs or plan.case.config)
    while True:
        deadline, excess = _Deadline(monitor), sum(memory_budget.needed(plan).values()) / MOST_BYTES
        try:
            if excess <= 1:
                run = execute(plan, deadline).run
                if error := run.info.implementations[run.info.candidates[0]].error:
                    raise RunError(error)
                return run
        except OutOfTime:
            excess = deadline.excess
        plan = shrunk(plan, excess)
