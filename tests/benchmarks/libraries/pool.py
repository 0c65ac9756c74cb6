"""Long-lived worker processes. One that crashes or hangs costs its job, and is replaced."""

import heapq
import itertools
import multiprocessing
import sys
import time
from contextlib import suppress
from multiprocessing.connection import wait

from worker import serve

_POLL_SECONDS = 0.2


class _Process:
    def __init__(self, kind, settings):
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(kind, settings, theirs), daemon=True)
        self.process.start()
        theirs.close()
        self.kind, self.is_ready, self.job, self.since = kind, False, None, 0.0


class Pool:
    def __init__(self, counts, settings, deadline):
        self._settings, self._deadline = settings, deadline
        self._processes = [_Process(kind, settings) for kind, count in counts.items() for _ in range(count)]
        self._waiting, self._order = {kind: [] for kind in counts}, itertools.count()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for each in self._processes:
            each.process.kill()

    def ops(self):
        """Waits for the first worker, and returns the names of the ops."""
        while self._processes and time.monotonic() < self._deadline:
            for each in self._readable():
                if ops := self._greeting(each):
                    return ops
        sys.exit("No worker started.")

    def submit(self, job, rank):
        """Queues a job. Lower ranks start first."""
        heapq.heappush(self._waiting[job.kind], (rank, next(self._order), job))

    def results(self):
        """Yields each job with its result and its seconds, until all are done or time is up."""
        while time.monotonic() < self._deadline and any(e.job or self._waiting[e.kind] for e in self._processes):
            self._hand_out()
            readable = self._readable()
            for each in list(self._processes):
                seconds = time.monotonic() - each.since
                if each in readable and not each.is_ready:
                    self._greeting(each)
                elif each in readable or (each.job and seconds > self._settings.timeout):
                    job, result = each.job, self._result(each, has_answered=each in readable)
                    if job:
                        yield job, result, seconds

    def _readable(self):
        connections = wait([each.connection for each in self._processes], _POLL_SECONDS)
        return [each for each in self._processes if each.connection in connections]

    def _hand_out(self):
        for each in self._processes:
            if each.is_ready and not each.job and self._waiting[each.kind]:
                each.job, each.since = heapq.heappop(self._waiting[each.kind])[-1], time.monotonic()
                with suppress(OSError):  # A process that has died is noticed when its answer is read.
                    each.connection.send(each.job)

    def _greeting(self, each):
        try:
            ops = each.connection.recv()
        except (EOFError, OSError):
            self._processes.remove(each)  # Another would fail to start for the same reason.
            return None
        each.is_ready = True
        return ops

    def _result(self, each, has_answered):
        result, can_go_on = {"error": f"No result after {self._settings.timeout:g} s."}, False
        if has_answered:
            try:
                result, can_go_on = each.connection.recv()
            except (EOFError, OSError):
                result = {"error": "The worker crashed."}
        each.job = None
        if not can_go_on:
            each.process.kill()
            self._processes[self._processes.index(each)] = _Process(each.kind, self._settings)
        return result
