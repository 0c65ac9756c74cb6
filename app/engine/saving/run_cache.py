"""Holds finished runs: the latest in memory, and all within a budget on disk, where they outlive the engine."""

import logging
import os
import threading
from collections.abc import Collection, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path

from kernelscope.engine.backends import machine
from kernelscope.engine.loading import memory_budget
from kernelscope.engine.run import Run
from kernelscope.engine.saving import packing
from kernelscope.schema.errors import ErrorInfo, RunError
from kernelscope.schema.formatting import byte_size
from kernelscope.schema.report import Report
from kernelscope.storage.run_file import SUFFIX

DISK_BUDGET = 16 * 2**30
_MEMORY_SHARE, _MOST_HELD = 0.1, 8  # of the device, and in number, for runs other than the latest
_WRITTEN_AT_ONCE = 64 * 2**20  # smaller runs are on disk before their report is sent
_log = logging.getLogger(__name__)


class RunCache:
    def __init__(self, folder: Path, disk_budget: int = DISK_BUDGET) -> None:
        self._folder = folder
        self._disk_budget = disk_budget
        self._held: dict[str, Run] = {}  # least recently used first
        self._lock = threading.Lock()
        self._writer = ThreadPoolExecutor(1, "cache")
        self._writing: list[Future[None]] = []

    def add(self, report: Report, run: Run) -> None:
        with self._lock:
            self._hold(run)
        self._writing = [written := self._writer.submit(self._write, report, run)]
        if run.nbytes <= _WRITTEN_AT_ONCE:
            wait([written])

    def is_written(self, timeout: float) -> bool:
        return not wait(self._writing, timeout).not_done

    def get(self, run_id: str) -> Run:
        with self._lock:
            run = self._held.pop(run_id, None) or self._read(run_id)
            self._hold(run)
            return run

    def make_room(self, needs: Mapping[str, int]) -> None:
        """Lets large runs go, and then others until twice the need is free, since temporaries are not in it."""
        with self._lock:
            self._trim(needs)
            while self._held and any(2 * need > memory_budget.available(device) for device, need in needs.items()):
                del self._held[next(iter(self._held))]

    def _hold(self, run: Run) -> None:
        self._trim([run.info.device])
        self._held[run.info.id] = run

    def _trim(self, devices: Collection[str]) -> None:
        total = min(each.memory for each in machine.describe().devices if each.id in devices)
        while len(self._held) > _MOST_HELD or sum(each.nbytes for each in self._held.values()) > _MEMORY_SHARE * total:
            del self._held[next(iter(self._held))]

    def _path(self, run_id: str) -> Path:
        return self._folder / f"{run_id}{SUFFIX}"

    def _write(self, report: Report, run: Run) -> None:
        if run.nbytes > self._disk_budget:
            _log.warning("This run holds %s, too much to keep on disk.", byte_size(run.nbytes))
            return
        try:
            files = sorted(self._folder.glob(f"*{SUFFIX}"), key=os.path.getmtime)
            excess = run.nbytes + sum(map(os.path.getsize, files)) - self._disk_budget
            while files and excess > 0:
                excess -= os.path.getsize(files[0])
                files.pop(0).unlink()
            packing.write(self._path(run.info.id), report, run, cached=True)
        except (OSError, RunError) as error:
            _log.warning("This run could not be kept on disk: %s", error)

    def _read(self, run_id: str) -> Run:
        if not self._path(run_id).exists():
            budget = byte_size(self._disk_budget)
            message = f"This run's tensors are no longer kept (the latest {budget} are). Run it again to explore it."
            raise RunError(ErrorInfo("lost", message))
        saved, tensors = packing.read(str(self._path(run_id)), cached=True)
        info = saved.report.run
        return Run(info, {key: tensor.to(info.device) for key, tensor in tensors.items()})
