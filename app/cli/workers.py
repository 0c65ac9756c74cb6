"""`kernelscope workers`."""

from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

from kernelscope.cli.checking import STATUS
from kernelscope.cli.output import echo, out, print_json, print_usage_error
from kernelscope.reporting import wording
from kernelscope.schema.errors import RunError, usage_error
from kernelscope.schema.machine import Place
from kernelscope.schema.records import WorkerRecord
from kernelscope.worker.client import Engines, started
from kernelscope.worker.remote.registry import Worker


def manage(add: str | None, command: str | None, remove: str | None, test: bool, as_json: bool) -> int:
    with started(on_log=echo) as engines:
        registry = engines.workers
        try:
            if command and not add:
                raise usage_error("--command goes with --add NAME.")
            if remove:
                registry.remove(remove)
            if add:
                registry.put(replace(registry.all().get(add, Worker(add)), command=command or "", machine=None))
            asked = [name for name in registry.all() if test or name == add]
            with ThreadPoolExecutor(max(1, len(asked))) as threads:
                errors = dict(zip(asked, threads.map(lambda name: _why_not(engines, name), asked), strict=True))
            workers = registry.all()
        except RunError as refused:
            print_usage_error(str(refused), as_json)
            return STATUS["error"]
    for name, worker in workers.items():
        devices, error = worker.machine.devices if worker.machine else (), errors.get(name)
        if as_json:
            versions = worker.machine.versions if worker.machine else {}
            print_json(WorkerRecord(name, worker.words(), devices, versions, error))
        else:
            lines = [f"{name}: {worker.command}" if worker.command else name, *map(wording.device_line, devices)]
            out.print("\n  ".join(filter(None, [*lines, error])), soft_wrap=True)
    if not (workers or as_json):
        out.print("No worker is remembered. Add one with --add HOST, or use --on HOST once.")
    return STATUS["error"] if any(errors.values()) else 0


def _why_not(engines: Engines, name: str) -> str | None:
    try:
        engines.machine(Place(host=name))
    except RunError as error:
        return str(error)
    return None
