"""Finds a line of CUDA C++ in the user's files, where it may be part of a Python string."""

import linecache
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from kernelscope.engine.backends.cuda_cpp import extensions
from kernelscope.schema.errors import Location
from kernelscope.tracebacks import is_users, locate

_SUFFIXES = (".cu", ".cuh", ".cpp", ".h", ".hpp")
_MOST_BESIDE = 64  # files in one folder
_CONTEXT = 12  # lines on either side, which tell equal lines apart


def files_near(files: Iterable[str]) -> list[str]:
    """Returns the user's files among these, the sources of extensions, and the C++ files beside any of them."""
    own = [each for each in dict.fromkeys([*files, *extensions.given_files]) if each and is_users(each)]
    folders = dict.fromkeys(Path(each).parent for each in own)
    beside = (
        sorted(each for each in folder.iterdir() if each.suffix in _SUFFIXES)[:_MOST_BESIDE] for folder in folders
    )
    found = list(dict.fromkeys([*own, *(str(each) for group in beside for each in group)]))
    for file in found:
        linecache.checkcache(file)
    return found


def kernel_name(signature: str) -> str:
    """Returns "scale" for "void tiles::scale<float, 4>(float*, int)"."""
    text = signature.replace("(anonymous namespace)", "")
    return re.split(r"[\s:]+", re.split(r"[<(]", text)[0].strip())[-1]


def defines(text: str, kernel: str) -> int | None:
    """Returns the line on which a text defines a kernel."""
    found = re.search(rf"__global__[^;{{}}]*?\b({re.escape(kernel)})\s*\(", text)
    return text.count("\n", 0, found.start(1)) + 1 if found else None


def definition(kernel: str, files: Sequence[str]) -> Location | None:
    lines = ((file, defines("".join(linecache.getlines(file)), kernel)) for file in files)
    return next((locate(file, line) for file, line in lines if line), None)


def find_line(compiled: Sequence[str], line: int, files: Sequence[str]) -> Location | None:
    """Returns where a line of a compiled text stands in the user's files: the equal one with most equal neighbours."""
    wanted, found = list(map(_plain, compiled)), []
    if not (0 < line <= len(wanted) and wanted[line - 1]):
        return None
    for file in files:
        lines = list(map(_plain, linecache.getlines(file)))
        # The first and the last line of a string have Python round them.
        for at in (at for at, each in enumerate(lines) if wanted[line - 1] in each):
            offsets = range(max(-_CONTEXT, 1 - line, -at), min(_CONTEXT, len(wanted) - line + 1, len(lines) - at))
            found.append((sum(lines[at + by] == wanted[line - 1 + by] for by in offsets), file, at + 1))
    return locate(*max(found, key=lambda each: each[0])[1:]) if found else None


def _plain(line: str) -> str:
    """An f-string doubles its braces."""
    return re.sub(r"[\s{}\\]", "", line)
