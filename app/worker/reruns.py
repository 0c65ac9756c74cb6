"""Runs one test or script of a folder of assertions again, in a process of its own."""

import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable

from kernelscope.schema.errors import STOPPED, RunError, usage_error
from kernelscope.schema.records import AssertionRecord
from kernelscope.storage.assertion_folder import LIST, AssertionFolder
from kernelscope.worker import process_groups

_POLL = 0.05
_LAST_LINES = 200  # of its output, that go to the log


def run_again(
    folder: AssertionFolder, record: AssertionRecord, budget: float, stop: threading.Event, log: Callable[[str], None]
) -> None:
    """Puts the new results in the place of the test's earlier ones. If it fails in another way, those stay."""
    if not (origin := record.origin) or not os.path.isfile(
        source := os.path.join(origin.folder, record.test.partition("::")[0])
    ):
        raise usage_error(f"{record.test} is not on this machine, so it cannot be run again here.")
    try:
        scratch = tempfile.TemporaryDirectory(prefix=".again-", dir=folder.path, ignore_cleanup_errors=True)
    except OSError as error:
        raise usage_error(f"{folder.path} cannot be written: {error.strerror}.") from None
    with scratch as path, tempfile.TemporaryFile("w+", errors="replace") as output:
        # The path is absolute, so that no name in the list can pass for an option.
        target = os.path.abspath(source) + "".join(record.test.partition("::")[1:])
        if origin.arguments is None:
            options = [
                f"--kernelscope={path}",
                f"--kernelscope-explain={budget}",
                *(["--kernelscope-audit"] if record.passed else []),
            ]
            command = ["-m", "pytest", "-q", f"--rootdir={origin.folder}", *options, target]
        else:
            options = ["--folder", path, "--explain", str(budget), *(["--audit"] if record.passed else [])]
            command = ["-P", "-m", "kernelscope", "run", *options, target, *origin.arguments]
        environment = os.environ | ({"TRITON_INTERPRET": "1"} if origin.interpreted else {})
        with process_groups.start(
            [sys.executable, *command],
            cwd=origin.folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
        ) as process:
            while process.poll() is None:
                if stop.wait(_POLL):
                    process_groups.end(process)
                    raise RunError(STOPPED)
        output.seek(0)
        for line in output.read().splitlines()[-_LAST_LINES:]:
            log(line)
        newer = AssertionFolder(path)
        if not (newer.path / LIST).exists() or (process.returncode and not newer.read()):
            raise usage_error(f"{record.test} has failed for another reason. The log has its output.")
        folder.update(record.test, newer)
