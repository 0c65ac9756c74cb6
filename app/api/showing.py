"""show: hands a report's run to a window in another process."""

import subprocess
import sys

from msgspec.structs import replace

from kernelscope.api.report import Report
from kernelscope.cli.display import why_no_display, why_qt_fails
from kernelscope.engine.run import Run
from kernelscope.engine.store import write_run
from kernelscope.model.faults import Fault
from kernelscope.worker.scratch import new_store_folder


def show(report: Report) -> subprocess.Popen[bytes] | None:
    """Returns at once, with the window's process, which outlives the script. Where none can open, prints the report."""
    run, result = report._run, report._result
    reason = "nothing ran to its end" if run is None else why_no_display() or why_qt_fails()
    if reason or run is None or isinstance(result, Fault):
        print(f"No window can open: {reason}.\n{report}", file=sys.stderr)
        return None
    path = new_store_folder(for_another=True) / f"{run.info.id}.safetensors"
    # Under a target of its own: a function that is named linear is not the built-in op.
    case = run.info.case.changed(target=f"script/{run.info.name}")
    write_run(Run(replace(run.info, case=case), run.tensors), path)
    tuned = ["--atol", repr(result.tolerance.atol), "--rtol", repr(result.tolerance.rtol)] if result.tolerance else []
    tuned += ["--rule", result.choice] if isinstance(result.choice, str) else []
    command = [sys.executable, "-P", "-m", "kernelscope", "window", "--handed", str(path), *tuned]
    # Off the caller's streams and session: a debugger keeps its prompt, and Ctrl+C there does not close the window.
    nowhere = subprocess.DEVNULL
    return subprocess.Popen(command, stdin=nowhere, stdout=nowhere, stderr=nowhere, start_new_session=True)
