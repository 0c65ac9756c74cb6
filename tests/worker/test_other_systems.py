"""What a client on Windows or macOS meets, as far as Linux can stand in for it."""

import os
import subprocess
import sys
import uuid

import pytest

from kernelscope.schema.case import Case
from kernelscope.schema.errors import ErrorInfo, RunError
from kernelscope.schema.report import Report
from kernelscope.storage import files
from kernelscope.worker import process_groups, protocol
from kernelscope.worker.client import started
from kernelscope.worker.postmortem import explain_death
from kernelscope.worker.remote import link
from kernelscope.worker.remote.mirror import Mirror

MODEL = """import torch
from parts.base import FACTOR
class Model(torch.nn.Module):
    def forward(self, x): return 2 * x
def get_inputs(): return [torch.randn(6, 8)]
def right(x): return FACTOR * x
"""
WITHOUT_TRITON = """
from importlib.machinery import PathFinder
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *more: None if name in ("triton", "cuda") else find(name, *more)
"""


@pytest.mark.slow
def test_a_worker_runs_the_files_of_a_client_on_windows_and_answers_with_its_paths():
    model, base, other = r"C:\my kernels é\model.py", r"C:\my kernels é\parts\base.py", r"\\server\share\other.py"
    sent = {model: MODEL, base: "FACTOR = 2", other: "def reads(x):\n    open(__file__ + '.txt')"}
    command, pipe = [sys.executable, "-m", "kernelscope", "worker"], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe) as worker:

        def run(number, case):
            protocol.send(worker.stdin, number, protocol.RunCase(case))
            while True:
                if isinstance(reply := protocol.receive(worker.stdout, protocol.REPLIES).body, Report | ErrorInfo):
                    return reply

        assert any(line.startswith(link.GREETING) for line in worker.stdout)
        protocol.send(worker.stdin, 0, protocol.Start(uuid.uuid4().hex, True, False, 600))
        for path, text in sent.items():
            protocol.send(worker.stdin, 0, protocol.FilePart(path, 0, text.replace("\n", "\r\n").encode()))
        report = run(1, case := Case(model, candidates=(f"{model}:right", f"{other}:reads")))
        absent = run(2, Case(r"D:\absent.py"))
    right, reads = report.judgements
    assert right.verdict == "pass" and set(report.run.files) == set(sent)
    assert (report.run.case.target, report.run.case.candidates) == (model, case.candidates)
    assert (reads.error.location.file, reads.error.location.line) == (other, 2)
    assert f"'{other}.txt'" in reads.error.message and absent.message == r"There is no file D:\absent.py."


@pytest.mark.parametrize("path", ["/../../a.py", r"C:\..\..\..\a.py", r"\\..\..\..\a.py"])
def test_no_path_leads_out_of_the_mirror(tmp_path, path):
    Mirror(folder := tmp_path / "1/2/3/mirror").write(protocol.FilePart(path, 0, b""))
    assert [each.is_relative_to(folder) for each in tmp_path.rglob("a.py")] == [True]


@pytest.mark.slow
def test_with_no_triton_pytorch_is_checked_saved_runs_open_and_kernels_say_why_not(tmp_path, monkeypatch, model, file):
    (tmp_path / "sitecustomize.py").write_text(WITHOUT_TRITON)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with started(keeps_runs=True) as engines:
        assert "Linux only" in engines.machine().missing["triton"]
        wrong = engines.run(Case(model("return 2 * x", "return 3 * x", head="import torch\nfrom torch import nn\n")))
        assert (wrong.verdict, wrong.findings(wrong.judgements[0])[0].cause) == ("fail", "scale")
        assert engines.open(file("run-v1.ksrun")).report.verdict == "fail"
        with pytest.raises(RunError, match="cannot run here: Triton is not installed"):
            engines.run(Case("linear"))
        with pytest.raises(RunError, match=r"needs a package that is not installed\. No module named 'triton'"):
            engines.run(Case(file("row_norm.py")))


def test_on_windows_a_process_is_ended_with_its_descendants(monkeypatch):
    with process_groups.start(["sh", "-c", "sleep 60 & echo; wait"], stdout=subprocess.PIPE) as shell:
        shell.stdout.readline()
        monkeypatch.setattr("sys.platform", "win32")
        monkeypatch.delattr("os.killpg")
        process_groups.end(shell)
        assert shell.communicate(timeout=20)[0] == b""  # The pipe closes only once both have ended.


def test_a_crash_on_windows_is_named_with_its_line(tmp_path):
    (path := tmp_path / r"k\x64\xe9.py").write_text("crash()")
    dump = ["Windows fatal exception: access violation", f'  File "{path}", line 1 in forward']
    death = explain_death(0xC0000005, ["printed", *dump])
    assert "access violation" in death.message and (death.location.code, death.details) == ("crash()", "printed")


def test_on_windows_a_file_that_is_open_for_a_moment_is_still_replaced(tmp_path, monkeypatch):
    refusals, replace = [PermissionError(13, "Access is denied")] * 2, os.replace

    def refusing(source, target):
        if refusals:
            raise refusals.pop()
        replace(source, target)

    monkeypatch.setattr("sys.platform", "win32")
    monkeypatch.setattr("os.replace", refusing)
    files.write_text(tmp_path / "a.txt", "new")
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("a.txt", "new")] and not refusals
