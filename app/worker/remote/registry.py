"""The workers that are remembered, and choosing among them. The format is in docs/remote.md."""

import threading
from collections.abc import Sequence
from pathlib import Path

import msgspec
import platformdirs
from msgspec import Struct
from msgspec.structs import replace

from kernelscope.schema import command_lines
from kernelscope.schema.errors import usage_error
from kernelscope.schema.machine import Device, Machine
from kernelscope.storage.files import write_text

LOCAL, EVERY = "local", "all"
_VERSION = 1
_TRAITS = {"backend": "backend", "arch": "architecture", "device": "name"}


class Worker(Struct, frozen=True):
    name: str
    command: str = ""  # with none, the name is a host for ssh
    machine: Machine | None = None  # as it last reported

    def words(self) -> list[str]:
        if not self.command:
            # It must never ask for a password: there is no terminal to ask on, and we keep no credentials.
            return [
                "ssh",
                "-T",
                "-o",
                "BatchMode=yes",
                "-o",
                "ConnectTimeout=15",
                "--",
                self.name,
                "kernelscope worker",
            ]
        try:
            return command_lines.split(self.command)
        except ValueError as error:
            raise usage_error(f"The launch command of {self.name} cannot be read: {error}.") from None


class _File(Struct):
    version: int
    workers: list[Worker]


class Registry:
    """Read anew each time, since the window and the command line share the file."""

    def __init__(self, path: Path | None = None) -> None:
        self._path = path or platformdirs.user_config_path("kernelscope") / "workers.json"
        self._lock = threading.RLock()

    def all(self) -> dict[str, Worker]:
        try:
            with self._lock:  # Windows cannot open a file while it is being replaced.
                held = msgspec.json.decode(self._path.read_text("utf-8-sig"), type=_File)
        except FileNotFoundError:
            return {}
        except (OSError, ValueError) as error:
            raise usage_error(f"{self._path} cannot be read ({error}). Fix it, or delete it.") from None
        if held.version > _VERSION:
            raise usage_error(f"{self._path} was written by a newer Kernelscope, so it is left alone.")
        return {each.name: each for each in held.workers}

    def named(self, name: str) -> Worker:
        """Returns a worker. An unknown name is a host for ssh or, if it has several words, a launch command."""
        return self.all().get(name) or Worker(name, name if len(name.split()) > 1 else "")

    def put(self, worker: Worker) -> None:
        if not worker.name.strip() or worker.name in (LOCAL, EVERY) or traits(worker.name):
            raise usage_error(f"A worker cannot be named {worker.name!r}.")
        worker.words()
        with self._lock:
            self._write(self.all() | {worker.name: worker})

    def note(self, name: str, machine: Machine) -> None:
        with self._lock:
            if (worker := self.named(name)).machine != machine:
                self.put(replace(worker, machine=machine))

    def remove(self, name: str) -> None:
        with self._lock:
            if name not in (workers := self.all()):
                raise usage_error(f"No worker is named {name!r}. There are: {', '.join(workers) or 'none'}.")
            self._write({key: each for key, each in workers.items() if key != name})

    def matching(self, spec: str) -> Sequence[str]:
        """Returns the names that "all" or traits such as "arch=sm_90" stand for. Anything else is a name itself."""
        if spec != EVERY and not traits(spec):
            return [spec]
        workers = self.all().values()
        found = [each.name for each in workers if spec == EVERY or (each.machine and fitting(each.machine, spec))]
        if not found:
            raise usage_error(f"No remembered worker fits {spec!r}. `kernelscope workers` lists them.")
        return found

    def _write(self, workers: dict[str, Worker]) -> None:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise usage_error(f"{self._path} cannot be written: {error.strerror}.") from None
        write_text(self._path, msgspec.json.format(msgspec.json.encode(_File(_VERSION, [*workers.values()]))).decode())


def traits(spec: str) -> dict[str, str]:
    pairs = [part.strip().partition("=") for part in spec.split(",")]
    return {key: value for key, _, value in pairs} if all(key in _TRAITS and sign for key, sign, _ in pairs) else {}


def fitting(machine: Machine, spec: str) -> list[Device]:
    """Returns the worker's GPUs that have the traits, or else its CPU. A device's name need only hold the word."""

    def fits(device: Device, key: str, wanted: str) -> bool:
        own = str(getattr(device, _TRAITS[key])).lower()
        return wanted.lower() in own if key == "device" else wanted.lower() == own

    found = [each for each in machine.devices if all(fits(each, *trait) for trait in traits(spec).items())]
    return [each for each in found if each.backend != "cpu"] or found
