import csv
import runpy
from xml.etree import ElementTree

import pytest
import torch
from msgspec.structs import replace

import kernelscope
from kernelscope.engine.verdict.judge import judge
from kernelscope.reporting import exports, junit, records, terminal
from kernelscope.reporting.code_export import pytest_file
from kernelscope.reporting.tables import as_markdown
from kernelscope.schema.choices import given_choice
from kernelscope.schema.rules import Tolerance

LENIENT = "PASS only under atol=2 rtol=0; the default rule fails it"


@pytest.fixture(scope="module")
def twins(checked):
    return checked("lost_tail", preset="small", candidates=("triton", "fixed"))


def test_a_pass_under_a_tolerance_says_so_beside_the_verdict(twins):
    report = judge(twins[1], Tolerance(2, 0))
    headline = next(terminal.render(report))
    assert headline.plain.startswith(f"✓ {LENIENT}  lost_tail · triton") and headline.spans[0].style == "bold yellow"
    lines = [terminal.line(each, report.choice, "") for each in records.records_of("lost_tail", report)]
    assert [each.plain.partition("  ")[0] for each in lines] == [f"✓ {LENIENT}", "✓ PASS under atol=2 rtol=0"]
    assert as_markdown(report).startswith(f"### ⚠ {LENIENT}: lost_tail · triton")
    named = as_markdown(judge(twins[1], given_choice(None, {"y": 0.5}, None)))
    assert "### ✗ FAIL: " in named and "### ✓ PASS under atol=0.5 rtol=0 for y, and the default rule for" in named
    assert "### ✓ PASS: lost_tail · fixed" in as_markdown(twins[0])


def test_a_test_exported_from_a_cpu_names_no_device(twins, tmp_path):
    path, run = tmp_path / "test_it.py", twins[0].run
    on_cpu = replace(twins[0], run=replace(run, case=run.case.changed(device="cpu")))
    path.write_text(pytest_file(on_cpu, "fixed", path))
    assert "device" not in path.read_text() and "preset='small'" in path.read_text()
    runpy.run_path(str(path))["test_lost_tail"](0)


def test_junit_names_are_unique(twins, tmp_path):
    report = judge(twins[1], Tolerance(2, 0))
    found = [records.records_of(target, report)[0] for target in ("a.py", "b.py", "a.py")]
    junit.write(tmp_path / "a.xml", found, report.choice)
    (suite,) = ElementTree.parse(tmp_path / "a.xml").getroot()
    case = "triton · small · fp16 · seed 0"
    assert [each.get("name") for each in suite] == [f"a.py · {case}", f"b.py · {case}", f"a.py · {case} (2)"]
    assert suite[0].findtext("system-out") == "It passes only under atol=2 rtol=0; the default rule fails it."


@pytest.mark.slow
def test_a_spreadsheet_reads_text_as_text_and_numbers_as_numbers(engines, tmp_path):
    names = ["größe", "=1+1", " @SUM(A1)", "\N{FULLWIDTH EQUALS SIGN}1"]
    expected = torch.tensor([[3.0, 4.0]])
    kernelscope.compare(dict.fromkeys(names, expected), dict.fromkeys(names, -expected)).save(tmp_path / "a.ksrun")
    report = engines.open(str(tmp_path / "a.ksrun")).report
    exports.export(engines.query_run, path := tmp_path / "a.csv", report, "", None, None)
    assert path.read_bytes().startswith(b"\xef\xbb\xbf")
    rows = list(
        csv.DictReader(path.read_text("utf-8-sig").replace(",False,", ",0,").splitlines(), quoting=csv.QUOTE_NONNUMERIC)
    )
    assert [row["output"] for row in rows] == ["größe", *(f"'{name}" for name in names[1:])]
    assert [rows[0][name] for name in ("max_abs", "cosine", "worst_index")] == [8, pytest.approx(-1), "[0, 1]"]
