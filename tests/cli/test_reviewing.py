import subprocess
import sys

import pytest


def printed(*arguments):
    command = [sys.executable, "-m", "kernelscope", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize(
    "command", ["", "window", "list", "check", "diff", "sweep", "run", "report", "workers", "doctor"]
)
def test_help_shows_a_flag_without_a_value(command):
    text = printed(*command.split(), "--help")
    assert "--help" in text and "<bool>" not in text


@pytest.mark.slow
def test_a_sweep_that_passes_only_under_a_tolerance_says_so():
    text = printed("sweep", "lost_tail", "--preset", "small", "--over", "N=128,150", "--atol", 3)
    assert text.startswith("✓ PASS only under atol=3 rtol=0; the default rule fails it  lost_tail")


@pytest.mark.slow
def test_report_sets_twins_against_each_other_under_one_tolerance(tmp_path):
    path, both = tmp_path / "both.ksrun", ("--candidate", "triton", "--candidate", "fixed")
    text = printed("check", "lost_tail", "--preset", "small", *both, "--atol", 2, "--save", path)
    assert text.startswith("✓ PASS only under atol=2 rtol=0; the default rule fails it  lost_tail")
    text = printed("report", path, "--before", path, "--candidate", "fixed", "--atol", 0.01)
    assert "\n  fixed: y." in text and "-    _linear[(M // 64, N // 64)]" in text
