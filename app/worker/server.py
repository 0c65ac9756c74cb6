"""The engine's end of the pipe."""

import queue
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import IO

from kernelscope.engine import loading, machine, memory, packing, progress, studies
from kernelscope.engine.explain import explain
from kernelscope.engine.judging import judge
from kernelscope.engine.looks import curves, elements, tiles
from kernelscope.engine.progress import Monitor, Stopped
from kernelscope.engine.run import Run
from kernelscope.engine.runner import Runner, prepare_case, run_case
from kernelscope.engine.sources import built_in
from kernelscope.engine.store import Store
from kernelscope.engine.stores import origins
from kernelscope.engine.stores.replay import replay
from kernelscope.engine.why.inquiry import investigate
from kernelscope.model.faults import STOPPED, Fault, FaultError, refusal
from kernelscope.model.ops import Catalog
from kernelscope.model.report import Report
from kernelscope.model.rules import Choice
from kernelscope.model.tuning import DamageRequest, StudyRequest
from kernelscope.model.views import DriftRequest, GridRequest, OriginRequest, TileRequest, WorstRequest
from kernelscope.model.wording import excerpt_note
from kernelscope.worker import protocol
from kernelscope.worker.protocol import (
    Describe,
    Diagnose,
    Job,
    Judge,
    Look,
    Measure,
    Open,
    Packed,
    Replay,
    Reply,
    Result,
    Stop,
    Transfer,
)

IDLE_SECONDS = 2.0  # until spare GPU memory is given back; the cases of a suite follow sooner, and reuse it


class Server:
    """Jobs run on the thread that serves, and looks on another, so that a slow kernel does not hold up the heatmap."""

    def __init__(self, requests: IO[bytes], replies: IO[bytes], store_folder: Path | None) -> None:
        self._requests, self._replies = requests, replies
        self._store = Store(store_folder) if store_folder else None
        self._sending = threading.Lock()
        self._jobs: queue.SimpleQueue[tuple[int, Job] | None] = queue.SimpleQueue()
        self._monitors: dict[int, Monitor] = {}
        self._looks, self._transfers = ThreadPoolExecutor(1, "looks"), ThreadPoolExecutor(1, "transfers")
        self._last: tuple[Runner, Run] | None = None  # a failing run, with its inputs, for the experiments that follow

    def serve(self, on_hangup: Callable[[], None] = lambda: None) -> None:
        threading.Thread(target=self._listen, args=[on_hangup], name="requests", daemon=True).start()
        self._send(protocol.HELLO, machine.prepare())
        while queued := self._next_job():
            job_id, job = queued
            self._answer(job_id, partial(self._do_job, job, self._monitors[job_id]))
            del self._monitors[job_id]

    def _next_job(self) -> tuple[int, Job] | None:
        try:
            return self._jobs.get(timeout=IDLE_SECONDS)
        except queue.Empty:
            memory.give_back()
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
                self._jobs.put((message.id, message.body))
            elif isinstance(message.body, Transfer):
                self._transfers.submit(self._answer, message.id, partial(self._transfer, message.id, message.body))
            elif isinstance(message.body, Look):
                self._looks.submit(self._answer, message.id, partial(self._look, message.body))

    def _send(self, message_id: int, body: Reply) -> None:
        with self._sending:
            protocol.send(self._replies, message_id, body)

    def _answer(self, message_id: int, work: Callable[[], Result]) -> None:
        reply: Reply
        try:
            reply = work()
        except Stopped:
            reply = STOPPED
        except FaultError as error:
            reply = error.fault
        except (Exception, SystemExit) as error:
            reply = explain(error)
            if not reply.location and reply.kind == "exception":  # on no line of the user's, so it is a bug of ours
                traceback.print_exception(error)
        self._send(message_id, reply)

    def _do_job(self, job: Job, monitor: Monitor) -> Result:
        # The job may kill this process, and an earlier run that is not on disk would go with it.
        while self._store and not self._store.is_written(timeout=0.05):
            monitor.note("Saving the previous run", timed=False)
        progress.current.set(monitor)
        last, self._last = self._last if isinstance(job, Diagnose) else None, None
        if isinstance(job, Describe):
            monitor.note(f"Loading {job.case.target if job.case else 'the kernels'}")
            return Catalog((loading.load(job.case).info,)) if job.case else built_in.catalog()
        if isinstance(job, Measure):
            run = run_case(job.case, monitor, thorough=False)
            side = run.info.sides[run.info.candidates[0]]
            if side.fault or side.findings:
                raise FaultError(side.fault or Fault("exception", side.findings[0].summary))
            return studies.needs(run, side.name)
        if isinstance(job, Replay):
            return self._keep(replay(job.case, job.configs, monitor), None)
        make_room = self._store.make_room if self._store else lambda _: None
        if isinstance(job, Diagnose):
            if not (last and last[1].info.id == job.run):
                runner = prepare_case(job.case, monitor, make_room, light=True)
                last = runner, runner.run({})
            if fault := last[1].info.sides[job.candidate].fault:
                raise FaultError(fault)
            self._last = last
            last[0].monitor.hand_over(monitor)
            return investigate(*last, job.candidate, job.budget, job.fatal)
        runner = prepare_case(job.case, monitor, make_room, light=job.light)
        run = runner.run(job.known_faults)
        report = judge(run, job.choice) if job.light else self._keep(run, job.choice)
        self._last = (runner, run) if report.unexplained() else None
        return report

    def _keep(self, run: Run, choice: Choice) -> Report:
        report = judge(run, choice)
        if self._store:
            self._store.add(run)
        return report

    def _transfer(self, message_id: int, transfer: Transfer) -> Result:
        if isinstance(transfer, Open):
            saved, run = packing.unpack(transfer.path)
            self._runs().add(run)
            return saved
        for piece in packing.pieces(self._runs().get(transfer.run), transfer.subjects, transfer.most_bytes):
            self._send(message_id, piece)
        return Packed()

    def _look(self, look: Look) -> Result:
        match look:
            case Judge():
                return judge(self._whole(look.run), look.choice)
            case TileRequest():
                return tiles.tile(self._runs().get(look.subject.run), look)
            case WorstRequest():
                return elements.worst(self._runs().get(look.subject.run), look)
            case StudyRequest():
                return studies.study(self._whole(look.run), look)
            case DamageRequest():
                return studies.damages(self._whole(look.run), look)
            case OriginRequest():
                return origins.origin(self._runs().get(look.run), look)
            case GridRequest():
                return origins.grid(self._runs().get(look.run), look)
            case DriftRequest():
                return curves.drift(self._runs().get(look.subjects[0].run), look)

    def _runs(self) -> Store:
        if not self._store:
            raise refusal("This engine keeps no runs.")
        return self._store

    def _whole(self, run_id: str) -> Run:
        if (run := self._runs().get(run_id)).info.kept:
            raise refusal(excerpt_note(run.info))
        return run
