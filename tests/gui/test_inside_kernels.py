"""Suspects, the fix, and the values inside a kernel, in the real window."""

import json
import shutil
from pathlib import Path

import pytest
from PySide6.QtCore import Qt, QUrl
from PySide6.QtWidgets import QApplication

from kernelscope.reporting import page, records, tables

EXAMPLE = Path(__file__).parents[2] / "examples/grouped_matmul.py"
FAULT = EXAMPLE.read_text().splitlines().index("        groups = start // group") + 1
pytestmark = pytest.mark.slow


@pytest.fixture
def example(user, tmp_path):
    path = Path(shutil.copy(EXAMPLE, tmp_path / "a <b>.py"))
    user.load(str(path))
    return path


def test_a_fix_is_shown_reported_applied_compared_and_undone(user, example, tmp_path):
    results, session = user.results, user.session
    session.experiment_budget = 100
    user.run()
    assert results.verdict.line.text().startswith(f"a <b>.py, line {FAULT}:  groups = ")
    user.click(results.verdict.show_fix)
    text, failing = results.findings.page.toPlainText(), session.shown
    assert "+        groups = ks[:, None] // group" in text and "It has passed the whole check on fresh inputs" in text
    user.click(results.findings.copy)
    assert QApplication.clipboard().text() == session.localisation.fix.diff

    record = json.loads(json.dumps(records.as_dict(records.record("", session.report, session.judgement))))
    assert record["suspects"][0].keys() == {"file", "line", "code", "reason"} and record["suspects"][0]["line"] == FAULT
    assert "ks[:, None] // group" in record["fix"]["diff"] and record["fix"]["proven"]
    assert "```diff\n--- a/a <b>.py" in tables.as_markdown(session.report)
    html = page.as_html(session.engines.query_run, session.report)
    assert f"a &lt;b&gt;.py, line {FAULT}" in html and "ks[:, None] // group" in html
    session.engines.save(session.report, saved := tmp_path / "failing.ksrun")

    example.write_text(EXAMPLE.read_text() + "# changed meanwhile\n")
    results.findings.apply.click()
    assert "has changed since it was checked" in results.findings.fix_note.text()
    example.write_text(EXAMPLE.read_text())
    session.experiment_budget = 0
    results.findings.apply.click()
    user.settle()
    user.qtbot.waitUntil(lambda: user.verdict[0] == "PASS" and session.tasks.idle, timeout=60_000)
    assert session.pinned[0] is failing and results.compare.isVisible()
    user.window.loader.open(session.shown.case.changed(seed=7))
    user.settle()
    user.click(results.verdict.undo_fix)
    user.qtbot.waitUntil(lambda: user.verdict[0] == "FAIL" and session.tasks.idle, timeout=60_000)
    assert example.read_text() == EXAMPLE.read_text() and not results.verdict.undo_fix.isVisible()
    assert session.shown.case.seed == 7

    user.window.loader.open_files([str(saved)])
    user.settle()
    user.click(results.verdict.show_fix)
    assert session.localisation.fix and not results.findings.apply.isEnabled()
    user.click(results.verdict.show_line)
    assert results.source.code.line == FAULT and results.source.code.marks.suspects[FAULT][0] == 1
    assert "“scales[" in results.source.reason.text() and "<code>scales[" in html


def test_the_values_of_an_elements_program_follow_the_slider_and_open_as_tiles(user, example):
    source = user.results.source
    user.run()
    user.heatmap.go_to((20, 40))
    user.settle()
    user.results.open(source)
    user.settle()
    assert "program (1, 2) of matmul" in source.program.status.text()
    assert source.program.slider.maximum() == 3 and source.code.values.by_line[FAULT][0].summary == "0"
    user.qtbot.keyClick(source.program.slider, Qt.Key.Key_End)
    assert source.program.step_name.text() == "start = 128 (3 of 3)"
    assert source.code.values.by_line[FAULT][0].summary == "4" and not source.code.marks.shares

    place = next(place for variable, _, place in source.code.values.places() if variable.name == "weight")
    user.click(source.code.values, place.center())
    assert source.tile.isVisible() and source.tile.images[0].image.shape[:2] == (64, 16)
    source.program.slider.setValue(1)
    assert "at start = 0. weight: fp32 [64×16]" in source.tile.heading.text()
    source.tile.read(3, 5)
    assert source.tile.readout.text().startswith("weight[3, 5] = ") and "in float64" in source.tile.readout.text()
    source.code.word_chosen.emit(FAULT + 1, "inside")
    assert "inside: int1 [64×16], 1,024 of 1,024 true" in source.tile.heading.text()


def test_values_are_read_while_a_longer_search_goes_on(user, planted):
    results, session = user.results, user.session
    user.load(planted("x - mean, 0.0)", "tl.sin(x) - tl.cos(mean) * 3, 0.0)")[0])
    session.experiment_budget = 3
    user.run()
    results.open(results.findings)
    assert "No fix was proven among the first" in results.findings.page.toPlainText()
    results.findings.page.anchorClicked.emit(QUrl("longer:0"))
    results.verdict.show_line.click()
    user.qtbot.waitUntil(lambda: results.source.program.values is not None, timeout=60_000)
    assert results.diagnosis_runner.entry is session.shown and results.diagnosis_runner.budget == 300
    user.window.stop_action.trigger()
    user.settle()
    assert session.localisation.suspects
