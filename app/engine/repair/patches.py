"""Writes a proven edit down as changed lines."""

import difflib
from pathlib import Path

from kernelscope.engine.repair.edits import Edit
from kernelscope.schema.findings import Fix, Hunk, digest_of

_CONTEXT = 2  # lines


def as_fix(edit: Edit, proven: tuple[str, ...]) -> Fix:
    file = edit.changes[0].function.file
    before = "".join(file.lines)
    old, new = (each.removesuffix("\n").split("\n") for each in (before, file.spliced(edit.splices)))
    changes = (each for each in difflib.SequenceMatcher(None, old, new, False).get_opcodes() if each[0] != "equal")
    hunks = tuple(Hunk(start + 1, tuple(old[start:stop]), tuple(new[a:b])) for _, start, stop, a, b in changes)
    name = Path(file.path).name
    diff = "\n".join(difflib.unified_diff(old, new, f"a/{name}", f"b/{name}", n=_CONTEXT, lineterm=""))
    return Fix(file.path, digest_of(before), hunks, diff + "\n", proven)
