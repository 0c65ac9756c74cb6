"""pytest --kernelscope, on a suite that knows nothing of it."""

import json
import re
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from kernelscope.storage import run_file

pytestmark = pytest.mark.slow


def listed(folder):
    records = map(json.loads, (folder / "assertions.jsonl").read_text().splitlines())
    return {each["test"].removeprefix("test_ops.py::"): each for each in records}


def outcomes(path):
    cases = ElementTree.parse(path).iter("testcase")
    return [(each.get("name"), [(part.tag, part.get("value")) for part in each.iter()]) for each in cases]


@pytest.fixture(scope="module")
def suite(users_suite, python):
    root = users_suite()
    options = "--kernelscope-explain=0", "--kernelscope-audit", "--junitxml=with.xml", "-o", "junit_family=legacy"
    done = python(root, "-m", "pytest", "--kernelscope", "test_ops.py", *options)
    return SimpleNamespace(root=root, done=done, records=listed(root / "kernelscope-runs"))


def test_logic_is_told_from_rounding_however_the_test_compares(suite):
    assert {name: each["conclusion"] for name, each in suite.records.items() if not each["passed"]} == {
        "test_rounding": "rounding",
        "test_logic": "logic",
        "test_logic_with_the_reference_first": "logic",
        "test_logic_of_a_gradient": "logic",
        "test_rounding_in_numpy": "rounding",
        "test_helper[rounding]": "rounding",
        "test_helper[logic]": "logic",
        "test_rounding_behind_a_helper_that_raises_its_own_error": "rounding",
        "TestOldStyle::test_rounding": "rounding",
        "test_other_than_the_values": "other",
    }
    assert {each["logic"] for each in suite.records.values() if each["conclusion"] == "rounding"} == {"same"}
    assert suite.records["test_helper[logic]"]["assertion"]["code"].startswith("assert_rms_close(")
    assert "test_ops.py::test_logic: wrong logic" in suite.done.stdout


def test_an_audit_finds_what_passes_and_should_not(suite):
    passed = {name: each for name, each in suite.records.items() if each["passed"]}
    assert {name: (each["logic"], each["accepts_zeros"]) for name, each in passed.items()} == {
        "test_hidden_logic": ("differs", False),
        "test_zeros_would_do": ("same", True),
    }


def test_outcomes_status_and_later_draws_are_those_of_plain_pytest(suite, python):
    plain = python(suite.root, "-m", "pytest", "--junitxml=without.xml", "-o", "junit_family=legacy")
    assert suite.done.returncode == plain.returncode == 1
    assert outcomes(suite.root / "with.xml") == outcomes(suite.root / "without.xml")


def test_each_failure_is_a_saved_run(suite, python):
    for record in suite.records.values():
        with run_file.reading(str(suite.root / "kernelscope-runs" / record["run"])) as (saved, _):
            judgement = saved.report.worst_judgement()
        assert (judgement.verdict, judgement.summary) == (record["verdict"], record["summary"])
    printed = python(suite.root, "-m", "kernelscope", "report", f"kernelscope-runs/{record['run']}").stdout
    assert record["verdict"].upper() in printed and record["summary"] in " ".join(printed.split())


def test_the_tolerance_that_is_suggested_would_do_and_stops_the_fault(suite, users_suite, python):
    found, root = suite.records["test_rounding"]["suggested_tolerance"], users_suite()
    tolerance = f"atol={found['atol']:g}, rtol={found['rtol']:g}"
    assert f"this tolerance is too tight, and {tolerance} would do" in suite.records["test_rounding"]["summary"]
    (root / "test_more.py").write_text(
        "from test_ops import assert_close, draw, norm, plain_norm, pytest\n"
        "def test_it():\n"
        "    for x, gain in (draw() for _ in range(10)):\n"
        f"        assert_close(norm(x, gain), plain_norm(x, gain), {tolerance})\n"
        "    with pytest.raises(AssertionError):\n"
        f"        assert_close(1.2 * norm(x, gain), plain_norm(x, gain), {tolerance})\n"
    )
    done = python(root, "-m", "pytest", "--kernelscope", "test_more.py")
    assert done.returncode == 0 and not listed(root / "kernelscope-runs") and "= kernelscope =" not in done.stdout


def test_under_xdist_wrong_logic_gets_its_line_and_a_fix(users_suite, python, line_of):
    root, tests = users_suite(), ("test_logic_with_the_reference_first", "test_logic_of_a_gradient")
    options = "-n2", "--kernelscope=my runs", "--kernelscope-explain=100"
    done = python(root, "-m", "pytest", *options, *(f"test_ops.py::{each}" for each in tests))
    records = listed(root / "my runs")
    assert done.returncode == 1 and "2 wrong logic." in done.stdout
    for test, marker in zip(tests, ("the norm's fault", "the gradient's fault"), strict=True):
        assert records[test]["suspects"][0]["line"] == line_of(root / "ops.py", marker)
        assert re.search(f"^-.*{marker}$", records[test]["fix"]["diff"], re.MULTILINE)


def test_a_failing_test_runs_twice_and_a_failure_of_ours_breaks_none(users_suite, python):
    root = users_suite()
    (root / "test_few.py").write_text(
        "import pathlib, torch\n"
        "from kernelscope.engine import checking\n"
        "checking.check = None\n"
        "def note(letter):\n"
        "    with open('log', 'a') as file: file.write(letter)\n"
        "def test_fails():\n"
        "    note('f'), torch.testing.assert_close(torch.ones(3).sin(), torch.ones(3).cos())\n"
        "def test_passes():\n"
        "    note('p'), torch.testing.assert_close(torch.ones(3), torch.ones(3))\n"
    )
    done = python(root, "-m", "pytest", "--kernelscope", "test_few.py")
    assert (done.returncode, (root / "log").read_text()) == (1, "ffp") and "1 failed, 1 passed" in done.stdout
    assert "Kernelscope failed on this assertion" in done.stdout


def test_without_the_flag_nothing_heavy_is_imported(tmp_path, python):
    (tmp_path / "test_it.py").write_text(
        "import sys\n"
        "def test_it():\n"
        "    assert 'kernelscope.assertions.plugin' in sys.modules\n"
        "    assert not {'torch', 'numpy', 'triton', 'msgspec', 'PySide6', 'rich'} & sys.modules.keys()\n"
    )
    # Other installed plugins may import torch themselves.
    done = python(tmp_path, "-m", "pytest", "--disable-plugin-autoload", "-p", "kernelscope")
    assert done.returncode == 0 and not (tmp_path / "kernelscope-runs").exists(), done.stdout
