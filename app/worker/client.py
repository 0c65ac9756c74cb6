"""Drives warm engines. Every method blocks, so the window calls them from worker threads."""

import contextlib
import math
import os
import re
import shutil
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from pathlib import Path
from typing import Protocol, TypeVar

from msgspec.structs import replace

from kernelscope.model import saved
from kernelscope.model.blame import locate
from kernelscope.model.case import DEFAULT_TIMEOUT, Case, resolve_device
from kernelscope.model.faults import STOPPED, Fault, FaultError
from kernelscope.model.findings import OUT_OF_TIME, Diagnosis, Experiment
from kernelscope.model.launches import chosen_configs
from kernelscope.model.machine import AUTO, CPU, Machine, Place
from kernelscope.model.ops import Catalog
from kernelscope.model.progress import Progress
from kernelscope.model.report import Report, RunInfo
from kernelscope.model.rules import OWN_TRUTH, REFERENCE, Choice
from kernelscope.model.tuning import Needs, Suggestion, suggest
from kernelscope.worker.connection import Call, Connection, OnProgress
from kernelscope.worker.process import EngineProcess
from kernelscope.worker.protocol import (
    Describe,
    Diagnose,
    Job,
    Look,
    Measure,
    Open,
    Pack,
    Packed,
    Replay,
    Result,
    RunCase,
    Start,
)
from kernelscope.worker.remote import link
from kernelscope.worker.remote.connection import RemoteEngine
from kernelscope.worker.remote.registry import Registry
from kernelscope.worker.scratch import new_store_folder

T = TypeVar("T", bound=Result)
HERE = Place()
Launch = Callable[[bool, Path | None, Callable[[str], None]], Connection]
_POLL = 0.02
_OVERRUN = 10.0  # for an experiment that cannot be interrupted, such as a compilation
_STOP_GRACE = 0.5  # for the engine to stop by itself, and so stay warm


class Looker(Protocol):
    def __call__(self, run: RunInfo, look: Look, answer: type[T]) -> T: ...


class Engines:
    """A pool: one engine for each device of each host. One process cannot both compile and interpret Triton."""

    def __init__(
        self,
        store_folder: Path | None = None,
        on_log: Callable[[str], None] = lambda _: None,
        launch: Launch = EngineProcess,
        workers: Registry | None = None,
    ) -> None:
        self._store_folder, self.log, self._launch = store_folder, on_log, launch
        self.workers = workers or Registry()
        self.silence = link.SILENCE
        self._client = uuid.uuid4().hex
        self._connections: dict[Place, Connection] = {}
        self._has_gpu: dict[str | None, bool] = {}  # by host
        self._lock = threading.Lock()
        self._closed = False

    def connection(self, place: Place = HERE) -> Connection:
        """The engine for a device, started if need be. It may still be importing torch."""
        with self._lock:
            if self._closed:
                raise FaultError(STOPPED)
            first = place.device in ("cuda", "cuda:0") or self._has_gpu.get(place.host) is False
            key = Place(AUTO if first or not re.fullmatch(r"cpu|cuda:\d+", place.device) else place.device, place.host)
            if key not in self._connections or not self._connections[key].alive:
                self._connections[key] = self._start(key)
            return self._connections[key]

    def machine(self, place: Place = HERE, stop: threading.Event | None = None) -> Machine:
        hello = self.connection(place).hello.reply
        while wait([hello], _POLL).not_done:
            if stop and stop.is_set():
                raise FaultError(STOPPED)
        if isinstance(reply := hello.result(), Fault) and reply.kind == "crash":
            reply = replace(reply, message=f"The engine could not start: it {reply.message}")
        machine = _expect(Machine, reply)
        if place.device != CPU and place.host not in self._has_gpu:
            self._has_gpu[place.host] = machine.has_gpu
            if place.host:
                with contextlib.suppress(FaultError):  # it works all the same
                    self.workers.note(place.host, machine)
        return machine

    def disconnect(self, host: str) -> None:
        """Which frees its GPUs. Its runs stay there, for a while."""
        with self._lock:
            connections = [self._connections.pop(key) for key in list(self._connections) if key.host == host]
            self._has_gpu.pop(host, None)
        for connection in connections:
            connection.kill()

    def describe(
        self,
        case: Case | None = None,
        place: Place = HERE,
        timeout: float = DEFAULT_TIMEOUT,
        stop: threading.Event | None = None,
    ) -> Catalog:
        case = case.anywhere() if case and place.host else case
        return _expect(Catalog, self._do(Describe(case), place, timeout, lambda _: None, stop))

    def run(
        self,
        case: Case,
        choice: Choice = None,
        timeout: float = DEFAULT_TIMEOUT,
        on_progress: OnProgress = lambda _: None,
        stop: threading.Event | None = None,
        explain: float = 0.0,
        light: bool = False,
    ) -> Report:
        """`explain` is the time for experiments on each candidate that fails."""
        on_progress(Progress("Starting the engine"))
        case = replace(case, device=resolve_device(case.device, self.machine(case.place, stop)))
        case = case.anywhere() if case.host else case
        known: dict[str, Fault] = {}
        while True:
            reply = self._do(RunCase(case, choice, known, light), case.place, timeout, on_progress, stop)
            if not (isinstance(reply, Fault) and reply.fatal) or reply.side in (None, REFERENCE, OWN_TRUTH, *known):
                report = _expect(Report, reply)
                due = report.unexplained() if explain else ()
                return report.explained({name: self.diagnose(report, name, explain, on_progress, stop) for name in due})
            # A candidate took the engine with it. The others still get their verdicts, from a new one.
            assert reply.side is not None
            known[reply.side] = reply
            on_progress(Progress(f"Restarting the engine after {reply.side}"))

    def run_every_case(
        self,
        case: Case,
        choice: Choice = None,
        timeout: float = DEFAULT_TIMEOUT,
        on_progress: OnProgress = lambda _: None,
        stop: threading.Event | None = None,
        explain: float = 0.0,
    ) -> list[Report | Fault]:
        """A file may list several cases. All run, unless one was chosen; a fault costs one case."""

        def attempt(preset: str | None) -> Report | Fault:
            try:
                return self.run(replace(case, preset=preset), choice, timeout, on_progress, stop, explain)
            except FaultError as error:
                if error.fault == STOPPED or error.fault.kind == "connection":
                    raise
                return error.fault

        first = attempt(case.preset)
        further = first.run.further if isinstance(first, Report) else ()
        if isinstance(first, Fault) and first.side and not case.preset and case.files():  # so the file did load
            (op,) = self.describe(case, case.place, timeout, stop).ops
            further = tuple(op.presets)[1:] if op.every_preset else ()
        results = [first, *map(attempt, further)]
        return [
            replace(each, message=f"In case {number}: {each.message}") if further and isinstance(each, Fault) else each
            for number, each in enumerate(results, 1)
        ]

    def diagnose(
        self, report: Report, candidate: str, budget: float, on_progress: OnProgress, stop: threading.Event | None
    ) -> Diagnosis:
        """Whatever ends the experiments, what they had found is kept."""
        run, deadline = report.run, time.monotonic() + budget
        known, fatal = Diagnosis(run.sides[candidate].causes), list[Experiment]()

        def note(progress: Progress) -> None:
            nonlocal known
            known = progress.diagnosis or known
            on_progress(progress)

        while (left := deadline - time.monotonic()) > 0:
            job = Diagnose(run.id, run.case_of(candidate), candidate, round(left, 1), tuple(fatal))
            reply = self._do(job, run.place, left + _OVERRUN, note, stop)
            if isinstance(reply, Diagnosis):
                return reply
            assert isinstance(reply, Fault)
            if reply.kind == "timeout":
                break
            if reply.kind == "connection" or not (reply.fatal and known.running):
                return replace(known, running=None, unfinished=reply.message)
            fatal.append(Experiment(known.running, f"ended the engine ({reply.kind})"))
            known = replace(known, running=None, experiments=(*known.experiments, fatal[-1]))
        return replace(known, running=None, unfinished=OUT_OF_TIME)

    def replay(self, run: RunInfo, candidate: str, timeout: float, stop: threading.Event | None = None) -> Report:
        job = Replay(run.case_of(candidate).changed(device=CPU), chosen_configs(run.sides[candidate].launches))
        return _expect(Report, self._do(job, job.case.place, timeout, lambda _: None, stop))

    def calibrate(
        self, case: Case, seeds: int, timeout: float, on_progress: OnProgress, stop: threading.Event | None = None
    ) -> Suggestion | None:
        """A tolerance from this many seeds, beginning with the case's own, and tested on as many more."""
        needs = []
        for number in range(2 * seeds):
            on_progress(Progress(f"Running seed {number + 1} of {2 * seeds}", number / (2 * seeds)))
            job = Measure(replace(case, seed=((case.seed or 0) + number) % 2**63))
            needs.append(_expect(Needs, self._do(job, case.place, timeout, lambda _: None, stop)))
        return suggest(needs[:seeds], needs[seeds:])

    def look(self, place: Place, look: Look | Open, answer: type[T]) -> T:
        reply = self._look_once(place, look)
        if isinstance(reply, Fault) and reply.fatal:  # a job ended the engine meanwhile; the run is on disk
            reply = self._look_once(place, look)
        if isinstance(reply, Fault) and reply.kind == "crash":
            reply = replace(reply, message=f"The engine {reply.message}")
        return _expect(answer, reply)

    def look_at(self, run: RunInfo, look: Look, answer: type[T]) -> T:
        return self.look(run.place, look, answer)

    def save(
        self, report: Report, path: str | os.PathLike[str], notes: str = "", most_bytes: int = saved.WHOLE_UP_TO
    ) -> None:
        """The file is written here, wherever the tensors are."""
        errors: list[OSError] = []

        def add(piece: saved.Piece) -> None:
            try:
                if not errors:
                    writer.add(piece)
            except OSError as error:  # on the connection's thread, which must go on listening
                errors.append(error)

        with saved.writing(path, report, notes) as writer:
            pack = Pack(report.run.id, report.subjects(), most_bytes)
            _expect(Packed, self.connection(report.run.place).ask(pack, on_piece=add).reply.result())
            if errors:
                raise errors[0]

    def open(self, path: str) -> saved.Saved:
        with saved.reading(path):  # most refusals need not wait for an engine
            pass
        return self.look(HERE, Open(os.path.abspath(path)), saved.Saved)

    def close(self) -> None:
        with self._lock:
            self._closed = True
        ending = [threading.Thread(target=each.kill, kwargs={"for_good": True}) for each in self._connections.values()]
        for step in (threading.Thread.start, threading.Thread.join):
            for thread in ending:
                step(thread)

    def _start(self, key: Place) -> Connection:
        if key.host is None:
            return self._launch(key.device == CPU, self._store_folder, self.log)
        start = Start(self._client, key.device == CPU, self._store_folder is not None, self.silence)
        return RemoteEngine(self.workers.named(key.host), start, self.log)

    def _look_once(self, place: Place, look: Look | Open) -> Result | Fault:
        connection = self.connection(place)
        reply = connection.ask(look).reply.result()
        if isinstance(reply, Fault) and reply.fatal:
            connection.kill()
        return reply

    def _do(
        self, job: Job, place: Place, timeout: float, on_progress: OnProgress, stop: threading.Event | None
    ) -> Result | Fault:
        for _ in range(2):  # an engine that had died while idle says nothing at all, and the job is not to blame
            self.machine(place, stop)
            connection = self.connection(place)
            call = connection.ask(job, on_progress)
            timed_out = _supervise(connection, call, timeout, stop or threading.Event())
            if call.progress or connection.alive:
                break
        reply = call.reply.result()
        if not (isinstance(reply, Fault) and reply.fatal):
            return reply
        connection.kill()
        if stop and stop.is_set():
            return STOPPED
        if reply.kind != "crash":
            return reply
        return _blame(reply, call.progress, timeout if timed_out else None)


@contextlib.contextmanager
def started(
    keeps_runs: bool = False, on_log: Callable[[str], None] = lambda _: None, launch: Launch = EngineProcess
) -> Iterator[Engines]:
    """For one command."""
    folder = new_store_folder() if keeps_runs else None
    try:
        with contextlib.closing(Engines(folder, on_log, launch)) as engines:
            yield engines
    finally:
        if folder:
            shutil.rmtree(folder, ignore_errors=True)


def _supervise(connection: Connection, call: Call, timeout: float, stop: threading.Event) -> bool:
    """Waits for the reply, killing the engine if it overruns or ignores a stop. Returns whether it overran."""
    deadline, stop_deadline = time.monotonic() + timeout, math.inf
    while wait([call.reply], _POLL).not_done:
        now = time.monotonic()
        if stop.is_set() and stop_deadline == math.inf:
            connection.stop(call)
            stop_deadline = now + _STOP_GRACE
        if call.progress is None or not call.progress.timed:
            deadline = now + timeout
        elif now > min(deadline, stop_deadline):
            connection.kill(dump_stack=not stop.is_set())
            return not stop.is_set()
    return False


def _blame(death: Fault, progress: Progress | None, time_limit: float | None) -> Fault:
    side, launch = (progress.side, progress.launch) if progress else (None, None)
    who = side or f"The engine ({progress.text.lower() if progress else 'idle'})"
    fault = replace(death, side=side, location=death.location or (launch and locate(launch.file, launch.line)))
    if time_limit is None:
        return replace(fault, message=f"{who} {death.message}")
    message = f"{who} was still running at the time limit of {time_limit:g} s, and was stopped."
    return replace(fault, kind="timeout", message=f"{message} It hangs, or the case needs a longer limit.")


def _expect(answer: type[T], reply: Result | Fault) -> T:
    if isinstance(reply, Fault):
        raise FaultError(reply)
    if not isinstance(reply, answer):
        raise FaultError(Fault("connection", f"The engine answered with {type(reply).__name__}, out of turn."))
    return reply
