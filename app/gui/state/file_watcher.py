"""Notices that a file was saved, however the editor does it."""

import os
from collections.abc import Iterable

from PySide6.QtCore import QFileSystemWatcher, QObject, QTimer, Signal

_SETTLE_MS = 120  # One save is several events, and the file may be empty or absent between them.
_Stamp = tuple[int, int, int] | None


class FileWatcher(QObject):
    saved = Signal()

    def __init__(self) -> None:
        super().__init__()
        self._files: list[str] = []
        # Files that are no longer watched keep their stamps, so that a save in the meantime counts.
        self._stamps: dict[str, _Stamp] = {}
        self._watcher = QFileSystemWatcher(self)
        self._timer = QTimer(self, singleShot=True, interval=_SETTLE_MS)
        self._timer.timeout.connect(self._check_files)
        self._watcher.fileChanged.connect(lambda: self._timer.start())
        # A running timer is not restarted, or a log being written in the folder would delay the check for ever.
        self._watcher.directoryChanged.connect(lambda: self._timer.isActive() or self._timer.start())

    def watch(self, files: Iterable[str]) -> None:
        self._files = list(dict.fromkeys(files))
        for file in self._files:
            self._stamps.setdefault(file, _stamp(file))
        self._renew_watches()
        self._timer.start()

    def mark_read(self, files: Iterable[str]) -> None:
        self._stamps |= {file: _stamp(file) for file in files}

    def _renew_watches(self) -> None:
        """Watches the files and their folders, since saving by renaming ends the watch on a file."""
        wanted = {path for file in self._files for path in (file, os.path.dirname(file)) if os.path.exists(path)}
        if watched := self._watcher.files() + self._watcher.directories():
            self._watcher.removePaths(watched)
        if wanted:
            self._watcher.addPaths(list(wanted))

    def _check_files(self) -> None:
        self._renew_watches()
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
