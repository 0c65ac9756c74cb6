"""Whether a window can open here. Qt aborts the whole process when it cannot, so it is tried in another."""

import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress

_TRY_QT = "from PySide6.QtWidgets import QApplication; QApplication([])"


def why_no_display() -> str | None:
    if sys.platform == "linux" and not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"))):
        return "there is no display (neither DISPLAY nor WAYLAND_DISPLAY is set)"
    return None


def why_qt_fails(meanwhile: Callable[[], object] = lambda: None) -> str | None:
    environment = os.environ | ({"QT_QPA_PLATFORM": "offscreen"} if why_no_display() else {})
    command = [sys.executable, "-P", "-c", _TRY_QT]
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as trial:
        with suppress(ImportError):  # The trial run gives the reason.
            meanwhile()
        errors = trial.communicate()[1]
    if trial.returncode == 0:
        return None
    lines = errors.decode(errors="replace").strip().splitlines() or ["it crashed"]
    return f"Qt cannot start ({lines[-1] if lines[0].startswith('Traceback') else lines[0]})"
