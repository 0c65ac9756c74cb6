"""A worker's copy of the user's files, and the translation of their paths in both directions."""

import posixpath
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath

from kernelscope.schema.paths import is_of_windows
from kernelscope.worker.protocol import FilePart


class Mirror:
    r"""Keeps the client's /k/f.py as FOLDER/k/f.py, and its C:\k\f.py as FOLDER/C/k/f.py."""

    def __init__(self, folder: Path) -> None:
        self.folder = str(folder.resolve())
        self._named: set[str] = set()
        self._windows_paths: dict[str, str] = {}  # of files and of their folders, by their paths here

    def write(self, part: FilePart) -> None:
        self._remember(part.path)
        path = Path(self._here(part.path))
        if part.data is None:
            path.unlink(missing_ok=True)
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab" if part.offset else "wb") as file:
            file.write(part.data)

    def expect(self, files: Iterable[str]) -> None:
        """Notes the files that a case names. One that the client lacks was never written, and errors name it too."""
        for file in files:
            self._named.add(file)
            self._remember(file)

    def for_engine(self, text: str) -> str:
        """Translates a text that starts with a case's file, as FILE:NAME does."""
        file = max(filter(text.startswith, self._named), key=len, default=None)
        return self._here(file) + text.removeprefix(file) if file else text

    def for_client(self, text: str) -> str:
        """Translates every path in a text. A path may hold spaces, so only the known ones show where it ends."""
        if self.folder not in text:
            return text
        for here in sorted(self._windows_paths.copy(), key=len, reverse=True):  # Another thread may be adding to it.
            text = text.replace(here, self._windows_paths[here])
        return text.replace(self.folder, "")

    def _here(self, path: str) -> str:
        if is_of_windows(path):
            path = PureWindowsPath(path).as_posix().replace(":", "")  # Build tools cannot take a colon in a path.
        return self.folder + posixpath.normpath("/" + path.lstrip("/"))

    def _remember(self, path: str) -> None:
        if is_of_windows(path):
            folders = (str(each).rstrip("\\") for each in PureWindowsPath(path).parents)
            self._windows_paths |= {self._here(each + "\\"): each for each in folders} | {self._here(path): path}
