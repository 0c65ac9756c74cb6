"""An engine in a process of its own."""

import collections
import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path

from kernelscope.schema.errors import ErrorInfo
from kernelscope.worker import process_groups
from kernelscope.worker.connection import Connection
from kernelscope.worker.postmortem import explain_death

_LOG_LINES = 400
_LONGEST_LINE = 4096
DUMP_SECONDS = 20  # at most, for an engine on a busy host to write its stacks
_DRAIN_SECONDS = 5  # at most, for its last lines to be read
_MOST_LINES, _LOG_PERIOD = 1000, 10.0  # that are passed on in so many seconds. A flood would hold up the engine


class EngineProcess(Connection):
    def __init__(self, cpu_only: bool, run_folder: Path | None, on_log: Callable[[str], None]) -> None:
        super().__init__()
        self._on_log = on_log
        self._log: collections.deque[str] = collections.deque(maxlen=_LOG_LINES)
        # -P: the current folder must not shadow a module. -u: what is printed shows up at once.
        command = [sys.executable, "-P", "-u", "-m", "kernelscope.worker", *([str(run_folder)] if run_folder else [])]
        environment = (
            os.environ
            | {"PYTHONIOENCODING": "utf-8:backslashreplace"}
            | ({"CUDA_VISIBLE_DEVICES": ""} if cpu_only else {})
        )
        started: Future[subprocess.Popen[bytes]] = Future()
        self._thread = threading.Thread(target=self._live, args=[command, environment, started], daemon=True)
        self._thread.start()
        self._process = started.result()
        assert self._process.stdin
        self._requests = self._process.stdin

    @property
    def pid(self) -> int:
        return self._process.pid

    def kill(self, dump_stack: bool = False, for_good: bool = False) -> None:
        if dump_stack and sys.platform != "win32":
            self._process.send_signal(signal.SIGUSR1)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(DUMP_SECONDS)
        self.kill_now()
        self._thread.join(timeout=10)

    def kill_now(self) -> None:
        """Kills the engine with all that it has started, and does not wait to hear of it."""
        if self._process.returncode is None:
            process_groups.end(self._process)

    def _live(self, command: list[str], environment: dict[str, str], started: Future[subprocess.Popen[bytes]]) -> None:
        # Started from this thread, because Linux kills the engine when the *thread* that started it ends.
        pipe = subprocess.PIPE
        try:
            process = process_groups.start(command, stdin=pipe, stdout=pipe, stderr=pipe, env=environment)
        except OSError as error:
            started.set_exception(error)
            return
        started.set_result(process)
        logger = threading.Thread(target=self._read_log, args=[process], daemon=True)
        logger.start()

        def explain_ending(garbled: str | None) -> ErrorInfo:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(timeout=1)
            process_groups.end(process)  # It may have started a compiler.
            logger.join(timeout=_DRAIN_SECONDS)
            return explain_death(process.wait(), list(self._log))

        assert process.stdout and process.stdin
        with process.stdout:
            self._listen(process.stdout, explain_ending)
        with contextlib.suppress(OSError):
            process.stdin.close()

    def _read_log(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stderr
        count, period_end = 0, 0.0
        with process.stderr as stream:
            while data := stream.readline(_LONGEST_LINE):
                line = data.decode(errors="replace").rstrip()
                self._log.append(line)
                if (now := time.monotonic()) > period_end:
                    count, period_end = 0, now + _LOG_PERIOD
                count += 1
                if count <= _MOST_LINES:
                    self._on_log(line)
                elif count == _MOST_LINES + 1:
                    self._on_log(
                        f"[Over {_MOST_LINES:,} lines in {_LOG_PERIOD:g} s: the rest of that time is left out.]"
                    )
