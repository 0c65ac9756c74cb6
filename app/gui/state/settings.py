"""Stores the window's settings. The format is in docs/window.md, and later versions must still read it."""

from pathlib import Path

import msgspec
import platformdirs
from PySide6.QtCore import QByteArray, QSettings

from kernelscope.schema.case import DEFAULT_BUDGET, DEFAULT_TIMEOUT, Case
from kernelscope.schema.encoding import as_json
from kernelscope.schema.rules import OutputTolerances, Tolerance

VERSION = 1


class Preferences(msgspec.Struct):
    theme: str = "system"
    timeout: float = DEFAULT_TIMEOUT
    case: Case | None = None
    recent: list[Case] = msgspec.field(default_factory=list)
    tolerances: dict[str, Tolerance | OutputTolerances] = msgspec.field(default_factory=dict)  # by tolerance_key
    live: bool = True  # whether saving a file runs the case again
    explain: float = DEFAULT_BUDGET  # seconds of experiments for each failing candidate
    editor: str = ""  # a command, with {file} and {line}
    spread_over: list[str] = msgspec.field(default_factory=list)  # the workers that share suites and sweeps


def tolerance_key(dtype: str | None, target: str) -> str:
    return f"{dtype} {target}"


class Settings:
    def __init__(self, path: Path | None = None) -> None:
        path = path or platformdirs.user_config_path("kernelscope") / "settings.ini"
        self._file = QSettings(str(path), QSettings.Format.IniFormat)
        self._saved: dict[str, object] = {}
        try:
            self.preferences = msgspec.json.decode(str(self._file.value("preferences", "{}")), type=Preferences)
        except msgspec.DecodeError:  # Corrupt settings must not stop the window from opening.
            self.preferences = Preferences()

    def layout(self, part: str) -> QByteArray:
        stored = self._file.value(f"layout/{part}")
        return stored if isinstance(stored, QByteArray) else QByteArray()

    def save(self, **layouts: QByteArray) -> None:
        """Writes the file only if something has changed, since writing blocks the window."""
        values = {"version": VERSION, "preferences": as_json(self.preferences).decode()}
        values |= {f"layout/{part}": state for part, state in layouts.items()}
        if values != self._saved:
            for key, value in values.items():
                self._file.setValue(key, value)
            self._file.sync()
            self._saved = values
