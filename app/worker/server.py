"""The engine's end of the pipe."""

import queue
import threading
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

from kernelscope.engine import checking, exceptions
from kernelscope.engine.backends import machine
from kernelscope.engine.common.progress import Monitor, Stopped, reporting_to
from kernelscope.engine.diagnosis.scheduler import run_experiments
from kernelscope.engine.isolation import leftovers
from kernelscope.engine.loading import built_in, memory_budget, user_files
from kernelscope.engine.loading.targets import load
from kernelscope.engine.localisation.inspection import program_values
from kernelscope.engine.pipeline import Execution, execute
from kernelscope.engine.queries import curves, elements, provenance, tiles, tolerances
from kernelscope.engine.replay import replay
from kernelscope.engine.run import Run
from kernelscope.engine.saving import packing
from kernelscope.engine.saving.run_cache import RunCache
from kernelscope.engine.verdict.judge import judge
from kernelscope.schema.case import Case
from kernelscope.schema.errors import STOPPED, ErrorInfo, RunError, usage_error
from kernelscope.schema.findings import Diagnosis
from kernelscope.schema.formatting import excerpt_note
from kernelscope.schema.ops import Catalog
from kernelscope.schema.program_values import ProgramValues
from kernelscope.schema.queries import DriftRequest, GridRequest, OriginRequest, TileRequest, WorstRequest
from kernelscope.schema.report import Report
from kernelscope.schema.tuning import InjectionRequest, RequiredTolerance, StudyRequest
from kernelscope.worker import protocol
from kernelscope.worker.protocol import (
    Describe,
    Diagnose,
    Inspect,
    Job,
    Judge,
    Measure,
    Open,
    Packed,
    Query,
    Replay,
    Reply,
    Result,
    Retired,
    RunCase,
    Stop,
    Transfer,
)

IDLE_SECONDS = 2.0  # until spare GPU memory is given back; the cases of a suite follow sooner, and reuse it


class Server:
    """Jobs run on the thread that serves, and queries on another, so that no kernel holds up the heatmap."""

    def __init__(self, requests: IO[bytes], replies: IO[bytes], run_folder: Path | None, replaceable: bool) -> None:
        self._replaceable = replaceable  # The client can start another engine in its place.
        self._requests, self._replies = requests, replies
        self._cache = RunCache(run_folder) if run_folder else None
        self._sending = threading.Lock()
        self._jobs: queue.SimpleQueue[tuple[int, Job] | None] = queue.SimpleQueue()
        self._monitors: dict[int, Monitor] = {}
        self._inspections: dict[int, Inspect] = {}  # those among the jobs that wait
        self._queries, self._transfers = ThreadPoolExecutor(1, "queries"), ThreadPoolExecutor(1, "transfers")
        # A failing run is kept, with its inputs, for the experiments that follow.
        self._last: tuple[Report, Execution] | None = None

    def serve(self, on_hangup: Callable[[], None] = lambda: None) -> None:
        threading.Thread(target=self._listen, args=[on_hangup], name="requests", daemon=True).start()
        self._send(protocol.HELLO, machine.describe())
        while queued := self._next_job():
            job_id, job = queued
            self._inspections.pop(job_id, None)
            if monitor := self._monitors.get(job_id):  # Otherwise it was answered during a diagnosis.
                self._answer(job_id, partial(self._do_job, job, monitor), monitor)
                del self._monitors[job_id]

    def _next_job(self) -> tuple[int, Job] | None:
        try:
            return self._jobs.get(timeout=IDLE_SECONDS)
        except queue.Empty:
            memory_budget.give_back()
            return self._jobs.get()

    def _listen(self, on_hangup: Callable[[], None]) -> None:
        try:
            self._dispatch()
        finally:
            on_hangup()
            self._jobs.put(None)

    def _dispatch(self) -> None:
        while message := protocol.receive(self._requests, protocol.REQUESTS):
            if isinstance(message.body, Stop):
                if monitor := self._monitors.get(message.id):
                    monitor.stop.set()
            elif isinstance(message.body, Job):
                self._monitors[message.id] = Monitor(partial(self._send, message.id))
                if isinstance(message.body, Inspect):
                    self._inspections[message.id] = message.body
                self._jobs.put((message.id, message.body))
            elif isinstance(message.body, Transfer):
                self._transfers.submit(self._answer, message.id, partial(self._transfer, message.id, message.body))
            elif isinstance(message.body, Query):
                self._queries.submit(self._answer, message.id, partial(self._query, message.body))

    def _send(self, message_id: int, body: Reply) -> None:
        with self._sending:
            protocol.send(self._replies, message_id, body)

    def _answer(self, message_id: int, work: Callable[[], Result], monitor: Monitor | None = None) -> None:
        reply: Reply
        try:
            reply = work()
        except Stopped:
            reply = STOPPED
        except RunError as error:
            reply = error.info
        except BaseException as error:  # The user's code may raise anything, and the client still needs an answer.
            reply = exceptions.describe(error, *((monitor.implementation, monitor.last_launch) if monitor else ()))
            if not reply.location and reply.kind == "exception":  # It is on no line of the user's, so it is our bug.
                traceback.print_exception(error)
        self._send(message_id, reply)

    def _do_job(self, job: Job, monitor: Monitor) -> Result:
        # The job may kill this process, and an earlier run that is not on disk would go with it.
        while self._cache and not self._cache.is_written(timeout=0.05):
            monitor.note("Saving the previous run", timed=False)
        last, self._last = self._last, None
        if not (isinstance(job, Diagnose) and last and last[0].run.id == job.run):
            last = None
            user_files.forget()
            if self._replaceable and leftovers.exist():
                return Retired()
        with checking.engine_scope(job.case), reporting_to(monitor):
            match job:
                case Describe():
                    monitor.note(f"Loading {job.case.target if job.case else 'the kernels'}")
                    return Catalog((load(job.case).info,)) if job.case else built_in.catalog()
                case Measure():
                    return self._measure(job, monitor)
                case Replay():
                    run = replay(checking.plan_of_call(job.case, monitor, "once"), job.configs, monitor)
                    return self._keep(judge(run), run)
                case Inspect():
                    return _inspect(job, monitor)
                case Diagnose():
                    return self._diagnose(job, monitor, last)
                case RunCase():
                    return self._run_case(job, monitor)

    def _run_case(self, job: RunCase, monitor: Monitor) -> Report:
        monitor.time_limit = job.time_limit
        plan = checking.prepare(job.case, monitor, "verdict" if job.light else "full", self._make_room)
        plan = checking.refuse_if_too_slow(plan, monitor, job.known_errors)
        report, execution = checking.check(plan, monitor, job.choice, job.known_errors)
        self._last = (report, execution) if report.awaiting_experiments() else None
        return report if job.light else self._keep(report, execution.run)

    def _measure(self, job: Measure, monitor: Monitor) -> RequiredTolerance:
        make = checking.plan_of_call if job.case.is_of_model else checking.prepare
        run = execute(make(job.case, monitor, "once"), monitor).run
        candidate = run.info.implementations[run.info.candidates[0]]
        if candidate.error or candidate.violations:
            raise RunError(candidate.error or ErrorInfo("exception", candidate.violations[0].summary))
        return tolerances.required_tolerance(run, candidate.name, job.output)

    def _diagnose(self, job: Diagnose, monitor: Monitor, last: tuple[Report, Execution] | None) -> Diagnosis:
        report, execution = last or checking.check(
            checking.prepare(job.case, monitor, "verdict", self._make_room), monitor
        )
        if error := report.run.implementations[job.candidate].error:
            raise RunError(error)
        self._last = last
        monitor.pause = partial(self._inspect_meanwhile, job.case)
        execution.harness.monitor.hand_over(monitor)
        known = report.diagnoses.get(job.candidate, Diagnosis(()))
        return run_experiments(execution, job.candidate, known, job.budget, job.fatal)

    def _inspect_meanwhile(self, case: Case) -> None:
        """Answers what the Source tab asks of the case in hand, which would otherwise wait for the whole search."""
        for job_id, job in list(self._inspections.items()):
            if job.case == case:
                del self._inspections[job_id]
                self._answer(job_id, partial(_inspect, job, self._monitors[job_id]), self._monitors[job_id])
                del self._monitors[job_id]

    def _make_room(self, needs: Mapping[str, int]) -> None:
        if self._cache:
            self._cache.make_room(needs)

    def _keep(self, report: Report, run: Run) -> Report:
        if self._cache:
            self._cache.add(report, run)
        return report

    def _transfer(self, message_id: int, transfer: Transfer) -> Result:
        if isinstance(transfer, Open):
            saved, run = packing.unpack(transfer.path)
            self._runs().add(saved.report, run)
            return saved
        for piece in packing.pieces(self._runs().get(transfer.run), transfer.error_maps, transfer.most_bytes):
            self._send(message_id, piece)
        return Packed()

    def _query(self, query: Query) -> Result:
        match query:
            case Judge():
                return judge(self._whole(query.run), query.choice)
            case TileRequest():
                return tiles.tile(self._runs().get(query.error_map.run), query)
            case WorstRequest():
                return elements.worst(self._runs().get(query.error_map.run), query)
            case StudyRequest():
                return tolerances.study(self._whole(query.run), query)
            case InjectionRequest():
                return tolerances.injections(self._whole(query.run), query)
            case OriginRequest():
                return provenance.origin(self._runs().get(query.run), query)
            case GridRequest():
                return provenance.grid(self._runs().get(query.run), query)
            case DriftRequest():
                return curves.drift(self._runs().get(query.error_maps[0].run), query)

    def _runs(self) -> RunCache:
        if not self._cache:
            raise usage_error("This engine keeps no runs.")
        return self._cache

    def _whole(self, run_id: str) -> Run:
        if (run := self._runs().get(run_id)).info.kept:
            raise usage_error(excerpt_note(run.info))
        return run


def _inspect(job: Inspect, monitor: Monitor) -> ProgramValues:
    plan = replace(checking.plan_of_call(job.case, monitor, "verdict"), configs=job.configs or job.case.config)
    return program_values(plan, monitor, job.output, job.shape, job.index, job.launch)
