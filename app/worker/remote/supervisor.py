"""`kernelscope worker`: stands between the pipe and an engine process, and ends that when the client goes.

An engine with a stuck kernel may read no requests, so another process must. This one also holds the user's files, in
a folder that mirrors their paths.
"""

import contextlib
import os
import shutil
import signal
import sys
import threading
import time
from concurrent.futures import Future
from functools import partial
from typing import IO, NoReturn

from kernelscope.schema.encoding import map_text
from kernelscope.schema.errors import ErrorInfo
from kernelscope.storage.cache_folders import clients_folder
from kernelscope.worker import protocol
from kernelscope.worker.connection import PendingRequest
from kernelscope.worker.process import EngineProcess
from kernelscope.worker.protocol import Beat, FilePart, Job, Kill, Log, Reply, Request, Result, Start, Stop
from kernelscope.worker.remote import link
from kernelscope.worker.remote.mirror import Mirror

assert sys.platform != "win32"


def serve() -> int:
    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    if requests.isatty():
        print(
            "A worker is started by --on or the Workers dialog, with no terminal. See docs/remote.md.", file=sys.stderr
        )
        return 2
    replies.write(b"\n" + link.GREETING + link.edition().encode() + b"\n")
    replies.flush()
    with contextlib.suppress(ValueError):  # The client is of another version, and the greeting has told it so.
        first = protocol.receive(requests, protocol.REQUESTS)
        if first and isinstance(first.body, Start):
            _Supervisor(replies, first.body).serve(requests)
    return 2


class _Supervisor:
    def __init__(self, replies: IO[bytes], start: Start) -> None:
        self._replies, self._sending, self._silence = replies, threading.Lock(), start.silence
        self._folder = clients_folder(start.client)
        # Each engine has its own copy, so that a file is never rewritten while another reads it.
        self._mirror = Mirror(self._folder / f"files-{os.getpid()}")
        self._calls: dict[int, PendingRequest] = {}
        self._heard, self._for_good = time.monotonic(), False
        store = self._folder if start.keeps_runs else None
        self._engine = EngineProcess(start.cpu_only, store, lambda line: self._send(protocol.HELLO, Log(line)))
        self._engine.hello.reply.add_done_callback(partial(self._answer, protocol.HELLO))

    def serve(self, requests: IO[bytes]) -> NoReturn:
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: self._end())
        for work in (self._beat, self._watch):
            threading.Thread(target=work, daemon=True).start()
        try:
            while message := protocol.receive(requests, protocol.REQUESTS):
                self._heard = time.monotonic()
                self._take(message.id, message.body)
        except OSError as error:
            print(f"The worker cannot keep the user's files: {error}", file=sys.stderr, flush=True)
        finally:
            self._end()

    def _take(self, message_id: int, body: Request) -> None:
        if isinstance(body, FilePart):
            self._mirror.write(body)
        elif isinstance(body, Kill):
            self._for_good = body.for_good
            self._engine.kill(body.dump_stack)
            self._report_ending()
        elif isinstance(body, Stop):
            if call := self._calls.get(message_id):
                self._engine.stop(call)
        elif not isinstance(body, Beat):
            if isinstance(body, Job) and body.case:
                self._mirror.expect(body.case.files())
            forward = partial(self._send, message_id)
            self._calls[message_id] = self._engine.ask(map_text(body, self._mirror.for_engine), forward, forward)
            self._calls[message_id].reply.add_done_callback(partial(self._answer, message_id))

    def _answer(self, message_id: int, reply: "Future[Result | ErrorInfo]") -> None:
        self._calls.pop(message_id, None)
        if self._engine.alive or message_id == protocol.HELLO:  # Otherwise its ending answers all that are left.
            self._send(message_id, reply.result())

    def _send(self, message_id: int, body: Reply) -> None:
        body = map_text(body, self._mirror.for_client)
        with self._sending, contextlib.suppress(OSError, ValueError):
            protocol.send(self._replies, message_id, body)

    def _beat(self) -> None:
        while self._engine.alive:
            self._send(protocol.HELLO, Beat())
            self._engine.ended.wait(self._silence / link.BEATS)
        self._report_ending()

    def _watch(self) -> None:
        while time.monotonic() - self._heard < self._silence:
            time.sleep(0.5)
            with contextlib.suppress(OSError):
                os.utime(self._folder)  # This marks it as still in use.
        self._end()

    def _report_ending(self) -> NoReturn:
        self._tidy()
        self._send(link.ENDING, self._engine.ending or ErrorInfo("crash", "ended.", fatal=True))
        self._end()

    def _tidy(self) -> None:
        shutil.rmtree(self._folder if self._for_good else self._mirror.folder, ignore_errors=True)

    def _end(self) -> NoReturn:
        self._engine.kill_now()
        self._tidy()
        os._exit(0)
