"""Odd file names, streams and folders give a result or a clear message, with the right exit status."""

import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

pytestmark = pytest.mark.slow

COMMAND = [sys.executable, "-m", "kernelscope"]
pytestmark = pytest.mark.slow


def kernelscope(*arguments, env=None, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.run([*COMMAND, *arguments], env=os.environ | (env or {}), timeout=300, **options)


def test_a_file_name_that_is_not_utf_8_is_an_error_that_costs_only_itself(model):
    good = model("return x", "return x")
    bad = model("return x", "return x", name=os.fsdecode(b"caf\xe9.py"))
    done = kernelscope("check", os.path.dirname(good), "--json")
    records = {each["verdict"]: each for each in map(json.loads, done.stdout.splitlines())}
    assert (done.returncode, set(records)) == (2, {"pass", "error"}) and "UTF-8" in records["error"]["summary"]
    done = kernelscope("check", bad)
    assert done.returncode == 2 and b"caf" in done.stdout + done.stderr and b"Traceback" not in done.stderr


def test_a_flood_of_prints_is_cut_and_the_verdict_stands(model):
    done = kernelscope("check", model("return x", "[print('x' * 99) for _ in range(100_000)]; return x"), "--json")
    assert (done.returncode, json.loads(done.stdout)["verdict"]) == (0, "pass")
    assert b"left out" in done.stderr and done.stderr.count(b"\n") < 100_000


@pytest.mark.parametrize(("candidate", "status"), [("return x", 0), ("return -x", 1)])
def test_a_reader_that_has_left_changes_no_status(model, candidate, status):
    reading, writing = os.pipe()
    os.close(reading)
    done = kernelscope("check", model("return x", f"print(1); {candidate}"), stdout=writing, stderr=writing)
    os.close(writing)
    assert done.returncode == status


def test_output_that_cannot_be_kept_is_an_error():
    with open("/dev/full", "w") as full:
        done = kernelscope("check", "linear", "--preset", "small", "--json", stdout=full)
    assert done.returncode == 2 and b"standard output cannot be written" in done.stderr


def test_ascii_output(model):
    path, ascii_only = model("return x", "print('é'); return 2 * x"), {"PYTHONIOENCODING": "ascii", "LC_ALL": "C"}
    text, record = (kernelscope("check", path, *more, env=ascii_only) for more in ([], ["--json"]))
    assert (text.returncode, record.returncode) == (1, 1) and b"Traceback" not in text.stderr + record.stderr
    assert "FAIL" in text.stdout.decode("ascii") and "\\u" not in text.stdout.decode("ascii")
    assert json.loads(record.stdout)["target"] == path


def test_caches_that_cannot_be_written_cost_nothing(tmp_path):
    (tmp_path / "file").touch()  # Nothing can be made below a file, even by root.
    blocked = dict.fromkeys(("XDG_CACHE_HOME", "TRITON_CACHE_DIR", "HOME"), str(tmp_path / "file" / "below"))
    arguments = "check", "lost_tail", "--preset", "small", "--explain", "0", "--save", tmp_path / "a.ksrun"
    done = kernelscope(*arguments, env=blocked | {"TMPDIR": str(tmp_path)})
    assert done.returncode == 1 and done.stderr.startswith(b"Saved.") and (tmp_path / "a.ksrun").exists()


def wait_until(holds):
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


SPAWNING = """
import pathlib, subprocess, time
def spawn():
    for detached in (False, True):
        subprocess.Popen(["sleep", "600"], start_new_session=detached)
    pathlib.Path({!r}).touch()
    time.sleep(600)
"""


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_killed_client_leaves_no_process_and_no_file(model, tmp_path, how):
    path, out = model("return x", "spawn()", more=SPAWNING.format(str(tmp_path / "spawned"))), tmp_path / "out"
    out.mkdir()
    arguments = "check", path, "--save", out / "a.ksrun", "--junit", out / "a.xml"
    with subprocess.Popen([*COMMAND, *arguments], env=os.environ | {"XDG_CACHE_HOME": str(out)}) as client:
        wait_until((tmp_path / "spawned").exists)
        descendants = psutil.Process(client.pid).children(recursive=True)
        assert [each.name() for each in descendants].count("sleep") == 2
        client.send_signal(how)
    assert client.returncode == (-how if how == signal.SIGKILL else 128 + how)
    wait_until(lambda: not any(map(is_running, descendants)))
    assert not [each for each in out.rglob("*") if each.is_file()] and not list(out.glob(f"**/{client.pid}-*"))


def test_a_file_that_is_half_written_vanishes_with_its_writer(tmp_path):
    (tmp_path / "a.ksrun").write_text("before")
    writer = "import os; from kernelscope.storage.files import replacing\n"
    writer += "with replacing('a.ksrun') as file: file.write(b'half'); file.flush(); os.kill(os.getpid(), 9)"
    assert subprocess.run([sys.executable, "-c", writer], cwd=tmp_path).returncode == -signal.SIGKILL
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("a.ksrun", "before")]
