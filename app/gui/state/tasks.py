"""Awaits blocking engine calls on worker threads, so that the window never waits."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from kernelscope.schema.errors import ErrorInfo, RunError

T = TypeVar("T")
_Sent = tuple[Awaitable[Any], Callable[[Any], None], int]  # an answer to come, who gets it, and when it was asked


class Tasks:
    def __init__(self) -> None:
        sys.setswitchinterval(0.001)  # or each handover between the window and a worker thread takes 5 ms
        self._threads = ThreadPoolExecutor(16, "engine")
        self._running: set[asyncio.Task[None]] = set()

    @property
    def idle(self) -> bool:
        return not self._running

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.ensure_future(work)
        self._running.add(task)
        task.add_done_callback(self._finished)

    def call(self, blocking: Callable[[], T]) -> Awaitable[T | ErrorInfo]:
        """It sets off at once, so that the engine works while the window paints."""

        def attempt() -> T | ErrorInfo:
            try:
                return blocking()
            except RunError as error:
                return error.info
            except Exception as error:  # whoever waits must hear of it, or the window would say "working" for ever
                sys.excepthook(type(error), error, error.__traceback__)
                return ErrorInfo(
                    "exception", f"Kernelscope itself failed, with {error!r}. Its terminal has the traceback."
                )

        return asyncio.wrap_future(self._threads.submit(attempt), loop=asyncio.get_event_loop())

    def close(self) -> None:
        for task in self._running:
            task.cancel()
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        if not task.cancelled():
            task.result()  # so that a bug of ours is reported, not swallowed


class Latest:
    """One question at a time. While it is out, each newer one replaces the one waiting, so dragging builds no queue."""

    def __init__(self, tasks: Tasks, on_fault: Callable[[ErrorInfo], None]) -> None:
        self._tasks, self._on_fault = tasks, on_fault
        self._waiting: tuple[Callable[[], Any], Callable[[Any], None]] | None = None
        self._out = False
        self._epoch = 0

    def ask(self, blocking: Callable[[], T], on_answer: Callable[[T], None]) -> None:
        self._waiting = blocking, on_answer
        if not self._out:
            self._out = True
            self._tasks.start(self._drain(self._send()))

    def forget(self) -> None:
        """What was asked so far is outdated: its answer must not paint over what comes next."""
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
                sent = self._send() if self._waiting else None  # before this one is drawn
                if epoch == self._epoch:
                    (self._on_fault if isinstance(answer, ErrorInfo) else on_answer)(answer)
                sent = sent or (self._send() if self._waiting else None)
        finally:
            self._out = False
