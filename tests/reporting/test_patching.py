"""A fix is written as the user's editor would have written it, or not at all."""

import codecs

import pytest

from kernelscope.schema.errors import RunError
from kernelscope.schema.findings import Fix, Hunk, digest_of
from kernelscope.storage.patching import apply_fix, undo

OLD = "# coding: {}\n# café\x0c\nx = 1\ny = 2\nz = 3\n"
NEW = "# coding: {}\n# café\x0c\nx = 1 + é\nw = 0\nz = 3\nreturned = 4\n"
HUNKS = Hunk(3, ("x = 1", "y = 2"), ("x = 1 + é", "w = 0")), Hunk(6, (), ("returned = 4",))


def fix_for(encoding):
    return Fix("kernel.py", digest_of(OLD.format(encoding)), HUNKS, "", ())


@pytest.mark.parametrize(
    ("encoding", "start", "ending"),
    [("utf-8", b"", "\n"), ("utf-8", codecs.BOM_UTF8, "\r\n"), ("latin-1", b"", "\r\n")],
)
@pytest.mark.parametrize("last_line_ends", [True, False])
def test_a_file_keeps_its_encoding_endings_and_mode(tmp_path, encoding, start, ending, last_line_ends):
    old, new = (start + each.format(encoding).replace("\n", ending).encode(encoding) for each in (OLD, NEW))
    (path := tmp_path / "kernel.py").write_bytes(old := old if last_line_ends else old.rstrip(b"\r\n"))
    path.chmod(0o750)
    applied = apply_fix(fix_for(encoding), path)
    assert path.read_bytes() == new and path.stat().st_mode & 0o777 == 0o750
    undo(applied)
    assert path.read_bytes() == old


@pytest.mark.parametrize("now", [OLD.format("utf-8").encode() + b"# more\n", b"", b"\xff\xfe"])
def test_a_file_that_has_changed_is_refused(tmp_path, now):
    (path := tmp_path / "kernel.py").write_bytes(now)
    with pytest.raises(RunError, match="has changed since it was checked"):
        apply_fix(fix_for("utf-8"), path)
    assert path.read_bytes() == now


def test_undo_loses_no_later_edit(tmp_path):
    (path := tmp_path / "kernel.py").write_bytes(OLD.format("utf-8").encode())
    applied = apply_fix(fix_for("utf-8"), path)
    path.write_bytes(applied.after + b"# mine\n")
    with pytest.raises(RunError, match="has changed since the fix was applied"):
        undo(applied)
    assert path.read_bytes().endswith(b"# mine\n")
    path.unlink()
    with pytest.raises(RunError, match="cannot be read"):
        undo(applied)
