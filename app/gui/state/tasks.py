"""Awaits blocking engine calls on worker threads, so that the window never waits."""

import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from kernelscope.schema.errors import ErrorInfo, RunError

_PAUSE = 0.001  # seconds
T = TypeVar("T")
_Sent = tuple[Awaitable[Any], Callable[[Any], None], int]  # the future answer, its callback and its epoch


class Tasks:
    def __init__(self) -> None:
        # By default each switch between the GUI thread and a worker thread takes 5 ms.
        sys.setswitchinterval(0.001)
        self._threads = ThreadPoolExecutor(16, "engine")
        self._running: set[asyncio.Task[None]] = set()
        self._drawing = asyncio.Lock()

    @property
    def idle(self) -> bool:
        return not self._running

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.ensure_future(work)
        self._running.add(task)
        task.add_done_callback(self._finished)

    def call(self, blocking: Callable[[], T]) -> Awaitable[T | ErrorInfo]:
        """Starts a call on a worker thread at once, so that the engine works while the window paints."""

        def attempt() -> T | ErrorInfo:
            try:
                return blocking()
            except RunError as error:
                return error.info
            except Exception as error:  # The caller must get an answer, or the window would stay busy for ever.
                sys.excepthook(type(error), error, error.__traceback__)
                return ErrorInfo(
                    "exception", f"Kernelscope itself failed, with {error!r}. Its terminal has the traceback."
                )

        return asyncio.wrap_future(self._threads.submit(attempt), loop=asyncio.get_event_loop())

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Lets input and painting in before each answer is drawn, so that answers that come together do not add up."""
        async with self._drawing:
            await asyncio.sleep(_PAUSE)
            yield

    def close(self) -> None:
        for task in self._running:
            task.cancel()
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        if not task.cancelled():
            task.result()  # This raises the task's exception, which would otherwise be lost.


class LatestQuery:
    """Runs one query at a time. A newer query replaces the one that waits, so dragging builds no queue."""

    def __init__(self, tasks: Tasks, on_error: Callable[[ErrorInfo], None]) -> None:
        self._tasks, self._on_error = tasks, on_error
        self._waiting: tuple[Callable[[], Any], Callable[[Any], None]] | None = None
        self._in_flight = False
        self._epoch = 0

    def submit(self, blocking: Callable[[], T], on_answer: Callable[[T], None]) -> None:
        self._waiting = blocking, on_answer
        if not self._in_flight:
            self._in_flight = True
            self._tasks.start(self._drain(self._send()))

    def discard(self) -> None:
        """Drops the answers to all queries so far, so that none is drawn over a newer result."""
        self._waiting = None
        self._epoch += 1

    def _send(self) -> _Sent:
        assert self._waiting
        (blocking, on_answer), self._waiting = self._waiting, None
        return self._tasks.call(blocking), on_answer, self._epoch

    async def _drain(self, sent: _Sent | None) -> None:
        try:
            while sent:
                coming, on_answer, epoch = sent
                answer = await coming
                sent = self._send() if self._waiting else None  # The engine works while this answer is drawn.
                async with self._tasks.turn():
                    if epoch == self._epoch:
                        (self._on_error if isinstance(answer, ErrorInfo) else on_answer)(answer)
                sent = sent or (self._send() if self._waiting else None)
        finally:
            self._in_flight = False
