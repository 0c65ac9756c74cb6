"""Runs a GPU's case again in the interpreter, where each store can be seen. One that is too large is shrunk."""

import math
import time
from collections.abc import Mapping

from kernelscope.engine import memory
from kernelscope.engine.bench import Setup
from kernelscope.engine.loading import load
from kernelscope.engine.progress import Monitor, OutOfTime
from kernelscope.engine.run import Run
from kernelscope.engine.runner import Runner
from kernelscope.model.case import Case
from kernelscope.model.faults import FaultError, refusal
from kernelscope.model.sizes import Value, read_sizes

_SECONDS = 4.0  # of processor time, that the kernels of one attempt may take
_MOST_BYTES = 2**26
_KEPT = (256, 64, 16, 4, 1)  # a size keeps what it leaves over of the largest of these that it can


class _Impatient(Monitor):
    """Gives up on a launch as soon as its first programs show that it will take too long."""

    def __init__(self, monitor: Monitor) -> None:
        super().__init__()
        self.hand_over(monitor)
        self.excess = 32.0  # how many times too large the case is, unless its programs tell
        self._began: float | None = None
        self._launched = 0.0

    def advance(self, done: int, total: int) -> None:
        spent = self._spent()
        self._launched = self._launched if done else spent
        foreseen = self._launched + (spent - self._launched) * total / max(1, done)
        if foreseen > _SECONDS and spent > 0.5:
            self.excess = max(2.0, 2 * foreseen / _SECONDS)
            raise OutOfTime
        super().advance(done, total)

    def tick(self) -> None:
        if self._spent() > _SECONDS:  # a persistent program gives no earlier sign
            raise OutOfTime
        super().advance(0, 1)

    def _spent(self) -> float:
        """Since the first program. Slow imports and a busy machine are no reason to shrink a case."""
        if self._began is None:
            self._began = time.thread_time()
        return time.thread_time() - self._began


def replay(case: Case, configs: Mapping[str, int], monitor: Monitor) -> Run:
    monitor.note("Replaying in the interpreter")
    while True:
        runner = Runner(load(case), case, impatient := _Impatient(monitor), thorough=False)
        excess = sum(memory.needed(runner.loaded, runner.case, 2).values()) / _MOST_BYTES
        try:
            if excess <= 1:
                run = runner.run({}, Setup(pins=configs))
                if fault := run.info.sides[run.info.candidates[0]].fault:
                    raise FaultError(fault)
                return run
        except OutOfTime:
            excess = impatient.excess
        case = _shrunk(runner, excess)


def _shrunk(runner: Runner, excess: float) -> Case:
    """The largest size is halved, again and again."""
    info, sizes = runner.loaded.info, dict[str, Value | str](runner.case.sizes)
    # A file's other constants, such as its block sizes, must stay as they are.
    names = [name for name in runner.loaded.axis_names or sizes if type(sizes[name]) is int and not runner.case.inputs]
    for _ in range(math.ceil(math.log2(max(2.0, excess)))):
        halves = ({name: _half(int(sizes[name]))} for name in sorted(names, key=lambda name: -int(sizes[name])))
        valid = (each for each in halves if not read_sizes(info.sizes, info.requires, sizes | each)[1])
        sizes |= next((each for each in valid if sizes | each != sizes), {})
    if sizes == runner.case.sizes:
        raise refusal("The case is too large for the interpreter, and has no size that could be made smaller.")
    return runner.case.changed(sizes=sizes)


def _half(size: int) -> int:
    tile = next((tile for tile in _KEPT if size >= 2 * tile), 0)
    return size // tile // 2 * tile + size % tile if tile and size > 8 else size
