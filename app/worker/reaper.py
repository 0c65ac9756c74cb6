"""Ties an engine's life to its client's, and cleans up after it however it ends. This needs Linux.

A killed process can do nothing more, so a small second one waits for the engine's end. It then kills whatever the
user's code had started, and removes the runs of a client that is gone.
"""

import contextlib
import ctypes
import os
import signal
import sys
import time
import uuid
from pathlib import Path
from typing import NoReturn

assert sys.platform == "linux"

_PR_SET_PDEATHSIG = 1
_MARK = "KERNELSCOPE_ENGINE"  # a variable by which descendants are known, also once they have left the process group
_CLIENT_EXIT_SECONDS = 0.5  # a killed client's threads end one by one, and the first may take the engine along


def start(run_folder: Path | None) -> None:
    """Forks the reaper. It must be called before any thread starts."""
    _signal_at_parents_death(signal.SIGKILL)  # This works even while the engine never releases the GIL.
    client, engine, mark = os.getppid(), os.getpid(), uuid.uuid4().hex
    if os.fork() == 0:
        _reap(client, engine, mark, run_folder)
    os.environ[_MARK] = mark


def _signal_at_parents_death(number: int) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, number)


def _reap(client: int, engine: int, mark: str, run_folder: Path | None) -> NoReturn:
    try:
        os.setsid()  # The client kills the engine's whole group.
        os.closerange(0, 3)  # The client must see the pipes close when the engine ends.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        _signal_at_parents_death(signal.SIGTERM)
        import psutil

        from kernelscope.storage.cache_folders import is_owned_by, remove_if_abandoned

        while os.getppid() == engine:
            signal.sigwait({signal.SIGTERM})
        with contextlib.suppress(OSError):
            os.killpg(engine, signal.SIGKILL)
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if process.environ().get(_MARK) == mark:
                    process.kill()
        if run_folder and is_owned_by(run_folder, client):
            time.sleep(_CLIENT_EXIT_SECONDS)
            remove_if_abandoned(run_folder)
    finally:
        os._exit(0)
