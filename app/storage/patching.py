"""Writes a fix into the user's file, and takes it out again. The file keeps its encoding and its line endings."""

import io
import tokenize
from pathlib import Path
from typing import NamedTuple

from kernelscope.schema.errors import usage_error
from kernelscope.schema.findings import Fix, digest_of
from kernelscope.storage.files import replacing


class Applied(NamedTuple):
    path: Path
    before: bytes
    after: bytes


def apply_fix(fix: Fix, path: Path) -> Applied:
    before = _read(path)
    try:
        encoding, _ = tokenize.detect_encoding(io.BytesIO(before).readline)
        lines = io.StringIO(before.decode(encoding), newline="").readlines()
    except (SyntaxError, UnicodeError):
        lines = []
    if digest_of("\n".join(each.rstrip("\r\n") for each in lines) + "\n") != fix.digest:
        raise usage_error(f"{path.name} has changed since it was checked, so the fix was not applied. Run it again.")
    usual = _ending(lines[0]) or "\n"
    for hunk in reversed(fix.hunks):
        start, stop = hunk.line - 1, hunk.line - 1 + len(hunk.old)
        new = [each + usual for each in hunk.new]
        if hunk.old and new:
            new[-1] = hunk.new[-1] + _ending(lines[stop - 1])
        elif new and start:
            lines[start - 1] += "" if _ending(lines[start - 1]) else usual
        lines[start:stop] = new
    after = "".join(lines).encode(encoding)
    _write(path, after)
    return Applied(path, before, after)


def undo(applied: Applied) -> None:
    if _read(applied.path) != applied.after:
        raise usage_error(f"{applied.path.name} has changed since the fix was applied, so it was left as it is.")
    _write(applied.path, applied.before)


def _ending(line: str) -> str:
    return line[len(line.rstrip("\r\n")) :]


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise usage_error(f"{path} cannot be read: {error.strerror}.") from None


def _write(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)
