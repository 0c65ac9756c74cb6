"""The function show, which hands a report's run to a window in another process."""

import subprocess
import sys
import traceback
from pathlib import Path

from msgspec.structs import replace

from kernelscope.api.report import Report
from kernelscope.cli.display import why_no_display, why_qt_fails
from kernelscope.engine.saving import packing
from kernelscope.schema.errors import ErrorInfo
from kernelscope.storage.cache_folders import new_run_folder
from kernelscope.storage.run_file import SUFFIX
from kernelscope.worker import process_groups


def show(report: Report) -> subprocess.Popen[bytes] | None:
    """Returns at once, with the window's process, which outlives the script. Where none can open, prints the report."""
    run, result = report._run, report._result
    reason = "nothing ran to its end" if run is None else why_no_display() or why_qt_fails()
    if reason or run is None or isinstance(result, ErrorInfo):
        print(f"No window can open: {reason}.\n{report}", file=sys.stderr)
        return None
    path = new_run_folder(for_another=True) / f"{run.info.id}{SUFFIX}"
    # It gets a target of its own, since a function that is named linear is not the built-in op.
    caller = traceback.extract_stack(limit=2)[0]
    name = f"{run.info.name} ({Path(caller.filename).name}, line {caller.lineno})"
    info = replace(run.info, name=name, case=run.info.case.changed(target=f"script/{run.info.name}"))
    packing.write(path, replace(result, run=info), run, cached=True)
    command = [sys.executable, "-P", "-m", "kernelscope", "window", "--handed", str(path)]
    # Off the caller's streams and session: a debugger keeps its prompt, and Ctrl+C there does not close the window.
    nowhere = subprocess.DEVNULL
    return process_groups.start(command, stdin=nowhere, stdout=nowhere, stderr=nowhere)
