"""The client's end of the pipe: sends requests, and hands each reply to whoever waits for it."""

import contextlib
import itertools
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import IO

from kernelscope.schema.errors import ErrorInfo
from kernelscope.schema.progress import Progress
from kernelscope.schema.saved import Piece
from kernelscope.worker import protocol
from kernelscope.worker.protocol import Beat, Log, Reply, Request, Result, Stop

OnProgress = Callable[[Progress], None]


@dataclass
class PendingRequest:
    id: int
    on_progress: OnProgress = lambda _: None
    on_piece: Callable[[Piece], None] = lambda _: None
    progress: Progress | None = None
    timed_since: float = math.inf  # when the engine last began work that counts against the time limit
    reply: Future[Result | ErrorInfo] = field(default_factory=Future)


class Connection:
    """Subclasses start an engine, set `_requests`, and call `_listen` on a thread of their own."""

    _requests: IO[bytes]

    def __init__(self) -> None:
        self.hello = PendingRequest(protocol.HELLO)
        self._calls = {protocol.HELLO: self.hello}
        self._ids = itertools.count(protocol.HELLO + 1)
        self._lock = threading.Lock()
        self.ending: ErrorInfo | None = None
        self.ended = threading.Event()

    @property
    def alive(self) -> bool:
        return self.ending is None

    def ask(
        self,
        request: Request,
        on_progress: OnProgress = lambda _: None,
        on_piece: Callable[[Piece], None] = lambda _: None,
    ) -> PendingRequest:
        with self._lock:
            call = PendingRequest(next(self._ids), on_progress, on_piece)
            if self.ending:
                call.reply.set_result(self.ending)
            else:
                self._calls[call.id] = call
                self._send(call.id, request)
        return call

    def stop(self, call: PendingRequest) -> None:
        with self._lock:
            self._send(call.id, Stop())

    def kill(self, dump_stack: bool = False, for_good: bool = False) -> None:
        raise NotImplementedError

    def _send(self, message_id: int, request: Request) -> None:
        with contextlib.suppress(OSError, ValueError):  # The listener reports a dead engine, with the cause.
            protocol.send(self._requests, message_id, request)

    def _listen(self, replies: IO[bytes] | None, explain_ending: Callable[[str | None], ErrorInfo]) -> None:
        """Hands out replies until the stream ends. `explain_ending` is told what was wrong with the last one."""
        garbled = None
        try:
            while replies and (message := protocol.receive(replies, protocol.REPLIES)):
                self._receive(message.id, message.body)
        except ValueError as error:
            garbled = str(error)
        finally:
            ending = explain_ending(garbled)
            with self._lock:
                self.ending, calls = ending, list(self._calls.values())
                self._calls.clear()
            for call in calls:
                call.reply.set_result(ending)
            self.ended.set()

    def _receive(self, message_id: int, body: Reply) -> None:
        call = self._calls.get(message_id)
        if call is None or isinstance(body, Beat | Log):
            raise ValueError("an answer to nothing")
        if isinstance(body, Progress):
            call.timed_since = min(call.timed_since, time.monotonic()) if body.timed else math.inf
            call.progress = body
            call.on_progress(body)
        elif isinstance(body, Piece):
            call.on_piece(body)
        else:
            self._calls.pop(message_id).reply.set_result(body)
