import threading

import pytest

from kernelscope.schema.case import Case

pytestmark = pytest.mark.slow

FRAGILE = """
import ctypes, time, torch
width = 20
class Model(torch.nn.Module):
    def forward(self, x): return x.cumsum(1)
class ModelNew(torch.nn.Module):
    def forward(self, x):
        if x.shape[1] != 20: {}
        return x.cumsum(1) + x.roll(-1, 1).sin() * (torch.arange(20, device=x.device) < 19)
def get_inputs(): return [torch.randn(8, width)]
"""


@pytest.fixture
def fragile(tmp_path):
    """It sees one position too many, and at any other size it does something worse."""

    def fragile(worse):
        (tmp_path / "fragile.py").write_text(FRAGILE.format(worse))
        return Case(str(tmp_path / "fragile.py"))

    return fragile


def test_an_experiment_that_ends_the_engine_costs_only_itself(findings, engines, fragile):
    report = engines.run(fragile("ctypes.string_at(0)"), explain=100)
    outcomes = {each.name: each.outcome for each in report.diagnoses["ModelNew"].experiments}
    assert outcomes["Aligned sizes"] == "ended the engine (crash)"
    assert [(each.cause, each.confirmed) for each in findings(report)] == [("mask", True)]


def test_stopping_a_hung_experiment_keeps_the_verdict_and_what_was_tried(engines, fragile):
    stop = threading.Event()
    on_progress = lambda progress: stop.set() if progress.text == "Aligned sizes" else None  # noqa: E731
    report = engines.run(fragile("time.sleep(600)"), on_progress=on_progress, stop=stop, explain=100)
    diagnosis = report.diagnoses["ModelNew"]
    assert (report.verdict, diagnosis.unfinished) == ("fail", "Stopped.")
    assert diagnosis.findings and len(diagnosis.experiments) > 2
