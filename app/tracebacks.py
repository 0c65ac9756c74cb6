"""Picks the user's line out of a stack."""

import linecache
import os
import site
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from types import CodeType

from kernelscope.schema.errors import Location

_PACKAGE = Path(__file__).resolve().parent
# Built-in ops are the user's code as much as a file of their own is.
_OPS = tuple(f"{(_PACKAGE / name).resolve()}{os.sep}" for name in ("kernels", "references"))
_LIBRARIES = tuple(
    f"{Path(folder).resolve()}{os.sep}"
    for folder in (str(_PACKAGE), sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
)


@cache
def is_users(file: str) -> bool:
    path = os.path.realpath(file)  # Our import hook calls this, and in Python 3.12 a Path imports as it is made.
    library = path.startswith(_LIBRARIES) or "site-packages" in path
    return not file.startswith("<") and os.path.isfile(path) and (path.startswith(_OPS) or not library)


def locate(file: str, line: int) -> Location:
    linecache.checkcache(file)
    return Location(file, line, linecache.getline(file, line).strip())


def users_line(innermost_first: Iterable[tuple[str, int]]) -> Location | None:
    return next((locate(file, line) for file, line in innermost_first if is_users(file)), None)


def users_frames(within: CodeType | None = None) -> Iterator[tuple[str, int]]:
    """Yields the user's lines on this thread's stack, innermost first, as far out as a call of `within`."""
    for frame, line in traceback.walk_stack(sys._getframe()):
        if frame.f_code is within:
            return
        if is_users(frame.f_code.co_filename):
            yield frame.f_code.co_filename, line


def users_caller() -> Location | None:
    return users_line(users_frames())
