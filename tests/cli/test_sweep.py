import json
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow


def sweep(*arguments):
    return subprocess.run([sys.executable, "-m", "kernelscope", "sweep", *arguments], capture_output=True, text=True)


def test_a_hunt_ends_with_the_smallest_case_and_a_script_that_fails(file, tmp_path):
    done = sweep(file("hidden_faults.py"), "--candidate", "tuned", "--json", "--script", str(tmp_path / "again.py"))
    *cases, last = map(json.loads, done.stdout.splitlines())
    assert done.returncode == 1 and {each["outcome"] for each in cases} == {"pass", "fail"}
    assert (last["smallest"], last["case"]["config"], last["case"]["sizes"]["width"]) == (True, 2, 33)
    again = subprocess.run([sys.executable, "again.py"], cwd=tmp_path, capture_output=True, text=True)
    assert again.returncode == 1 and "1 of 33 elements of out were never written" in again.stderr


def test_a_map_has_a_mark_for_each_pair():
    done = sweep("lost_tail", "--preset", "small", "--over", "N=0064,65", "--over", "dtype=fp16,bf16")
    assert done.returncode == 1
    assert [line.split() for line in done.stdout.splitlines()[2:4]] == [["64", "✓", "✓"], ["65", "✗", "✗"]]
