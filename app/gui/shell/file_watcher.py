"""Notices that a file was saved, however the editor does it."""

import os
from collections.abc import Iterable

from PySide6.QtCore import QFileSystemWatcher, QObject, QTimer, Signal

_SETTLE_MS = 120  # one save is several events, and the file may be empty or absent between them
_Stamp = tuple[int, int, int] | None


class FileWatcher(QObject):
    saved = Signal()

    def __init__(self) -> None:
        super().__init__()
        self._files: list[str] = []
        self._stamps: dict[str, _Stamp] = {}  # kept for files no longer watched, so that a save meanwhile counts
        self._watcher = QFileSystemWatcher(self)
        self._timer = QTimer(self, singleShot=True, interval=_SETTLE_MS)
        self._timer.timeout.connect(self._query)
        self._watcher.fileChanged.connect(lambda: self._timer.start())
        # Not restarted: a log that is being written in the folder would put the look off for ever.
        self._watcher.directoryChanged.connect(lambda: self._timer.isActive() or self._timer.start())

    def watch(self, files: Iterable[str]) -> None:
        self._files = list(dict.fromkeys(files))
        for file in self._files:
            self._stamps.setdefault(file, _stamp(file))
        self._arm()
        self._timer.start()

    def mark_read(self, files: Iterable[str]) -> None:
        self._stamps |= {file: _stamp(file) for file in files}

    def _arm(self) -> None:
        """Saving by renaming ends the watch on a file, so its folder is watched too."""
        wanted = {path for file in self._files for path in (file, os.path.dirname(file)) if os.path.exists(path)}
        if watched := self._watcher.files() + self._watcher.directories():
            self._watcher.removePaths(watched)
        if wanted:
            self._watcher.addPaths(list(wanted))

    def _query(self) -> None:
        self._arm()
        changed = [file for file in self._files if _stamp(file) not in (None, self._stamps[file])]
        if changed:
            self.mark_read(changed)
            self.saved.emit()


def _stamp(file: str) -> _Stamp:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino
