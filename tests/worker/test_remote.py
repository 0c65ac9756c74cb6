import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest

from kernelscope.schema.case import Case
from kernelscope.schema.errors import ErrorInfo, RunError
from kernelscope.schema.machine import Place
from kernelscope.schema.queries import Tile, TileRequest
from kernelscope.worker.remote.file_sync import files_of
from kernelscope.worker.scheduling import places_of, spread

pytestmark = pytest.mark.slow

MODEL = """
import os, pathlib, torch, ctypes
from parts import factors
HERE = pathlib.Path(__file__).parent
class Model(torch.nn.Module):
    def forward(self, x): return 2 * x
class ModelNew(torch.nn.Module):
    def forward(self, x):
        print("engine", os.getpid(), "at", HERE)
        return factors.FACTOR * x + float((HERE / "data" / "offset.txt").read_text())
def hang(x):
    print("engine", os.getpid())
    ctypes.PyDLL(None).sleep(600)  # hang
def get_inputs(): return [torch.randn(6, 8)]
"""


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "my kernels é"
    files = {"model.py": MODEL, "parts/__init__.py": "", "parts/factors.py": "from .base import FACTOR"}
    files |= {"parts/base.py": "FACTOR = 3", "data/offset.txt": "0", "secret.py": "", "data/other.txt": ""}
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True, parents=True)
        (folder / name).write_text(text)
    return folder


def engine_of(remote):
    while not (lines := [line for line in remote.lines if line.startswith("engine ")]):
        time.sleep(0.02)
    return psutil.Process(int(lines[-1].split()[1]))


def ended(process):
    for _ in range(1000):
        if not process.is_running() or process.status() == psutil.STATUS_ZOMBIE:
            return True
        time.sleep(0.02)
    return False


def test_only_the_files_that_a_case_needs_travel(project):
    sent = {os.path.relpath(each, project) for each in files_of(Case(str(project / "model.py")))}
    assert sent == {"model.py", "parts/__init__.py", "parts/factors.py", "parts/base.py", "data/offset.txt"}


def test_a_file_runs_there_is_reloaded_and_keeps_its_paths(findings, remote, project, sshd, tmp_path, line_of):
    case = Case(str(project / "model.py"), host="banner")
    first = remote.run(case, explain=100)
    assert (first.verdict, findings(first)[0].cause) == ("fail", "scale")
    assert any("printed a banner" in line and "Welcome" in line for line in remote.lines)
    assert str(project / "parts/base.py") in first.run.files and case.target in first.run.sources
    assert list(sshd.glob("cache/**/offset.txt")) and not list(sshd.glob("cache/**/secret.py"))
    (project / "parts/base.py").write_text("FACTOR = 2")
    assert remote.run(case).verdict == "pass"

    engine = engine_of(remote)
    failure = remote.run(case.changed(candidates=("hang",)), timeout=2).judgements[0].error
    assert (failure.kind, failure.location.file, failure.location.line) == (
        "timeout",
        case.target,
        line_of(case.target, "hang"),
    )
    assert ended(engine)
    # The first run has outlived its engine, and comes here only as a picture, or to be saved.
    tile = remote.query_run(first.run, TileRequest(first.error_maps()[0], ((0, 6), (0, 8)), 0, 1, 3, 4), Tile)
    assert tile.over.numpy().tolist() == [[True] * 4] * 3
    remote.save(first, tmp_path / "far.ksrun")
    assert (tmp_path / "far.ksrun").stat().st_size > 2 * 6 * 8 * 4
    assert remote.workers.all()["banner"].machine.devices[-1].backend == "cpu"
    remote.close()
    assert not list(sshd.glob("cache/**/offset.txt")) and not list(sshd.glob("cache/**/*.ksrun"))


@pytest.mark.parametrize(
    ("host", "words"),
    [
        ("stranger", "the login was refused"),
        ("unknown", "does not know its host key"),
        ("bare", "Kernelscope is not installed there"),
        ("menu", "printed a banner or a prompt .*renew your account"),
        ("older", "has Kernelscope 0.0.1.*Install the same version"),
        ("no-such-launcher kernelscope worker", "no-such-launcher: No such file"),
    ],
)
def test_a_worker_that_does_not_start_says_why(remote, host, words):
    with pytest.raises(RunError, match=words):
        remote.run(Case("linear", host=host))
    assert not remote.workers.all()


def test_a_link_that_goes_silent_is_given_up_at_both_ends(remote, project):
    remote.silence, faults = 3.0, []
    before = set(psutil.Process().children())

    def run():
        with pytest.raises(RunError) as caught:
            remote.run(Case(str(project / "model.py"), candidates=("hang",), host="gpu"))
        faults.append(caught.value.info)

    (running := threading.Thread(target=run)).start()
    engine = engine_of(remote)
    (ssh,) = (each for each in set(psutil.Process().children()) - before if each.name() == "ssh")
    ssh.send_signal(signal.SIGSTOP)  # as when a cable is pulled: nothing is closed
    running.join()
    assert faults[0].kind == "connection" and "silent" in faults[0].message and ended(engine)


def test_a_worker_that_is_killed_in_a_suite_hands_its_cases_on(remote, project):
    places = places_of(remote, ["gpu", "stranger", "second"], "cpu")
    assert places == [Place("cpu", "gpu"), Place("cpu", "second")] and "login was refused" in remote.lines[-1]
    victims = []

    def work(case):
        def on_progress(progress):
            if case.host == "second" and progress.implementation and not victims:
                stewards = (each for each in psutil.Process().children(True) if each.cmdline()[-1:] == ["worker"])
                (steward,) = (each for each in stewards if each.environ()["SSH_CLIENT"].split()[1] == port)
                victims.extend(steward.children())
                os.kill(steward.pid, signal.SIGKILL)

        return remote.run(case, on_progress=on_progress)

    client = psutil.Process(remote.connection(places[1]).pid)
    port = str(client.net_connections()[0].laddr.port)
    cases = [Case("linear", "small", seed=seed) for seed in range(6)]
    results = dict(spread(remote, cases, places, work))
    assert not any(isinstance(each, ErrorInfo) for each in results.values()) and places == [Place("cpu", "gpu")]
    assert {at: (each.verdict, each.run.case.seed) for at, each in results.items()} == {
        n: ("pass", n) for n in range(6)
    }
    assert all(map(ended, victims)) and victims


def test_workers_are_remembered_chosen_by_their_traits_and_share_a_suite(sshd, tmp_path):
    def kernelscope(*arguments):
        command, home = [sys.executable, "-m", "kernelscope", *arguments, "--json"], {"XDG_CONFIG_HOME": str(tmp_path)}
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | home)
        return done.returncode, [json.loads(line) for line in done.stdout.splitlines()]

    (tmp_path / "kernelscope").mkdir()
    known = json.loads((Path(__file__).parents[1] / "files/workers-v1.json").read_text())
    known["workers"][0]["command"] = f"env {sys.executable} -P -m kernelscope worker"
    (tmp_path / "kernelscope/workers.json").write_text(json.dumps(known))
    status, records = kernelscope("check", "ranks_kernel", "--seeds", "8", "--on", "backend=cpu", "--on", "gpu")
    assert status == 0 and sorted(each["case"]["seed"] for each in records) == list(range(8))
    assert {each["case"]["host"] for each in records} == {"box", "gpu"}
    assert [each["name"] for each in kernelscope("workers", "--remove", "box")[1]] == ["gpu"]
    assert "No remembered worker fits" in kernelscope("check", "linear", "--on", "arch=sm_1")[1][0]["error"]
