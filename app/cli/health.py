"""`kernelscope doctor`."""

from importlib import metadata

from kernelscope.cli.display import why_no_display, why_qt_fails
from kernelscope.cli.output import out, print_json, progress_bar
from kernelscope.reporting.wording import device_line
from kernelscope.schema.errors import RunError
from kernelscope.schema.machine import Machine
from kernelscope.schema.records import DoctorRecord
from kernelscope.worker.client import started

# What follows for the user from each thing that is missing.
_WITHOUT = {
    "engine": "Nothing can run",
    "gpu": "Triton kernels run in its interpreter, at small sizes",
    "triton": "Triton kernels cannot run",
    "nvrtc": "CUDA C++ kernels cannot run",
    "display": "Only the command line works",
    "qt": "Only the command line works",
}


def show(as_json: bool) -> int:
    """Prints what the machine has. The status is 0 if the engine starts, whatever else is missing."""
    missing: dict[str, str | None] = {"display": why_no_display(), "qt": why_qt_fails()}
    try:
        with started() as engines, progress_bar("Starting the engine"):
            machine = engines.machine()
    except RunError as error:
        machine = Machine((), {}, {})
        missing["engine"] = f"{error} {error.info.details}"
    missing |= {str(need): reason for need, reason in machine.missing.items()}
    lacking = {name: reason for name, reason in missing.items() if reason}
    packages = ("kernelscope", "PySide6_Essentials", "pyqtgraph")
    versions = {
        name: each.version for name in packages for each in metadata.distributions(name=name)
    } | machine.versions

    if as_json:
        print_json(DoctorRecord(versions, machine.devices, lacking))
    else:
        lines = ["Versions", *(f"  {name} {version}" for name, version in versions.items()), "Devices"]
        lines += [f"  {device_line(device)}" for device in machine.devices]
        lines += ["Missing" if lacking else "Nothing is missing."]
        lines += [f"  {name}: {reason}. {_WITHOUT[name]}." for name, reason in lacking.items()]
        out.print("\n".join(lines), soft_wrap=True)
    return 2 if "engine" in lacking else 0
