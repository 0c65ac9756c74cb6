"""How running code tells the client where it is, and learns that it should stop."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

from msgspec.structs import replace

from kernelscope.schema.errors import Location
from kernelscope.schema.progress import Progress

_INTERVAL = 0.05
_BUILD_LIMIT = 900.0  # seconds. On a busy host, an extension that includes PyTorch takes minutes.


class Stopped(BaseException):
    """Ends a job. It is no Exception, so that neither Triton nor the user's code swallows it."""


class OutOfTime(Stopped):
    pass


class Monitor:
    def __init__(self, send: Callable[[Progress], None] = lambda _: None) -> None:
        self.stop = threading.Event()
        self.last_launch: Location | None = None
        self.interpreted = False
        self.time_limit = math.inf  # after which the client ends the job
        self.stages = 1
        self.stepping = False  # While it is set, steps measure progress, and the programs of a launch do not.
        self.pause: Callable[[], None] = lambda: None  # Long work calls this where a short job can be done meanwhile.
        self._send = send
        self._stage = -1
        self._progress = Progress("Starting")
        self._sent_at = 0.0
        self._held: tuple[Progress, float] | None = None

    def hand_over(self, other: "Monitor") -> None:
        """Reports from now on to a later job, which takes up this one's work."""
        self.stop, self._send, self.pause = other.stop, other._send, other.pause

    @contextmanager
    def holding(self, progress: Progress, deadline: float) -> Iterator[None]:
        """Reports only this progress, for work made of whole runs, and gives the work up at the deadline."""
        self._held = progress, deadline
        try:
            self._update(progress)
            yield
        finally:
            self._held = None

    def compiling(self, name: str) -> AbstractContextManager[None]:
        return self.under_own_limit(f"Compiling {name}", _BUILD_LIMIT)

    @contextmanager
    def under_own_limit(self, text: str, limit: float) -> Iterator[None]:
        """Reports work that has a time limit of its own, and afterwards starts the usual one anew."""
        before = self._progress
        self._update(replace(before, text=text, timed=False))
        self._update(replace(before, text=text, timed=True, limit=limit))
        try:
            yield
        finally:
            self._progress = before
        self._update(replace(before, timed=False))
        self._update(before)

    @property
    def implementation(self) -> str | None:
        return self._progress.implementation

    def note(self, text: str, timed: bool = True, implementation: str | None = None) -> None:
        """Says what is going on, without moving the bar."""
        self._update(replace(self._progress, text=text, timed=timed, implementation=implementation))

    def begin(self, text: str, implementation: str | None = None, timed: bool = True) -> None:
        self._stage += 1
        self.last_launch = None
        self._update(Progress(text, self._stage / self.stages, implementation, timed=timed))

    def advance(self, done: int, total: int) -> None:
        """Reports progress within the stage. A stop request takes effect here."""
        if time.monotonic() - self._sent_at > _INTERVAL or self.stop.is_set():
            fraction = (self._stage + done / total) / self.stages
            self._update(replace(self._progress, fraction=max(fraction, self._progress.fraction)))

    def tick(self) -> None:
        """Lets a stop request take effect within one long program, or one long run of the reference."""
        self.advance(0, 1)

    def still_working(self) -> None:
        """Starts the time limit anew, for work whose length follows from the user's own loop."""
        for timed in (False, True):
            self._update(replace(self._progress, timed=timed))

    def awaiting_gpu(self) -> None:
        """Tells the client which launch to blame if the GPU never answers."""
        self._update(replace(self._progress, launch=self.last_launch))

    def _update(self, progress: Progress) -> None:
        if self.stop.is_set():
            raise Stopped
        if self._held and time.monotonic() > self._held[1]:
            raise OutOfTime
        self._progress, self._sent_at = progress, time.monotonic()
        self._send(self._held[0] if self._held else progress)


# Set while a run is in hand, for hooks inside Triton that have no other way to reach it.
current: ContextVar[Monitor | None] = ContextVar("monitor", default=None)


@contextmanager
def reporting_to(monitor: Monitor) -> Iterator[None]:
    token = current.set(monitor)
    try:
        yield
    finally:
        current.reset(token)
