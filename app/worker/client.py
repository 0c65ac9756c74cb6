"""What can be asked of engines. Every method blocks, so the window calls them from worker threads."""

import contextlib
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from typing import Protocol

from msgspec.structs import replace

from kernelscope.schema.case import DEFAULT_TIMEOUT, Case
from kernelscope.schema.errors import STOPPED, ErrorInfo, RunError
from kernelscope.schema.findings import OUT_OF_TIME, Diagnosis, Experiment
from kernelscope.schema.launches import chosen_configs
from kernelscope.schema.machine import CPU, Place
from kernelscope.schema.ops import Catalog
from kernelscope.schema.program_values import ProgramValues
from kernelscope.schema.progress import Progress
from kernelscope.schema.report import Report, RunInfo
from kernelscope.schema.resolution import resolve_device
from kernelscope.schema.rules import OWN_TRUTH, REFERENCE, Choice
from kernelscope.schema.saved import Piece, Saved
from kernelscope.schema.tuning import RequiredTolerance, Suggestion, suggest
from kernelscope.storage import run_file
from kernelscope.storage.cache_folders import new_run_folder
from kernelscope.worker.connection import OnProgress
from kernelscope.worker.pool import HERE, Pool, StartEngine, T, expect
from kernelscope.worker.process import EngineProcess
from kernelscope.worker.protocol import (
    Describe,
    Diagnose,
    Inspect,
    Measure,
    Open,
    Pack,
    Packed,
    Query,
    Replay,
    RunCase,
)

_OVERRUN = 10.0  # for an experiment that cannot be interrupted, such as a compilation


class Querier(Protocol):
    def __call__(self, run: RunInfo, query: Query, answer: type[T]) -> T: ...


class Engines(Pool):
    def describe(
        self,
        case: Case | None = None,
        place: Place = HERE,
        timeout: float = DEFAULT_TIMEOUT,
        stop: threading.Event | None = None,
    ) -> Catalog:
        case = case.with_absolute_paths() if case and place.host else case
        return expect(Catalog, self._do(Describe(case), place, timeout, lambda _: None, stop))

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
        """Runs one case. `explain` is the time for experiments on each candidate that fails."""
        on_progress(Progress("Starting the engine"))
        case = replace(case, device=resolve_device(case.device, self.machine(case.place, stop)))
        case = case.with_absolute_paths() if case.host else case
        known: dict[str, ErrorInfo] = {}
        while True:
            reply = self._do(RunCase(case, choice, known, light, timeout), case.place, timeout, on_progress, stop)
            if not (isinstance(reply, ErrorInfo) and reply.fatal) or reply.implementation in (
                None,
                REFERENCE,
                OWN_TRUTH,
                *known,
            ):
                report = expect(Report, reply)
                due = report.awaiting_experiments() if explain else ()
                return report.with_diagnoses(
                    {name: self.diagnose(report, name, explain, on_progress, stop) for name in due}
                )
            # A candidate took the engine with it. The others still get their verdicts, from a new one.
            assert reply.implementation is not None
            known[reply.implementation] = reply
            on_progress(Progress(f"Restarting the engine after {reply.implementation}"))

    def run_every_case(
        self,
        case: Case,
        choice: Choice = None,
        timeout: float = DEFAULT_TIMEOUT,
        on_progress: OnProgress = lambda _: None,
        stop: threading.Event | None = None,
        explain: float = 0.0,
    ) -> list[Report | ErrorInfo]:
        """Runs every case that a file lists, unless one was chosen. An error costs only its own case."""

        def attempt(preset: str | None) -> Report | ErrorInfo:
            try:
                return self.run(replace(case, preset=preset), choice, timeout, on_progress, stop, explain)
            except RunError as error:
                if error.info == STOPPED or error.info.kind == "connection":
                    raise
                return error.info

        first = attempt(case.preset)
        further = first.run.further if isinstance(first, Report) else ()
        # An error that names an implementation shows that the file did load, so its other cases may still run.
        if isinstance(first, ErrorInfo) and first.implementation and not case.preset and case.files():
            (op,) = self.describe(case, case.place, timeout, stop).ops
            further = tuple(op.presets)[1:] if op.every_preset else ()
        results = [first, *map(attempt, further)]
        return [
            replace(each, message=f"In case {number}: {each.message}")
            if further and isinstance(each, ErrorInfo)
            else each
            for number, each in enumerate(results, 1)
        ]

    def diagnose(
        self, report: Report, candidate: str, budget: float, on_progress: OnProgress, stop: threading.Event | None
    ) -> Diagnosis:
        """Runs the experiments on a candidate. Whatever ends them, what they had found is kept."""
        run, deadline = report.run, time.monotonic() + budget
        known, fatal = replace(report.diagnoses[candidate], preliminary=False), list[Experiment]()

        def note(progress: Progress) -> None:
            nonlocal known
            known = progress.diagnosis or known
            on_progress(progress)

        while (left := deadline - time.monotonic()) > 0:
            job = Diagnose(run.id, run.call_of(candidate), candidate, round(left, 1), tuple(fatal))
            reply = self._do(job, run.place, left + _OVERRUN, note, stop)
            if isinstance(reply, Diagnosis):
                return reply
            assert isinstance(reply, ErrorInfo)
            if reply.kind == "timeout":
                break
            if reply.kind == "connection" or not (reply.fatal and known.running):
                return replace(
                    known,
                    running=None,
                    unfinished=reply.message
                    if reply.kind == "stopped"
                    else f"The experiments ended early: {reply.message}",
                )
            fatal.append(Experiment(known.running, f"ended the engine ({reply.kind})"))
            known = replace(known, running=None, experiments=(*known.experiments, fatal[-1]))
        return replace(known, running=None, unfinished=OUT_OF_TIME)

    def inspect(self, job: Inspect, timeout: float) -> ProgramValues:
        return expect(ProgramValues, self._do(job, job.case.place, timeout, lambda _: None, None))

    def replay(self, run: RunInfo, candidate: str, timeout: float) -> Report:
        job = Replay(
            run.call_of(candidate).changed(device=CPU), chosen_configs(run.implementations[candidate].launches)
        )
        return expect(Report, self._do(job, job.case.place, timeout, lambda _: None, None))

    def calibrate(
        self,
        case: Case,
        output: str,
        seeds: int,
        timeout: float,
        on_progress: OnProgress,
        stop: threading.Event | None = None,
    ) -> Suggestion | None:
        """Suggests an output's tolerance from this many seeds, from the case's own on, and tests it on as many more."""
        needs = []
        for number in range(2 * seeds):
            on_progress(Progress(f"Running seed {number + 1} of {2 * seeds}", number / (2 * seeds)))
            job = Measure(replace(case, seed=((case.seed or 0) + number) % 2**63), output)
            needs.append(expect(RequiredTolerance, self._do(job, case.place, timeout, lambda _: None, stop)))
        return suggest(needs[:seeds], needs[seeds:])

    def query_run(self, run: RunInfo, query: Query, answer: type[T]) -> T:
        return self.query(run.place, query, answer)

    def save(
        self, report: Report, path: str | os.PathLike[str], notes: str = "", most_bytes: int = run_file.WHOLE_UP_TO
    ) -> None:
        """Writes a saved run on this machine, wherever its tensors are."""
        errors: list[OSError] = []

        def add(piece: Piece) -> None:
            try:
                if not errors:
                    writer.add(piece)
            except OSError as error:  # This is the connection's thread, which must go on listening.
                errors.append(error)

        with run_file.writing(path, report, notes) as writer:
            pack = Pack(report.run.id, report.error_maps(), most_bytes)
            expect(Packed, self.connection(report.run.place).ask(pack, on_piece=add).reply.result())
            if errors:
                raise errors[0]

    def open(self, path: str) -> Saved:
        with run_file.reading(path):  # Most refusals need not wait for an engine.
            pass
        return self.query(HERE, Open(os.path.abspath(path)), Saved)


@contextlib.contextmanager
def started(
    keeps_runs: bool = False, on_log: Callable[[str], None] = lambda _: None, launch: StartEngine = EngineProcess
) -> Iterator[Engines]:
    """Yields the engines for one command."""
    folder = new_run_folder() if keeps_runs else None
    try:
        with contextlib.closing(Engines(folder, on_log, launch)) as engines:
            yield engines
    finally:
        if folder:
            shutil.rmtree(folder, ignore_errors=True)
