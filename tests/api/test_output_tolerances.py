"""A tolerance for one output leaves the others as they were, wherever it is given and wherever it goes."""

import json
import runpy
import shlex

import pytest
import torch

import kernelscope
from kernelscope.cli.tolerance_options import parse_choice
from kernelscope.engine.saving import packing
from kernelscope.engine.verdict.judge import judge
from kernelscope.reporting import code_export, exports, records
from kernelscope.schema.case import Case
from kernelscope.schema.choices import given_choice
from kernelscope.schema.errors import RunError
from kernelscope.schema.rules import OutputTolerances, Tolerance
from kernelscope.storage.journal import Journal

INTEGERS, SCALES = torch.arange(8, dtype=torch.int8), torch.full((4,), 0.02)
RIGHT, WRONG = (INTEGERS, SCALES), (INTEGERS + 1, 2 * SCALES)
ODD_NAME = """a = 'b' ["c"]=1"""


@pytest.mark.parametrize(
    ("options", "verdicts"),
    [
        ({"atol": 1}, ["pass", "pass"]),
        ({"atol": {}}, ["fail", "fail"]),
        ({"atol": {"out[0]": 1}}, ["pass", "fail"]),
        ({"rtol": {"out[1]": 1.1}}, ["fail", "pass"]),
        ({"atol": {"out[0]": 1}, "rtol": {"out[1]": 1.1}}, ["pass", "pass"]),
        ({"atol": {"out[0]": 1}, "rtol": 1.1}, ["pass", "pass"]),
        ({"atol": 1, "rtol": {"out[1]": 0}}, ["pass", "pass"]),
        ({"atol": {"out[1]": 0, None: 1}}, ["pass", "fail"]),
        ({"atol": {"out[0]": 1}, "rule": "torch"}, ["pass", "fail"]),
    ],
)
def test_each_output_is_judged_by_its_own_tolerance(options, verdicts):
    assert [each["verdict"] for each in kernelscope.compare(RIGHT, WRONG, **options).to_dict()["outputs"]] == verdicts


def test_mistakes_raise():
    with pytest.raises(ValueError, match=r"names 'q', which is no output. There are: 'out\[0\]', 'out\[1\]'"):
        kernelscope.assert_matches(RIGHT, RIGHT, atol={"q": 1})
    with pytest.raises(ValueError, match="atol must be a finite number"):
        kernelscope.compare(RIGHT, RIGHT, atol={"out[0]": -1})
    with pytest.raises(TypeError, match="names of outputs"):
        kernelscope.compare(RIGHT, RIGHT, rtol={0: 1})
    with pytest.raises(ValueError, match="not both"):
        kernelscope.compare(RIGHT, RIGHT, rule="torch", atol={"out[0]": 1}, rtol=0)
    with pytest.raises(ValueError, match="--atol takes a number or OUTPUT=NUMBER"):
        parse_choice(None, ["out[0]"], None)


def test_a_pass_that_the_default_rule_fails_has_a_warning():
    def warnings(actual, **options):
        return [each for each in kernelscope.compare(RIGHT, actual, **options).to_dict()["warnings"] if "fails" in each]

    summary = kernelscope.compare(RIGHT, WRONG).summary
    assert warnings(WRONG, atol=1) == [f"It passes under your tolerance, but the default rule fails it: {summary}"]
    assert "under the rule of torch.allclose (1e-2)" in warnings((INTEGERS, SCALES + 0.005), rule="allclose")[0]
    assert not warnings(RIGHT, atol=1) and not warnings(WRONG, atol={"out[0]": 1})


def test_of_plain_numbers_the_last_counts():
    assert parse_choice(None, ["1", "2"], None) == Tolerance(2, 0)


@pytest.mark.parametrize("others", [None, "torch", Tolerance(1e-3, 0.5)])
def test_the_command_and_the_script_give_the_same_choice_again(others, tmp_path, monkeypatch):
    choice = OutputTolerances({ODD_NAME: Tolerance(1, 0), "out[1]": Tolerance(0, 1e-2)}, others)
    case = Case("linear", candidates=("triton",), seed=0)
    words = shlex.split(code_export.command(case, choice))
    rule, atol, rtol = (
        [words[at + 1] for at, word in enumerate(words) if word == flag] for flag in ("--rule", "--atol", "--rtol")
    )
    assert parse_choice(next(iter(rule), None), atol, rtol) == choice

    given = {}
    monkeypatch.setattr(kernelscope, "assert_matches", lambda *_, **options: given.update(options))
    exec(code_export.script(case, choice, tmp_path / "script.py"), {"__name__": "__main__"})
    assert given_choice(given.get("rule"), given["atol"], given["rtol"]) == choice


def test_it_reaches_the_engine_and_all_that_is_written(engines, file, tmp_path):
    case, choice = Case(file("quantiser.py")), parse_choice(None, ["out[0]=1"], ["out[1]=1.1"])
    report = engines.run(case, choice)
    (record,) = records.records_of(case.target, report)
    assert report.verdict == "pass" and "The logic is wrong" in record.warnings[0]
    assert json.loads(json.dumps(records.as_dict(record)))["output_tolerances"]["out[0]"] == {"atol": 1, "rtol": 0}

    for name in ("report.md", "report.html"):
        exports.export(engines.query_run, tmp_path / name, report, "", None, None)
        text = (tmp_path / name).read_text()
        assert "out[1]=1.1" in text and "the default rule fails it" in text
    assert "Tightest passing pairs for out[0] only" in text

    engines.save(report, tmp_path / "run.ksrun")
    saved, run = packing.unpack(str(tmp_path / "run.ksrun"))
    assert saved.report.choice == choice and judge(run, choice).verdict == "pass"
    with pytest.raises(RunError, match="no output"):
        judge(run, parse_choice(None, ["q=1"], None))

    Journal(tmp_path / "journal").add(case, choice, [record], [])
    journal = Journal(tmp_path / "journal")
    assert journal.find(case, choice) and not journal.find(case, parse_choice(None, ["out[0]=1"], None))

    test = tmp_path / "test_exported.py"
    test.write_text(code_export.pytest_file(report, record.candidate, test))
    runpy.run_path(str(test))["test_quantiser"](report.run.case.seed)
