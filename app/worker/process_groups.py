"""Starts a program apart from our terminal, and ends it with all that it has started."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

import psutil

from kernelscope.schema import command_lines


def start(words: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
    """Ctrl+C does not reach the program, and it cannot ask on the terminal. The options are those of `Popen`."""
    if sys.platform == "win32":
        # Windows looks only for an .exe, and programs such as `code` and `gcloud` are batch files.
        program = shutil.which(f"{words[0]}.exe") or shutil.which(f"{words[0]}.cmd") or words[0]
        flags = subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW
        # Popen would leave an & unquoted, at which a batch file's command ends.
        return subprocess.Popen(command_lines.join([program, *words[1:]]), creationflags=flags, **options)
    return subprocess.Popen(words, start_new_session=True, **options)


def end(process: subprocess.Popen[bytes], gently: bool = False) -> None:
    """Does not wait. Windows has no gentle way, and finds a program's descendants only while it runs."""
    if sys.platform == "win32":
        descendants = []
        with contextlib.suppress(psutil.Error):
            descendants = psutil.Process(process.pid).children(recursive=True)
        for kill in (process.kill, *(each.kill for each in descendants)):
            with contextlib.suppress(psutil.Error, OSError):
                kill()
    else:
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGTERM if gently else signal.SIGKILL)
