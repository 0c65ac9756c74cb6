"""Keeps engines warm, replaces those that die, and kills one that overruns."""

import contextlib
import math
import re
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import wait
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from kernelscope.schema.encoding import escaped
from kernelscope.schema.errors import STOPPED, ErrorInfo, RunError
from kernelscope.schema.machine import AUTO, CPU, Machine, Place
from kernelscope.schema.progress import Progress
from kernelscope.tracebacks import locate
from kernelscope.worker.connection import Connection, OnProgress, PendingRequest
from kernelscope.worker.process import EngineProcess
from kernelscope.worker.protocol import (
    Job,
    Open,
    Query,
    Result,
    Retired,
    Start,
)
from kernelscope.worker.remote import link
from kernelscope.worker.remote.connection import RemoteEngine
from kernelscope.worker.remote.registry import Registry

T = TypeVar("T", bound=Result)
HERE = Place()
StartEngine = Callable[[bool, Path | None, Callable[[str], None]], Connection]
_POLL = 0.02
_STOP_GRACE = 0.5  # for the engine to stop by itself, and so stay warm


class Pool:
    """One engine for each device of each host. One process cannot both compile and interpret Triton."""

    def __init__(
        self,
        run_folder: Path | None = None,
        on_log: Callable[[str], None] = lambda _: None,
        launch: StartEngine = EngineProcess,
        workers: Registry | None = None,
    ) -> None:
        self._run_folder, self.log, self._launch = run_folder, on_log, launch
        self.workers = workers or Registry()
        self.silence = link.SILENCE
        self._client = uuid.uuid4().hex
        self._connections: dict[Place, Connection] = {}
        self._has_gpu: dict[str | None, bool] = {}  # by host
        self._lock = threading.Lock()
        self._closed = False

    def connection(self, place: Place = HERE) -> Connection:
        """Returns the engine for a device, started if need be. It may still be importing torch."""
        with self._lock:
            if self._closed:
                raise RunError(STOPPED)
            first = place.device in ("cuda", "cuda:0") or self._has_gpu.get(place.host) is False
            key = Place(AUTO if first or not re.fullmatch(r"cpu|cuda:\d+", place.device) else place.device, place.host)
            if key not in self._connections or not self._connections[key].alive:
                self._connections[key] = self._start(key)
            return self._connections[key]

    def machine(self, place: Place = HERE, stop: threading.Event | None = None) -> Machine:
        hello = self.connection(place).hello.reply
        while wait([hello], _POLL).not_done:
            if stop and stop.is_set():
                raise RunError(STOPPED)
        if isinstance(reply := hello.result(), ErrorInfo) and reply.kind == "crash":
            reply = replace(reply, message=f"The engine could not start: it {reply.message}")
        machine = expect(Machine, reply)
        if place.device != CPU and place.host not in self._has_gpu:
            self._has_gpu[place.host] = machine.has_gpu
            if place.host:
                with contextlib.suppress(RunError):  # The worker is usable all the same.
                    self.workers.note(place.host, machine)
        return machine

    def disconnect(self, host: str) -> None:
        """Disconnects a worker, which frees its GPUs. Its runs stay there, for a while."""
        with self._lock:
            connections = [self._connections.pop(key) for key in list(self._connections) if key.host == host]
            self._has_gpu.pop(host, None)
        for connection in connections:
            connection.kill()

    def close(self) -> None:
        with self._lock:
            self._closed = True
        ending = [threading.Thread(target=each.kill, kwargs={"for_good": True}) for each in self._connections.values()]
        for step in (threading.Thread.start, threading.Thread.join):
            for thread in ending:
                step(thread)

    def query(self, place: Place, query: Query | Open, answer: type[T]) -> T:
        reply = self._query_once(place, query)
        if isinstance(reply, ErrorInfo) and reply.fatal:  # A job ended the engine, but the run is on disk.
            reply = self._query_once(place, query)
        if isinstance(reply, ErrorInfo) and reply.kind == "crash":
            reply = replace(reply, message=f"The engine {reply.message}")
        return expect(answer, reply)

    def _do(
        self, job: Job, place: Place, timeout: float, on_progress: OnProgress, stop: threading.Event | None
    ) -> Result | ErrorInfo:
        for spec in (job.case.target, *job.case.files()) if job.case else ():
            if escaped(spec) != spec:
                return ErrorInfo(
                    "usage", f"The path {escaped(spec)} is not valid UTF-8. Rename the file or its folder."
                )
        for _ in range(2):  # An engine that had died while idle says nothing at all, and the job is not to blame.
            self.machine(place, stop)
            connection = self.connection(place)
            call = connection.ask(job, on_progress)
            timed_out = _supervise(connection, call, timeout, stop or threading.Event())
            if isinstance(call.reply.result(), Retired):
                connection.kill()
            elif call.progress or connection.alive:
                break
        reply = call.reply.result()
        if not (isinstance(reply, ErrorInfo) and reply.fatal):
            return reply
        connection.kill()
        if stop and stop.is_set():
            return STOPPED
        if reply.kind != "crash":
            return reply
        return _blame(reply, call.progress, timeout if timed_out else None)

    def _start(self, key: Place) -> Connection:
        if key.host is None:
            return self._launch(key.device == CPU, self._run_folder, self.log)
        start = Start(self._client, key.device == CPU, self._run_folder is not None, self.silence)
        return RemoteEngine(self.workers.named(key.host), start, self.log)

    def _query_once(self, place: Place, query: Query | Open) -> Result | ErrorInfo:
        connection = self.connection(place)
        reply = connection.ask(query).reply.result()
        if isinstance(reply, ErrorInfo) and reply.fatal:
            connection.kill()
        return reply


def _supervise(connection: Connection, call: PendingRequest, timeout: float, stop: threading.Event) -> bool:
    """Waits for the reply, killing the engine if it overruns or ignores a stop. Returns whether it overran."""
    stop_deadline = math.inf
    while wait([call.reply], _POLL).not_done:
        now = time.monotonic()
        if stop.is_set() and stop_deadline == math.inf:
            connection.stop(call)
            stop_deadline = now + _STOP_GRACE
        if call.progress and now > min(call.timed_since + max(timeout, call.progress.limit), stop_deadline):
            connection.kill(dump_stack=not stop.is_set())
            return not stop.is_set()
    return False


def _blame(death: ErrorInfo, progress: Progress | None, time_limit: float | None) -> ErrorInfo:
    implementation, launch = (progress.implementation, progress.launch) if progress else (None, None)
    who = implementation or f"The engine ({progress.text.lower() if progress else 'idle'})"
    failure = replace(
        death, implementation=implementation, location=death.location or (launch and locate(launch.file, launch.line))
    )
    if time_limit is None:
        return replace(failure, message=f"{who} {death.message}")
    if progress and progress.limit > time_limit:
        return replace(
            failure, kind="timeout", message=f"{progress.text} took over {progress.limit:g} s, and was stopped."
        )
    message = f"{who} was still running at the time limit of {time_limit:g} s, and was stopped."
    return replace(failure, kind="timeout", message=f"{message} It hangs, or the case needs a longer limit.")


def expect(answer: type[T], reply: Result | ErrorInfo) -> T:
    if isinstance(reply, ErrorInfo):
        raise RunError(reply)
    if not isinstance(reply, answer):
        raise RunError(ErrorInfo("connection", f"The engine answered with {type(reply).__name__}, out of turn."))
    return reply
