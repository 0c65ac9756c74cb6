"""Awaits blocking engine calls on worker threads, so that the window never waits."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from kernelscope.model.faults import Fault, FaultError

T = TypeVar("T")


class Tasks:
    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(8, "engine")
        self._running: set[asyncio.Task[None]] = set()

    @property
    def idle(self) -> bool:
        return not self._running

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.ensure_future(work)
        self._running.add(task)
        task.add_done_callback(self._finished)

    async def call(self, blocking: Callable[[], T]) -> T | Fault:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, blocking)
        except FaultError as error:
            return error.fault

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

    def __init__(self, tasks: Tasks, on_fault: Callable[[Fault], None]) -> None:
        self._tasks, self._on_fault = tasks, on_fault
        self._waiting: tuple[Callable[[], Any], Callable[[Any], None]] | None = None
        self._out = False
        self._epoch = 0

    def ask(self, blocking: Callable[[], T], on_answer: Callable[[T], None]) -> None:
        self._waiting = blocking, on_answer
        if not self._out:
            self._out = True
            self._tasks.start(self._drain())

    def forget(self) -> None:
        """What was asked so far is outdated: its answer must not paint over what comes next."""
        self._waiting = None
        self._epoch += 1

    async def _drain(self) -> None:
        try:
            while self._waiting:
                (blocking, on_answer), self._waiting, epoch = self._waiting, None, self._epoch
                answer = await self._tasks.call(blocking)
                if epoch == self._epoch:
                    (self._on_fault if isinstance(answer, Fault) else on_answer)(answer)
        finally:
            self._out = False
