import sys
import weakref

import pytest
from msgspec.structs import replace
from PySide6.QtCore import Qt, QUrl

from kernelscope.gui.state.provenance import Provenance
from kernelscope.schema.case import Case
from kernelscope.schema.findings import Finding
from kernelscope.schema.rules import Tolerance


@pytest.mark.slow
def test_experiments_confirm_the_cause_and_show_me_zooms_to_it(user):
    user.session.experiment_budget = 100
    runner, agreed = user.results.diagnosis_runner, []

    def compare_with_the_card():
        if runner.entry and runner.progress.diagnosis:
            agreed.append(user.session.findings == runner.progress.diagnosis.findings)

    runner.changed.connect(compare_with_the_card)
    user.run("lost_tail")
    assert len(agreed) > 1 and all(agreed)
    assert user.results.verdict.cause.text().startswith("tail (confirmed). Only the last, partial tile")
    user.click(user.results.verdict.show_where)
    assert user.plot.visible() == ((0, 64), (106, 150))
    assert [line.x1() for line in user.plot.overlay.borders] == [127.5] and "Never stored" in user.element
    user.type(user.results.tolerance_bar.atol.field, "0.01")
    user.qtbot.keyClick(user.results.tolerance_bar.atol.field, Qt.Key.Key_Return)
    user.settle()
    user.results.open(user.results.findings)
    assert isinstance(user.session.report.choice, Tolerance)
    assert "tail (confirmed)" in user.results.findings.page.toPlainText()
    assert "Aligned sizes" in user.results.findings.page.toPlainText()


def test_a_finding_from_an_experiments_run_gets_the_names_of_the_axes():
    finding = Finding("other", "x along its axis 2; axis 0 at 1, axis 2 at 34 and on.")
    assert finding.with_axis_names(("axis 0", "H", "T")).summary == "x along its axis 2; axis 0 at 1, T 34 and on."


def test_stop_ends_the_experiments_and_keeps_the_run(user):
    user.session.experiment_budget = 100
    user.results.diagnosis_runner.changed.connect(user.window.stop_action.trigger)
    user.run("lost_tail")
    assert user.verdict[0] == "FAIL" and "tail (likely)" in user.results.verdict.cause.text()
    user.results.open(user.results.findings)
    assert "Run the case again" in user.results.findings.page.toPlainText() and not user.window.stop_action.isEnabled()


def test_a_click_leads_to_the_program_the_line_and_the_editor(user, file, line_of, tmp_path):
    path, source = file("swizzled.py"), user.results.source
    user.load(path, "twice")
    user.run()
    user.click(user.plot.viewport(), user.point_at(user.plot, user.plot.box, 20, 20))
    assert "Stored twice: last by program (4) of double" in user.element
    user.heatmap.panel.page.anchorClicked.emit(QUrl("source:"))
    user.settle()
    assert source.isVisible() and source.code.line == line_of(path, "store") and "program (0)" in source.origin.text()
    assert "grid 5" in source.launches.itemText(0)
    (tmp_path / "editor.py").write_text("import sys; open(sys.argv[0] + '.txt', 'w').write(sys.argv[1])")
    user.window.settings.preferences.editor = f"{sys.executable} '{tmp_path}/editor.py' {{file}}:{{line}}"
    user.click(source.edit)
    opened = tmp_path / "editor.py.txt"
    user.qtbot.waitUntil(lambda: opened.exists() and opened.read_text() == f"{path}:{source.code.line}")


@pytest.mark.slow
def test_a_replay_goes_when_its_run_does(user, monkeypatch):
    monkeypatch.setattr("kernelscope.gui.state.history.MAX_RUNS", 1)
    user.run("lost_tail")
    report, provenance = user.session.report, Provenance(user.session)
    as_on_a_gpu = replace(report.run, environment=replace(report.run.environment, interpreted=False))
    user.session.update_entry(user.session.shown, replace(report, run=as_on_a_gpu))
    assert "Replaying" in provenance.find_run()
    user.settle()
    replay = weakref.ref(provenance.find_run())
    assert replay().run.id != report.run.id
    user.run()
    user.run()
    assert replay() is None


@pytest.mark.slow
def test_drift_shows_both_curves_and_plays(user):
    drift = user.results.drift
    user.results.open(drift)
    user.run("drifting_state")
    curves = {each.name(): each.yData for each in drift.plot.listDataItems()}
    assert curves["triton"][-1] > curves["triton, restarted at each step"].max()
    assert "no step is wrong by itself" in drift.caption.text() and drift.by_channel.tile.values.shape == (16, 48)
    assert drift.player.slider.value() == user.session.judgement.check("out").first_step
    drift.player.slider.setValue(42)
    drift.player.play.click()
    user.qtbot.waitUntil(lambda: not drift.player.play.isChecked(), timeout=30_000)
    user.click(drift.player.open)
    assert drift.one_step.tile.values.shape == (4, 16) and user.heatmap.plane.slices[0] == 47


@pytest.mark.slow
def test_the_map_fills_in_and_a_click_opens_a_cell(user):
    sweep = user.results.sweep
    user.window.loader.open(Case("lost_tail", "small", {"N": 64}))
    user.settle()
    user.results.open(sweep)
    for axis, field, name, values in zip(sweep.axes, sweep.values, ("N", "seed"), ("63..65", "1 2"), strict=True):
        user.pick(axis, name)
        user.type(field, values)
    user.click(sweep.map)
    assert [[sweep.table.item(row, column).text()[0] for row in range(3)] for column in range(2)] == [list("✗✓✗")] * 2
    assert user.verdict[0] == "PASS" and user.title.startswith("in this case, but 4 of the sweep's 7 fail")
    user.click(sweep.table.viewport(), sweep.table.visualItemRect(sweep.table.item(2, 1)).center())
    case = user.session.report.run.case
    assert (case.sizes["N"], case.seed, user.verdict[0], user.heatmap.isVisible()) == (65, 2, "FAIL", True)


@pytest.mark.slow
def test_the_hunt_states_the_pattern_and_opens_the_smallest_case(user, file):
    user.load(file("hidden_faults.py"), "tuned")
    user.press(Qt.Key.Key_H, Qt.KeyboardModifier.ControlModifier)
    assert "It fails with autotune config 2" in user.results.sweep.page.toPlainText()
    assert "✗ 2" in [item.text() for item in user.results.sweep.items()]
    user.results.sweep.page.anchorClicked.emit(QUrl("open:0"))
    user.settle()
    assert (user.verdict[0], user.form.case.config, user.form.case.sizes["width"]) == ("FAIL", 2, 33)
