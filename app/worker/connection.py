"""The client's end of the pipe: sends requests, and hands each reply to whoever waits for it."""

import contextlib
import itertools
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import IO

from kernelscope.model.faults import Fault
from kernelscope.model.progress import Progress
from kernelscope.worker import protocol
from kernelscope.worker.protocol import Request, Result, Stop


@dataclass
class Call:
    id: int
    on_progress: Callable[[Progress], None] = lambda _: None
    progress: Progress | None = None
    reply: Future[Result | Fault] = field(default_factory=Future)


class Connection:
    """Subclasses start an engine, set `_requests`, and call `_listen` on a thread of their own."""

    _requests: IO[bytes]

    def __init__(self) -> None:
        self.hello = Call(protocol.HELLO)
        self._calls = {protocol.HELLO: self.hello}
        self._ids = itertools.count(protocol.HELLO + 1)
        self._lock = threading.Lock()
        self._ending: Fault | None = None

    @property
    def alive(self) -> bool:
        return self._ending is None

    def ask(self, request: Request, on_progress: Callable[[Progress], None] = lambda _: None) -> Call:
        with self._lock:
            call = Call(next(self._ids), on_progress)
            if self._ending:
                call.reply.set_result(self._ending)
            else:
                self._calls[call.id] = call
                self._send(call.id, request)
        return call

    def stop(self, call: Call) -> None:
        with self._lock:
            self._send(call.id, Stop())

    def kill(self, dump_stack: bool = False) -> None:
        raise NotImplementedError

    def _send(self, message_id: int, request: Request) -> None:
        with contextlib.suppress(OSError, ValueError):  # the listener reports a dead engine, with the cause
            protocol.send(self._requests, message_id, request)

    def _listen(self, replies: IO[bytes], explain_ending: Callable[[], Fault]) -> None:
        try:
            while message := protocol.receive(replies, protocol.REPLIES):
                if isinstance(message.body, Progress):
                    call = self._calls[message.id]
                    call.progress = message.body
                    call.on_progress(message.body)
                else:
                    self._calls.pop(message.id).reply.set_result(message.body)
        finally:
            ending = explain_ending()
            with self._lock:
                self._ending = ending
                for call in self._calls.values():
                    call.reply.set_result(ending)
                self._calls.clear()
