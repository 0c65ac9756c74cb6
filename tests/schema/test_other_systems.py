"""Paths and command lines of Windows, read and written on any system."""

import shlex
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelscope.schema import command_lines, paths, targets


@pytest.fixture
def windows(monkeypatch):
    monkeypatch.setattr("sys.platform", "win32")


@pytest.mark.parametrize(
    ("spec", "parts", "short"),
    [
        (r"C:\k\f.py", (r"C:\k\f.py", None), "f.py"),
        (r"C:\k\f.py:name", (r"C:\k\f.py", "name"), "f.py:name"),
        ("c:/my k/T.NPZ:a:b", ("c:/my k/T.NPZ", "a:b"), "T.NPZ:a:b"),
        (r"\\server\share\f.py:name", (r"\\server\share\f.py", "name"), "f.py:name"),
    ],
)
def test_a_drive_is_not_taken_for_a_file(spec, parts, short):
    assert (targets.split(spec), targets.short(spec)) == (parts, short)


def test_a_share_is_told_from_a_local_path():
    files = r"\\server\share\f.py", "//server/share/f.py", r"C:\k\f.py", "/k/f.py"
    assert list(map(paths.is_on_network, files)) == [True, True, False, False]


def test_a_backslash_in_a_linux_path_is_part_of_a_name():
    assert paths.pure(r"/k/a\b.py").name == r"a\b.py"


@given(st.lists(st.text("ab #'\"\\$é")))
def test_commands_on_linux_are_the_shells(words):
    assert command_lines.join(words) == shlex.join(words) and command_lines.split(shlex.join(words)) == words


def test_a_command_on_windows_keeps_its_backslashes(windows):
    command = r""""C:\Program Files\ssh.exe" -i C:\keys\#1 gpu1 'cd k && kernelscope worker'"""
    words = [r"C:\Program Files\ssh.exe", "-i", r"C:\keys\#1", "gpu1", "cd k && kernelscope worker"]
    assert command_lines.split(command) == words


def test_a_command_for_windows_has_double_quotes_where_its_shells_need_them(windows):
    words = ["check", r"C:\k\f.py:name", r"C:\R&D\f.py", "--set", "M=3", "out[:,1]", ""]
    assert command_lines.join(words) == r'check C:\k\f.py:name "C:\R&D\f.py" --set M=3 "out[:,1]" ""'
    for word in ("C:\\my k\\", 'say "a"', 'a \\"b\\\\', "a\\ b"):
        assert command_lines.quote(word) == subprocess.list2cmdline([word])
