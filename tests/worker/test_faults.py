"""Through real engine processes: each fault gets a clear message, earlier runs survive it, and the next run works."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

from kernelscope.schema.case import Case
from kernelscope.schema.errors import RunError
from kernelscope.schema.machine import Place
from kernelscope.schema.queries import ErrorMap, Tile, TileRequest
from kernelscope.schema.report import Report
from kernelscope.schema.rules import Limit, Tolerance
from kernelscope.worker.client import Engines
from kernelscope.worker.postmortem import explain_death
from kernelscope.worker.protocol import Judge
from kernelscope.worker.server import IDLE_SECONDS


@pytest.fixture
def case(file):
    return lambda *candidates: Case(file("misbehaving.py"), candidates=candidates)


@pytest.fixture
def earlier(engines, case):
    """Checks that a run made before the fault can still be looked at."""
    run = engines.run(case("one_wrong")).run

    def still_there():
        request = TileRequest(ErrorMap(run.id, "y", "one_wrong", "reference", Limit(0.5)), ((0, 6), (0, 9)), 0, 1, 9, 9)
        over = engines.query(run.place, request, Tile).over.numpy()
        retuned = engines.query(run.place, Judge(run.id, Tolerance(2, 0)), Report)
        return over.sum() == 1 and over[5, 8] and retuned.verdict == "pass"

    return still_there


def when_running(implementation, action):
    """Acts once, though an implementation reports several times."""
    actions = [action]
    return lambda progress: actions.pop()() if actions and progress.implementation == implementation else None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("candidate", "kind", "words", "marker"),
    [
        ("raises", "exception", "raises raised ValueError: <b>not</b> [bold]today", "raises"),
        ("exits", "exception", "SystemExit", "exits"),
        ("closes", "exception", "closes raised GeneratorExit", "closes"),
        ("greedy", "memory", "ran out of memory", "greedy"),
        ("segfault", "crash", "segfault crashed with a segmentation fault", "segfault"),
        ("exits_hard", "crash", "ended the process, with status 7", None),
        ("hangs", "timeout", "time limit of 2 s", "hangs"),
        pytest.param("stray", "illegal-access", "illegally", "stray launch", marks=pytest.mark.gpu),
    ],
)
def test_a_faulty_candidate_costs_only_its_own_verdict(engines, case, earlier, line_of, candidate, kind, words, marker):
    asked = case(candidate, "sees_flags")
    faulty, right = engines.run(asked, timeout=2 if kind == "timeout" else 60).judgements
    assert (faulty.verdict, faulty.error.kind, right.verdict) == ("error", kind, "pass")
    assert words in faulty.summary
    assert (faulty.error.location and faulty.error.location.line) == (marker and line_of(asked.target, marker))
    assert earlier()


@pytest.mark.slow
def test_a_hang_names_its_line_though_the_engine_is_slow_to_answer(engines, case, earlier, line_of):
    """As on a busy machine: the engine gets no turn from before its time limit until a second after."""
    asked, engine = case("hangs"), psutil.Process(engines.connection().pid)

    def starve():
        time.sleep(1.5)
        engine.suspend()
        time.sleep(1.5)
        with contextlib.suppress(psutil.NoSuchProcess):
            engine.resume()

    on_progress = when_running("hangs", threading.Thread(target=starve).start)
    error = engines.run(asked, timeout=2, on_progress=on_progress).judgements[0].error
    assert (error.kind, error.location and error.location.line) == ("timeout", line_of(asked.target, "hangs"))


def test_a_kernel_that_does_not_compile_names_its_line(engines, case, line_of, device):
    asked = case("bad_kernel")
    error = engines.run(asked).judgements[0].error
    assert "power of 2" in error.message and error.kind == ("exception" if device == "cpu" else "compile")
    assert (error.location.file, error.location.line) == (asked.target, line_of(asked.target, "bad_kernel"))
    assert "engine" not in error.details


def test_a_stray_store_in_the_interpreter_names_its_line(findings, engines, file, line_of):
    path = file("misbehaving.py")
    (finding,) = findings(engines.run(Case(path, device="cpu", candidates=("stray",))))
    assert finding.cause == "out-of-bounds" and f"line {line_of(path, 'stray store')}" in finding.summary


@pytest.mark.gpu
def test_a_kernel_that_hangs_the_gpu_names_its_launch(engines, case, earlier, line_of):
    asked = case("spins")
    error = engines.run(asked, timeout=6).judgements[0].error
    assert (error.kind, error.location.line) == ("timeout", line_of(asked.target, "spins"))
    assert earlier()


@pytest.mark.gpu
def test_an_idle_engine_gives_its_spare_gpu_memory_back(case, tmp_path):
    with contextlib.closing(Engines(tmp_path)) as own:
        assert own.run(case("roomy")).verdict == "pass"
        time.sleep(IDLE_SECONDS + 2)
        assert own.run(case("right_if_lean")).verdict == "pass"


def test_a_syntax_error_names_its_line(engines, tmp_path):
    path = tmp_path / "brøken.py"
    path.write_text("import torch\n\ndef f(:\n")
    with pytest.raises(RunError) as raised:
        engines.run(Case(str(path)))
    error = raised.value.info
    assert (error.kind, error.location.line, error.location.code) == ("compile", 3, "def f(:")


@pytest.mark.slow
def test_stop_ends_a_hang_while_earlier_runs_stay_in_view(engines, case, earlier):
    stop, seen = threading.Event(), []
    looker = threading.Thread(target=lambda: (seen.append(earlier()), stop.set()))
    with pytest.raises(RunError, match="Stopped"):
        engines.run(case("hangs"), on_progress=when_running("hangs", looker.start), stop=stop)
    assert seen == [True] and earlier()


def test_stop_keeps_the_engine_warm_when_it_can(engines, file):
    stop = threading.Event()
    engines.machine(Place("cpu"))
    before = engines.connection(Place("cpu")).pid
    with pytest.raises(RunError, match="Stopped"):
        asked = Case(file("misbehaving.py"), device="cpu", candidates=("slow",))
        engines.run(asked, on_progress=when_running("slow", stop.set), stop=stop)
    assert engines.run(Case("linear", device="cpu")).verdict == "pass"
    assert engines.connection(Place("cpu")).pid == before


@pytest.mark.slow
def test_an_engine_killed_while_idle_is_replaced(engines, case, earlier):
    os.kill(engines.connection().pid, signal.SIGKILL)
    assert engines.run(case("double")).verdict == "pass" and earlier()


@pytest.mark.slow
def test_printing_goes_to_the_log_and_progress_only_rises(case):
    log, fractions = [], []
    engines = Engines(on_log=log.append)
    report = engines.run(case("chatty"), on_progress=lambda progress: fractions.append(progress.fraction))
    engines.close()
    assert report.verdict == "pass"
    assert {"printed by Python", "written to the descriptor �"} <= set(log)
    assert fractions == sorted(fractions) and fractions[-1] > 0.5


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere an engine that holds the GIL outlives its client")
def test_killing_the_client_leaves_no_engine_even_one_that_holds_the_gil(file):
    command = [sys.executable, "-m", "kernelscope", "check", file("misbehaving.py"), "--candidate", "holds_gil"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as client:
        assert any("about to hold" in line for line in client.stderr)
        (engine,) = psutil.Process(client.pid).children()
        client.kill()
    psutil.wait_procs([engine], timeout=10)
    assert not engine.is_running() or engine.status() == psutil.STATUS_ZOMBIE


def test_a_signal_with_no_name_is_given_by_its_number():
    """Python names only the first and the last of Linux's real-time signals."""
    assert explain_death(-40, []).message == "crashed (signal 40)."
