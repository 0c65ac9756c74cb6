"""Runs a GPU's case again in the interpreter, where each store can be seen. One that is too large is shrunk."""

import math
import time
from collections.abc import Mapping
from dataclasses import replace

from kernelscope.engine.common.nested import tensors_by_name
from kernelscope.engine.common.progress import Monitor, OutOfTime
from kernelscope.engine.loading import memory_budget
from kernelscope.engine.loading.call import Arguments
from kernelscope.engine.loading.calls import Calls
from kernelscope.engine.loading.plan import Plan, plan_case
from kernelscope.engine.loading.resizing import lengths_of, resized
from kernelscope.engine.loading.targets import load
from kernelscope.engine.pipeline import execute
from kernelscope.engine.run import Run
from kernelscope.schema.case import Case
from kernelscope.schema.errors import RunError, usage_error

_SECONDS = 4.0  # of processor time, that the kernels of one attempt may take
_SHORTEST_SAMPLE = 0.5  # seconds, from which the time of a whole launch is foretold
_MOST_BYTES = 2**26
_KEPT = (256, 64, 16, 4, 1)  # a size keeps what it leaves over of the largest of these that it can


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


def replay(case: Case, configs: Mapping[str, int], monitor: Monitor) -> Run:
    monitor.note("Replaying in the interpreter")
    plan = replace(plan_case(load(case), case, "once"), configs=configs or case.config)
    while True:
        deadline, excess = _Deadline(monitor), sum(memory_budget.needed(plan).values()) / _MOST_BYTES
        try:
            if excess <= 1:
                run = execute(plan, deadline).run
                if error := run.info.implementations[run.info.candidates[0]].error:
                    raise RunError(error)
                return run
        except OutOfTime:
            excess = deadline.excess
        plan = _shrunk(plan, excess)


def _shrunk(plan: Plan, excess: float) -> Plan:
    """Halves the largest size, again and again. Only an op with no sizes of its own needs its inputs made for that."""
    own = lengths_of(plan, {})
    arguments = Arguments({}) if own else Calls(plan).arguments
    old = own or lengths_of(plan, {name: tuple(each.shape) for name, each in tensors_by_name(arguments.inputs).items()})
    # A file's other constants, such as its block sizes, must stay as they are.
    new = {name: size for name, size in old.items() if not own or name in (plan.loaded.axis_names or old)}
    for _ in range(math.ceil(math.log2(max(2.0, excess)))):
        halves = (new | {name: _half(new[name])} for name in sorted(new, key=lambda name: -new[name]))
        valid = (each for each in halves if not own or plan.loaded.info.accepts({**plan.sizes, **each}))
        new = next((each for each in valid if each != new), new)
    if new.items() <= old.items():
        raise usage_error("The case is too large for the interpreter, and has no size that could be made smaller.")
    return resized(plan, arguments, old, new)


def _half(size: int) -> int:
    tile = next((tile for tile in _KEPT if size >= 2 * tile), 0)
    return size // tile // 2 * tile + size % tile if tile and size > 8 else size
