"""Writes a file whole or not at all."""

import os
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from kernelscope.schema.encoding import escaped
from kernelscope.schema.errors import usage_error

_IN_USE_PAUSES = (0.02, 0.05, 0.1, 0.3, 0.5)  # seconds


@contextmanager
def replacing(path: str | os.PathLike[str], durable: bool = True) -> Iterator[IO[bytes]]:
    """Keeps what was there until all of the new is written. A link is followed, and a device is written as it is."""
    target = Path(os.path.realpath(path))
    partial = target.parent / f".{uuid.uuid4().hex}.partial"
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            with open(path, "wb") as file:
                yield file
            return
        try:
            unnamed = _open_unnamed(target.parent)
            with unnamed or partial.open("xb") as file:
                yield file
                file.flush()
                if durable:
                    os.fsync(file.fileno())
                if unnamed:
                    _give_name(unnamed, partial)
            _replace(target, partial)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise usage_error(f"{path} cannot be written: {error.strerror}.") from None


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raises now what writing the file would raise after a long run, and leaves the file as it is."""
    folder = os.path.dirname(os.path.realpath(path))
    is_device = os.path.exists(path) and not os.path.isfile(path)
    if not (is_device or os.path.isdir(folder)):  # Windows's NUL is in no folder.
        raise usage_error(f"{path} cannot be written: there is no such folder.")
    if os.path.isdir(path):
        raise usage_error(f"{path} cannot be written: it is a folder.")
    if not os.access(path if is_device else folder, os.W_OK):
        raise usage_error(f"{path} cannot be written: permission denied.")


def same_file(one: str | os.PathLike[str], other: str | os.PathLike[str]) -> bool:
    return os.path.realpath(one) == os.path.realpath(other)


def write_text(path: str | os.PathLike[str], text: str) -> None:
    with replacing(path) as file:
        file.write(escaped(text).encode())


def _replace(target: Path, new: Path) -> None:
    if sys.platform == "win32":
        # It refuses while either file is open, as in a virus scanner or in another reader for a moment.
        for pause in _IN_USE_PAUSES:
            with suppress(PermissionError):
                return os.replace(new, target)
            time.sleep(pause)
    elif target.exists():
        new.chmod(target.stat().st_mode)
    os.replace(new, target)


def _open_unnamed(folder: Path) -> IO[bytes] | None:
    """Opens a file that vanishes if this process is killed. Only Linux has them, and not on every file system."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with suppress(OSError):
            return os.fdopen(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    return None


def _give_name(file: IO[bytes], path: Path) -> None:
    # Python follows the link in /proc only if it is given a folder's descriptor.
    descriptors = os.open("/proc/self/fd", os.O_RDONLY)
    try:
        os.link(str(file.fileno()), path, src_dir_fd=descriptors)
    finally:
        os.close(descriptors)
