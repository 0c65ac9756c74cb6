"""Holds finished runs: the latest in memory, and all within a budget on disk, where they outlive the engine."""

import logging
import os
import threading
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path

import msgspec
import psutil
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from kernelscope.engine import memory
from kernelscope.engine.run import Run
from kernelscope.model.faults import Fault, FaultError
from kernelscope.model.machine import CPU
from kernelscope.model.report import RunInfo
from kernelscope.model.wording import byte_size

DISK_BUDGET = 16 * 2**30
_MEMORY_SHARE, _MOST_HELD = 0.1, 8  # of the device, and in number, for runs other than the latest
_WRITTEN_AT_ONCE = 64 * 2**20  # smaller runs are on disk before their report is sent
_log = logging.getLogger(__name__)


def write_run(run: Run, path: Path) -> None:
    partial = path.with_suffix(".partial")
    tensors = {msgspec.json.encode(key).decode(): tensor.cpu() for key, tensor in run.tensors.items()}
    try:
        save_file(tensors, partial, {"run": msgspec.json.encode(run.info).decode()})
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


class Store:
    def __init__(self, folder: Path, disk_budget: int = DISK_BUDGET) -> None:
        self._folder = folder
        self._disk_budget = disk_budget
        self._held: dict[str, Run] = {}  # least recently used first
        self._lock = threading.Lock()
        self._writer = ThreadPoolExecutor(1, "store")
        self._writing: list[Future[None]] = []

    def add(self, run: Run) -> None:
        with self._lock:
            self._hold(run)
        self._writing = [written := self._writer.submit(self._write, run)]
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
        """Twice the need, since a side's own temporaries are not in it."""
        with self._lock:
            while self._held and any(2 * need > memory.available(device) for device, need in needs.items()):
                del self._held[next(iter(self._held))]

    def _hold(self, run: Run) -> None:
        device = run.info.device
        total = psutil.virtual_memory().total if device == CPU else torch.cuda.mem_get_info(device)[1]
        while len(self._held) > _MOST_HELD or sum(each.nbytes for each in self._held.values()) > _MEMORY_SHARE * total:
            del self._held[next(iter(self._held))]
        self._held[run.info.id] = run

    def _path(self, run_id: str) -> Path:
        return self._folder / f"{run_id}.safetensors"

    def _write(self, run: Run) -> None:
        if run.nbytes > self._disk_budget:
            _log.warning("This run holds %s, too much to keep on disk.", byte_size(run.nbytes))
            return
        try:
            files = sorted(self._folder.glob("*.safetensors"), key=os.path.getmtime)
            excess = run.nbytes + sum(map(os.path.getsize, files)) - self._disk_budget
            while files and excess > 0:
                excess -= os.path.getsize(files[0])
                files.pop(0).unlink()
            write_run(run, self._path(run.info.id))
        except (OSError, SafetensorError) as error:
            _log.warning("This run could not be kept on disk: %s", error)

    def _read(self, run_id: str) -> Run:
        if not self._path(run_id).exists():
            budget = byte_size(self._disk_budget)
            message = f"This run's tensors are no longer kept (the latest {budget} are). Run it again to explore it."
            raise FaultError(Fault("lost", message))
        with safe_open(self._path(run_id), "pt") as file:
            info = msgspec.json.decode(file.metadata()["run"], type=RunInfo)
            names = {msgspec.json.decode(name, type=tuple[str, str]): name for name in file.keys()}  # noqa: SIM118
            return Run(info, {key: file.get_tensor(name).to(info.device) for key, name in names.items()})
