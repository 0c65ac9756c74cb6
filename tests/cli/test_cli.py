import json
import os
import pty
import subprocess
import sys

import numpy as np
import pytest

pytestmark = pytest.mark.slow

COMMAND = [sys.executable, "-m", "kernelscope"]


def kernelscope(*arguments, **options):
    return subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, check=False, **options)


def strict(output):
    return [json.loads(line, parse_constant=pytest.fail) for line in output.splitlines()]


def test_list_gives_one_kernel_a_line_and_says_what_cannot_run(device):
    ops = {op["name"]: op for op in strict(kernelscope("list", "--json").stdout)}
    assert {"linear", "gated_mlp", "cross_entropy", "paged_gather", "ttt_infer_step", "lost_tail"} <= set(ops)
    cuda = ops["ttt_infer_step"]["candidates"][2]
    assert cuda["available"] if device != "cpu" else "needs a GPU" in cuda["reason"]
    assert [line.split()[0] for line in kernelscope("list").stdout.splitlines()] == list(ops)


def test_check_all_passes_with_an_object_for_each_candidate(device):
    done = kernelscope("check", "--all", "--json")
    records = strict(done.stdout)
    assert (done.returncode, done.stderr) == (0, "")
    assert {(each["verdict"], each["error"]) for each in records} == {("pass", None)}
    candidates = [each["candidate"] for each in records if each["target"] == "ttt_infer_step"]
    assert candidates == ["torch", "triton", "cuda"][: 2 if device == "cpu" else 3]


def test_a_failure_has_status_1_and_its_figures():
    done = kernelscope(
        "check", "lost_tail", "--preset", "small", "--set", "N=65", "--dtype", "fp32", "--seed", "3", "--json"
    )
    (record,) = strict(done.stdout)
    (output,) = record["outputs"]
    assert (done.returncode, record["verdict"], record["case"]["seed"]) == (1, "fail", 3)
    (finding,) = record["findings"]
    assert (finding["cause"], finding["confirmed"], finding["where"]) == (
        "tail",
        True,
        "N 64",
    )
    assert record["experiments"][-1]["outcome"] == "confirms tail" and record["launches"][0]["ranges"] == [64]
    assert (output["name"], output["shape"], output["dtype"], output["mismatched"]) == ("y", [64, 65], "fp32", 64)
    assert output["worst_index"][1] == 64 and output["max_abs"] > 0.5


def test_an_explicit_tolerance_is_obeyed():
    assert kernelscope("check", "lost_tail", "--atol", "100").returncode == 0


def test_json_stays_strict_and_whole_whatever_candidates_do(file):
    names = ["chatty", "nan", "wrong_shape", "raises", "segfault"]
    target = os.path.relpath(file("misbehaving.py"))
    done = kernelscope("check", target, "nonesuch", "--json", *(f"--candidate={name}" for name in names))
    records = strict(done.stdout)
    assert [each["verdict"] for each in records] == ["pass", "fail", "fail", "error", "error", "error"]
    assert [each["target"] for each in records] == [target] * 5 + ["nonesuch"]
    assert len({frozenset(each) for each in records}) == 1
    assert set(records[1]["outputs"][0]) == set(records[2]["outputs"][0])
    assert set(records[2]["findings"][0]) == {
        "cause",
        "summary",
        "confirmed",
        "hint",
        "output",
        "region",
        "where",
        "location",
    }
    assert "ctypes.string_at(0)" in records[4]["error"]
    assert done.returncode == 2 and "printed by Python" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "Name a kernel"),
        (["linear", "--bogus"], "--bogus"),
        (["linear", "--seed", "x"], "--seed"),
        (["linear", "--seed", "9" * 30], "seed must be at most"),
        (["linear", "--set", "M"], "NAME=VALUE"),
        (["linear", "--atol", "nan"], "atol must be"),
        (["linear", "--timeout", "0"], "--timeout"),
        (["liner"], "Did you mean 'linear'"),
    ],
)
def test_bad_usage_is_an_error_object_with_status_2(arguments, words):
    done = kernelscope("check", *arguments, "--json")
    (record,) = strict(done.stdout)
    assert (done.returncode, record["verdict"], record["outputs"]) == (2, "error", []) and words in record["error"]


def test_a_terminal_gets_a_progress_bar_and_text_stays_text(file):
    ours, theirs = pty.openpty()
    command = [*COMMAND, "check", file("misbehaving.py"), "--candidate", "raises"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=theirs, env=os.environ | {"TERM": "xterm"}
    ) as process:
        os.close(theirs)
        shown = b""
        with pytest.raises(OSError):  # how a terminal says that its last writer has gone
            while True:
                shown += os.read(ours, 4096)
        assert "<b>not</b> [bold]today" in process.stdout.read().decode()
    assert "Starting the engine" in shown.decode() and "━" in shown.decode()


def test_in_process_runs_the_kernel_in_this_very_process(tmp_path, file):
    path = tmp_path / "op.py"
    path.write_text(
        f"import os, runpy\nprint('pid', os.getpid())\nOP = runpy.run_path({file('many_outputs.py')!r})['OP']"
    )
    command = [*COMMAND, "check", str(path), "--candidate", "right", "--in-process", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        output, log = process.communicate()
    assert strict(output)[0]["verdict"] == "pass" and f"pid {process.pid}" in log and process.returncode == 0


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
@pytest.mark.parametrize(
    ("display", "words"), [({}, "there is no display"), ({"QT_QPA_PLATFORM": "none"}, "Qt cannot start")]
)
def test_with_no_window_the_example_runs_in_the_terminal(display, words):
    hidden = ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")
    done = kernelscope(env={name: value for name, value in os.environ.items() if name not in hidden} | display)
    assert done.returncode == 0 and words in done.stderr
    assert "FAIL  lost_tail" in done.stdout and "···###" in done.stdout


def test_doctor(device):
    (health,) = strict(kernelscope("doctor", "--json").stdout)
    assert {"torch", "triton", "python"} <= set(health["versions"]) and health["devices"][0]["id"] == device
    assert ("gpu" in health["missing"]) == (device == "cpu")


@pytest.mark.parametrize(
    ("module", "absent"),
    [("kernelscope.cli.checking", {"torch", "PySide6"}), ("kernelscope.gui.app", {"torch", "triton"})],
)
def test_clients_load_no_torch(module, absent):
    code = f"import sys, {module}; print(*sys.modules)"
    assert not absent & set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


def test_diff_and_a_pair_of_model_files(tmp_path):
    np.save(tmp_path / "e.npy", np.ones(4))
    np.save(tmp_path / "a.npy", np.array([1, 1, 2, 1], "f2"))
    done = kernelscope("diff", "e.npy", "a.npy", "--json", cwd=tmp_path)
    (record,) = strict(done.stdout)
    assert (done.returncode, record["target"], record["outputs"][0]["worst_index"]) == (1, "e.npy", [2])
    assert kernelscope("diff", "e.npy", "a.txt").returncode == 2

    forward = "(torch.nn.Module):\n  def forward(self, x): return "
    (tmp_path / "ref.py").write_text(f"import torch\nclass Model{forward}x + x\nget_inputs = lambda: [torch.ones(2)]")
    (tmp_path / "new.py").write_text(f"import torch\nclass ModelNew{forward}2 * x")
    done = kernelscope("check", "ref.py", "new.py", "--backward", "--values", "ties", "--json", cwd=tmp_path)
    (record,) = strict(done.stdout)
    assert (record["verdict"], [each["name"] for each in record["outputs"]]) == ("pass", ["out", "x.grad"])
