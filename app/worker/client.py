"""Drives warm engines. Every method blocks, so the window calls them from worker threads."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import wait
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from kernelscope.model.blame import locate
from kernelscope.model.case import DEFAULT_TIMEOUT, Case, resolve_device
from kernelscope.model.faults import STOPPED, Fault, FaultError
from kernelscope.model.findings import OUT_OF_TIME, Diagnosis, Experiment
from kernelscope.model.launches import chosen_configs
from kernelscope.model.machine import AUTO, CPU, Machine
from kernelscope.model.ops import Catalog
from kernelscope.model.progress import Progress
from kernelscope.model.report import Report, RunInfo
from kernelscope.model.rules import OWN_TRUTH, REFERENCE, Choice
from kernelscope.model.tuning import Needs, Suggestion, suggest
from kernelscope.worker.connection import Call, Connection
from kernelscope.worker.process import EngineProcess
from kernelscope.worker.protocol import Describe, Diagnose, Job, Look, Measure, Replay, Result, RunCase

T = TypeVar("T", bound=Result)
OnProgress = Callable[[Progress], None]
Launch = Callable[[bool, Path | None, Callable[[str], None]], Connection]
_POLL = 0.02
_OVERRUN = 10.0  # for an experiment that cannot be interrupted, such as a compilation
_STOP_GRACE = 0.5  # for the engine to stop by itself, and so stay warm


class Engines:
    """A small pool. One process cannot both compile and interpret Triton, so a GPU machine has a second for its CPU."""

    def __init__(
        self,
        store_folder: Path | None = None,
        on_log: Callable[[str], None] = lambda _: None,
        launch: Launch = EngineProcess,
    ) -> None:
        self._store_folder, self._on_log, self._launch = store_folder, on_log, launch
        self._connections: dict[bool, Connection] = {}  # by whether the GPUs are hidden from it
        self._has_gpu: bool | None = None
        self._lock = threading.Lock()
        self._closed = False

    def connection(self, device: str = AUTO) -> Connection:
        """The engine for a device, started if need be. It may still be importing torch."""
        with self._lock:
            if self._closed:
                raise FaultError(STOPPED)
            cpu_only = device == CPU and self._has_gpu is not False
            if cpu_only not in self._connections or not self._connections[cpu_only].alive:
                self._connections[cpu_only] = self._launch(cpu_only, self._store_folder, self._on_log)
            return self._connections[cpu_only]

    def machine(self, device: str = AUTO, stop: threading.Event | None = None) -> Machine:
        hello = self.connection(device).hello.reply
        while wait([hello], _POLL).not_done:
            if stop and stop.is_set():
                raise FaultError(STOPPED)
        if isinstance(reply := hello.result(), Fault):
            raise FaultError(replace(reply, message=f"The engine could not start: it {reply.message}"))
        assert isinstance(reply, Machine)
        if device != CPU:
            self._has_gpu = reply.has_gpu
        return reply

    def describe(
        self,
        case: Case | None = None,
        device: str = AUTO,
        timeout: float = DEFAULT_TIMEOUT,
        stop: threading.Event | None = None,
    ) -> Catalog:
        return _expect(Catalog, self._do(Describe(case), device, timeout, lambda _: None, stop))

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
        case = replace(case, device=resolve_device(case.device, self.machine(case.device, stop)))
        known: dict[str, Fault] = {}
        while True:
            reply = self._do(RunCase(case, choice, known, light), case.device, timeout, on_progress, stop)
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
                if error.fault == STOPPED:
                    raise
                return error.fault

        first = attempt(case.preset)
        further = first.run.further if isinstance(first, Report) else ()
        if isinstance(first, Fault) and first.side and not case.preset and case.files():  # so the file did load
            (op,) = self.describe(case, case.device, timeout, stop).ops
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
            reply = self._do(job, run.case.device, left + _OVERRUN, note, stop)
            if isinstance(reply, Diagnosis):
                return reply
            assert isinstance(reply, Fault)
            if reply.kind == "timeout":
                break
            if not (reply.fatal and known.running):
                return replace(known, running=None, unfinished=reply.message)
            fatal.append(Experiment(known.running, f"ended the engine ({reply.kind})"))
            known = replace(known, running=None, experiments=(*known.experiments, fatal[-1]))
        return replace(known, running=None, unfinished=OUT_OF_TIME)

    def replay(self, run: RunInfo, candidate: str, timeout: float, stop: threading.Event | None = None) -> Report:
        job = Replay(run.case_of(candidate).changed(device=CPU), chosen_configs(run.sides[candidate].launches))
        return _expect(Report, self._do(job, CPU, timeout, lambda _: None, stop))

    def calibrate(
        self, case: Case, seeds: int, timeout: float, on_progress: OnProgress, stop: threading.Event | None = None
    ) -> Suggestion | None:
        """A tolerance from this many seeds, beginning with the case's own, and tested on as many more."""
        needs = []
        for number in range(2 * seeds):
            on_progress(Progress(f"Running seed {number + 1} of {2 * seeds}", number / (2 * seeds)))
            job = Measure(replace(case, seed=((case.seed or 0) + number) % 2**63))
            needs.append(_expect(Needs, self._do(job, case.device, timeout, lambda _: None, stop)))
        return suggest(needs[:seeds], needs[seeds:])

    def look(self, device: str, look: Look, answer: type[T]) -> T:
        reply = self._look_once(device, look)
        if isinstance(reply, Fault) and reply.fatal:  # a job ended the engine meanwhile; the run is on disk
            reply = self._look_once(device, look)
        if isinstance(reply, Fault) and reply.kind == "crash":
            reply = replace(reply, message=f"The engine {reply.message}")
        return _expect(answer, reply)

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for connection in self._connections.values():
            connection.kill()

    def _look_once(self, device: str, look: Look) -> Result | Fault:
        connection = self.connection(device)
        reply = connection.ask(look).reply.result()
        if isinstance(reply, Fault) and reply.fatal:
            connection.kill()
        return reply

    def _do(
        self, job: Job, device: str, timeout: float, on_progress: OnProgress, stop: threading.Event | None
    ) -> Result | Fault:
        for _ in range(2):  # an engine that had died while idle says nothing at all, and the job is not to blame
            self.machine(device, stop)
            connection = self.connection(device)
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
    assert isinstance(reply, answer)
    return reply
