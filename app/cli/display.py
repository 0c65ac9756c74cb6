"""Whether a window can open here. Qt aborts the whole process when it cannot, so it is tried in another."""

import os
import subprocess
import sys

_TRY_QT = "from PySide6.QtWidgets import QApplication; QApplication([])"


def why_no_display() -> str | None:
    if sys.platform == "linux" and not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"))):
        return "there is no display (neither DISPLAY nor WAYLAND_DISPLAY is set)"
    return None


def why_qt_fails() -> str | None:
    environment = os.environ | ({"QT_QPA_PLATFORM": "offscreen"} if why_no_display() else {})
    tried = subprocess.run([sys.executable, "-P", "-c", _TRY_QT], env=environment, capture_output=True, check=False)
    if tried.returncode == 0:
        return None
    lines = tried.stderr.decode(errors="replace").strip().splitlines() or ["it crashed"]
    return f"Qt cannot start ({lines[-1] if lines[0].startswith('Traceback') else lines[0]})"
