"""What can be asked of engines. Every method blocks, so the window calls them from worker threads."""

import contextlib
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from typing import Protocol

from msgspec.structs import replace

from kernelscope.model import saved
from kernelscope.model.case import DEFAULT_TIMEOUT, Case, resolve_device
from kernelscope.model.faults import STOPPED, Fault, FaultError
from kernelscope.model.findings import OUT_OF_TIME, Diagnosis, Experiment
from kernelscope.model.launches import chosen_configs
from kernelscope.model.machine import CPU, Place
from kernelscope.model.ops import Catalog
from kernelscope.model.progress import Progress
from kernelscope.model.report import Report, RunInfo
from kernelscope.model.rules import OWN_TRUTH, REFERENCE, Choice
from kernelscope.model.tuning import Needs, Suggestion, suggest
from kernelscope.worker.connection import OnProgress
from kernelscope.worker.pool import HERE, Launch, Pool, T, expect
from kernelscope.worker.process import EngineProcess
from kernelscope.worker.protocol import (
    Describe,
    Diagnose,
    Look,
    Measure,
    Open,
    Pack,
    Packed,
    Replay,
    RunCase,
)
from kernelscope.worker.scratch import new_store_folder

_OVERRUN = 10.0  # for an experiment that cannot be interrupted, such as a compilation


class Looker(Protocol):
    def __call__(self, run: RunInfo, look: Look, answer: type[T]) -> T: ...


class Engines(Pool):
    def describe(
        self,
        case: Case | None = None,
        place: Place = HERE,
        timeout: float = DEFAULT_TIMEOUT,
        stop: threading.Event | None = None,
    ) -> Catalog:
        case = case.anywhere() if case and place.host else case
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
        """`explain` is the time for experiments on each candidate that fails."""
        on_progress(Progress("Starting the engine"))
        case = replace(case, device=resolve_device(case.device, self.machine(case.place, stop)))
        case = case.anywhere() if case.host else case
        known: dict[str, Fault] = {}
        while True:
            reply = self._do(RunCase(case, choice, known, light), case.place, timeout, on_progress, stop)
            if not (isinstance(reply, Fault) and reply.fatal) or reply.side in (None, REFERENCE, OWN_TRUTH, *known):
                report = expect(Report, reply)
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
        return expect(Report, self._do(job, job.case.place, timeout, lambda _: None, stop))

    def calibrate(
        self, case: Case, seeds: int, timeout: float, on_progress: OnProgress, stop: threading.Event | None = None
    ) -> Suggestion | None:
        """A tolerance from this many seeds, beginning with the case's own, and tested on as many more."""
        needs = []
        for number in range(2 * seeds):
            on_progress(Progress(f"Running seed {number + 1} of {2 * seeds}", number / (2 * seeds)))
            job = Measure(replace(case, seed=((case.seed or 0) + number) % 2**63))
            needs.append(expect(Needs, self._do(job, case.place, timeout, lambda _: None, stop)))
        return suggest(needs[:seeds], needs[seeds:])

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
            expect(Packed, self.connection(report.run.place).ask(pack, on_piece=add).reply.result())
            if errors:
                raise errors[0]

    def open(self, path: str) -> saved.Saved:
        with saved.reading(path):  # most refusals need not wait for an engine
            pass
        return self.look(HERE, Open(os.path.abspath(path)), saved.Saved)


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
