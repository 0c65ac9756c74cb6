"""Works out early how long a launch will take, so that one which cannot end in time is given up."""

import inspect
import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

import numpy as np

from kernelscope.engine.backends.recorder import LaunchRecorder
from kernelscope.engine.backends.triton.interpreter import accesses, statements
from kernelscope.engine.backends.triton.interpreter.front_end import FrontEnd
from kernelscope.engine.common.time_budget import Budget, TooSlow

_FIRST_LOOK = 0.5  # seconds into a launch. Each later look comes after twice as long
_SAMPLES = 12  # programs
_SAMPLE_SECONDS = 0.04  # after which the rest of a program is extrapolated
_GOLDEN = (5**0.5 - 1) / 2  # Its multiples spread evenly, and fall in step with no axis of a grid.


class _Sampled(BaseException):
    """Ends a sample, with the seconds that the whole program would take."""


class Forecast:
    def __init__(self, budget: Budget, front_end: FrontEnd, grid: tuple[int, ...]) -> None:
        self._budget, self._front_end, self._grid = budget, front_end, (*grid, 1, 1)[:3]
        self._began = self._program_began = time.monotonic()
        self._next_look, self._done = _FIRST_LOOK, 0
        self._program: Callable[[], Any] = lambda: None
        self._is_sampling = False

    def timed(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Wraps the function that is called for each program."""

        @wraps(function)
        def program(**arguments: Any) -> None:
            self._program, self._program_began = lambda: function(**arguments), time.monotonic()
            statements.open_loops.clear()
            self.tick()
            function(**arguments)
            self._done += 1

        program.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
        return program

    def tick(self) -> None:
        now = time.monotonic()
        if self._is_sampling:
            if now - self._program_began > _SAMPLE_SECONDS:
                raise _Sampled(self._program_seconds())
            return
        self._budget.end_if_due()
        if (elapsed := now - self._began) < self._next_look:
            return
        self._next_look = 2 * elapsed
        left = math.prod(self._grid) - self._done
        each = (self._program_began - self._began) / self._done if self._done else self._program_seconds()
        if self._budget.is_exceeded_by(elapsed + left * each):
            # The first programs may be the only ones with work to do, so others from all over the grid are timed.
            seconds = self._program_began - self._began + left * self._sampled_seconds(left)
            if self._budget.is_exceeded_by(seconds):
                raise TooSlow(self._budget.spent + seconds, self._budget.calls)

    def finish(self) -> None:
        self._budget.spent += time.monotonic() - self._began

    def _program_seconds(self) -> float:
        """Extrapolates the loops that are open. What follows them is not known, so this is a lower bound."""
        now, loops, share = time.monotonic(), statements.open_loops, 0.0
        for loop in reversed(loops):
            share = (loop.done + share) / loop.length
        rest = (now - loops[0].began) * (1 / share - 1) if share else 0.0
        return now - self._program_began + rest

    def _sampled_seconds(self, left: int) -> float:
        """Returns the mean time of some programs that are still to come. They store nothing."""
        front_end, seconds = self._front_end, []
        kept = front_end.builder, self._program_began, statements.open_loops.copy()
        front_end.builder, self._is_sampling = accesses.ReadOnlyBuilder(), True
        front_end.builder.grid_dim = self._grid
        try:
            with accesses.noted_by(LaunchRecorder()):
                for sample in range(min(left, _SAMPLES)):
                    offset = sample if left <= _SAMPLES else int((0.5 + sample * _GOLDEN) % 1 * left)
                    front_end.builder.grid_idx = tuple(map(int, np.unravel_index(self._done + offset, self._grid)))
                    seconds.append(self._sample())
        finally:
            front_end.builder, self._program_began, statements.open_loops[:] = kept
            self._is_sampling = False
        return sum(seconds) / len(seconds)

    def _sample(self) -> float:
        statements.open_loops.clear()
        self._program_began = time.monotonic()
        try:
            with suppress(Exception):  # Out of turn, a program may find nonsense in memory.
                self._program()
        except _Sampled as ended:
            return float(ended.args[0])
        return time.monotonic() - self._program_began
