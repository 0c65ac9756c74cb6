"""Tests the Tolerance tab, and the noise rule in the other views."""

import math
import re
import subprocess
import sys

import pytest
import torch
from PySide6.QtCore import Qt, QUrl
from PySide6.QtWidgets import QApplication

import kernelscope
from kernelscope.gui.state.settings import Settings
from kernelscope.reporting.colours import UNWRITTEN_COLOUR
from kernelscope.schema.rules import OutputTolerances, Tolerance
from kernelscope.schema.variants import AS_GIVEN


@pytest.fixture
def view(user):
    user.results.tabs.setCurrentWidget(user.results.tolerance)
    return user.results.tolerance


def follow(user, page, choice):
    link = choice if isinstance(choice, str) else f"{choice.atol}/{choice.rtol}"
    assert f'href="{link}"' in page.toHtml()
    page.anchorClicked.emit(QUrl(link))
    user.settle()


def test_every_element_is_counted_and_the_pairs_are_tight(user, view):
    user.run("gated_mlp")
    assert view.study.density.numpy().sum() + view.study.equal == 32 * 64
    for pair in view.study.needs.pairs()[:2]:
        follow(user, view.page, pair)
        assert user.verdict[0] == "PASS" and user.results.tolerance_bar.atol.field.text() == f"{pair.atol:.3g}"
        user.type(user.results.tolerance_bar.atol.field, str(pair.atol * 0.85))
        assert user.verdict[0] == "FAIL" or pair.atol == 0


def test_elements_past_a_tolerance_are_coloured(user, view):
    def red():
        pixels = view.plot.image.image
        return view.study.density.numpy()[pixels[..., 0] > pixels[..., 2]].sum()

    user.run("lost_tail")
    assert red() == 0  # The curve is not the limit yet.
    view.chosen.emit(Tolerance(0.01, 0.01))
    user.settle()
    mismatched = user.window.session.judgement.checks[0].metrics.mismatched
    assert 0.95 * mismatched < red() <= mismatched


def test_dragging_the_curve_moves_the_verdict_and_warns_when_zeros_pass(user, view):
    user.run("lost_tail")
    assert not view.zeros_warning.isVisible() and all(each.verdict == "fail" for each in view.injected_faults.faults)
    plot, box = view.plot, view.plot.main.getViewBox()
    start = user.point_at(plot, box, plot.atol.pos().x(), plot.atol.pos().y())
    end = user.point_at(plot, box, plot.atol.pos().x(), math.log10(5))
    user.qtbot.mouseMove(plot.viewport(), start)
    user.qtbot.mousePress(plot.viewport(), Qt.MouseButton.LeftButton, pos=start)
    for at in ((start + end) / 2, end):
        user.qtbot.wait(30)
        user.qtbot.mouseMove(plot.viewport(), at)
    user.qtbot.mouseRelease(plot.viewport(), Qt.MouseButton.LeftButton, pos=end)
    user.settle()
    assert user.session.report.choice.atol == pytest.approx(5, rel=0.3) and user.verdict[0] == "PASS"
    assert view.zeros_warning.isVisible() and view.count.text().startswith("0 of 9,600")
    assert "let through" in view.page.toPlainText()


@pytest.mark.slow
def test_other_rules_side_by_side_and_in_force(user, view):
    user.run("sample_variance")
    verdicts = {each.rule: each.verdict for each in view.study.rule_verdicts}
    assert (verdicts["noise"], verdicts["allclose"], verdicts["published"]) == ("fail", "pass", None)
    follow(user, view.page, "fla")
    assert user.verdict[0] == "PASS" and user.results.tolerance_bar.rules.value == "fla"
    assert user.title.startswith("only under the rule of flash-linear-attention;")
    user.pick(user.results.tolerance_bar.rules, None)
    assert user.verdict[0] == "FAIL"


@pytest.mark.slow
def test_a_suggestion_is_tested_on_other_seeds_then_copied_and_exported(user, view, tmp_path):
    user.run("gated_mlp")
    user.click(view.calibrate)
    assert (view.suggestion.seeds, view.suggestion.passed) == (5, 5)
    tolerance, place = view.suggestion.tolerance, view.calibrate.pos()
    assert "this seed only" in view.page.toPlainText() and "Click it to use it" in view.page.toPlainText()
    follow(user, view.page, tolerance)
    assert view.calibrate.pos() == place and "It is in use" in view.page.toPlainText()
    user.click(view.copy)
    line = QApplication.clipboard().text()
    exec(line, {"torch": torch, "actual": torch.tensor(tolerance.atol / 2), "expected": torch.tensor(0.0)})
    assert f"atol={tolerance.atol}" in line

    view.write_test(str(tmp_path / "test_passes.py"))
    view.chosen.emit(Tolerance(0, 0))
    user.settle()
    view.write_test(str(tmp_path / "test_fails.py"))
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert "1 failed, 3 passed" in done.stdout, done.stdout
    assert "this seed alone" in (tmp_path / "test_fails.py").read_text()


@pytest.mark.slow
def test_a_tolerance_is_remembered_for_its_op_and_dtype_until_it_is_reset(open_window):
    first = open_window()
    first.session.start()
    first.run("lost_tail")
    first.type(first.results.tolerance_bar.atol.field, "9")
    first.window.close()
    user = open_window()
    user.start_demo()
    user.settle()
    user.run()
    assert user.verdict[0] == "PASS" and "Remembered for lost_tail in fp16" in user.results.tolerance_bar.rule.text()
    user.pick(user.form.dtype, "bf16")
    user.run()
    assert user.verdict[0] == "FAIL"
    user.window.step_history(-1)
    user.click(user.results.tolerance_bar.reset)
    assert user.verdict[0] == "FAIL" and not user.window.settings.preferences.tolerances


@pytest.mark.slow
def test_unwritten_elements_are_drawn_as_such_and_declarations_are_in_the_form(user):
    user.run("short_grid")
    assert user.heatmap.controls.metric_choice.value == "ratio" and "never written" in user.element
    assert "#{:02x}{:02x}{:02x}".format(*user.plot.image.image[-1, -1]) == UNWRITTEN_COLOUR
    user.type(user.form.options.fields["padding"], "y[15:]")
    user.run()
    assert user.verdict[0] == "PASS"
    user.run("scratch_in_input")
    assert user.heatmap.output == "x (changed input)"
    user.type(user.form.options.fields["in_place"], "x")
    user.run()
    assert user.verdict[0] == "PASS"
    user.choose_kernel("silent_tf32")
    user.pick(user.form.options.fields["precision"], "tf32")
    user.run()
    assert user.verdict[0] == "PASS"


@pytest.mark.slow
def test_drift_has_a_noise_band(user):
    user.run("drifting_state")
    user.results.tabs.setCurrentWidget(user.results.drift)
    for metric in ("ratio", "absolute"):
        user.pick(user.results.drift.metric_choice, metric)
        curves = {each.name(): each.yData for each in user.results.drift.plot.listDataItems()}
        assert (curves["reference"] < curves["noise band"]).all() and curves["triton"][-1] > curves["noise band"][-1]


def outcomes(user):
    return [check.outcome for check in user.session.judgement.checks]


def test_of_several_outputs_only_the_chosen_one_is_tuned(user, view, file):
    bar = user.results.tolerance_bar
    user.load(file("quantiser.py"))
    user.run()
    user.pick(view.output, "out[0]")
    assert bar.scope.currentText() == "for out[0] only" and user.heatmap.output == "out[0]"
    user.type(bar.atol.field, "1")
    assert outcomes(user) == ["pass", "fail"] and re.match(r"under atol=\S+ rtol=\S+ for out\[0\] · ", user.title)

    user.pick(bar.scope, "all")
    assert user.session.report.choice == Tolerance(1, 0) and user.verdict[0] == "PASS"
    assert "the default rule fails it" in user.results.verdict.notice.text()
    user.pick(bar.scope, "one")
    assert outcomes(user) == ["pass", "fail"] and not user.results.verdict.notice.isVisible()

    user.choose_output("out[1]")
    assert view.output.value == "out[1]" and bar.atol.field.text() == "" and bar.rules.value is None
    pair = view.study.needs.pairs()[0]
    assert pair.atol < 0.1
    follow(user, view.page, pair)
    assert user.session.report.choice.named == {"out[0]": Tolerance(1, 0), "out[1]": pair}
    user.click(view.copy)
    assert QApplication.clipboard().text().endswith(f"atol={pair.atol}, rtol=0.0)  # for 'out[1]'")
    user.pick(bar.rules, None)
    assert outcomes(user) == ["pass", "fail"]


def test_a_suggestion_loosens_no_other_output_even_from_a_tolerance_for_all(user, view, file):
    user.load(file("quantiser.py"))
    user.run()
    user.pick(view.output, "out[1]")
    user.pick(user.results.tolerance_bar.scope, "all")
    for_all = user.session.report.choice
    view.seeds.setValue(2)
    user.click(view.calibrate)
    suggested = view.suggestion.tolerance
    assert suggested.atol < 1  # The integers would need more.
    follow(user, view.page, suggested)
    assert user.session.report.choice == OutputTolerances({"out[1]": suggested}, for_all)
    user.pick(view.output, "out[0]")
    assert outcomes(user) == ["fail", "pass"] and not view.suggestion


def test_remembered_tolerances_outlive_an_output(user, file, tmp_path):
    key, own = f"{AS_GIVEN} {file('quantiser.py')}", {"out[0]": Tolerance(1, 0)}
    remembered = {key: OutputTolerances(own | {"gone": Tolerance(9, 9)}), "fp16 linear": Tolerance(1, 2)}
    settings = Settings(tmp_path / "earlier.ini")
    settings.preferences.tolerances = remembered
    settings.save()
    user.session.tolerances.update(Settings(tmp_path / "earlier.ini").preferences.tolerances)
    assert user.session.tolerances == remembered
    user.load(file("quantiser.py"))
    user.run()
    assert user.session.report.choice == OutputTolerances(own)
    user.choose_output("out[0]")
    user.type(user.results.tolerance_bar.atol.field, "2")
    assert user.window.settings.preferences.tolerances[key] == OutputTolerances({"out[0]": Tolerance(2, 0)})


def test_a_suggestion_allows_one_ulp_unless_the_results_are_equal():
    from kernelscope.schema.tuning import RTOLS, RequiredTolerance, suggest

    rarely_off, equal = (RequiredTolerance((atol,) * len(RTOLS), 1.0, 2**-10) for atol in (8e-6, 0.0))
    assert suggest([rarely_off], []).tolerance.rtol == 1e-3
    assert suggest([equal], []).tolerance == kernelscope.Tolerance(0, 0)


def test_a_tolerance_leaves_a_pinned_run_of_another_dtype_alone(user):
    user.run("lost_tail")
    user.session.pin()
    user.pick(user.form.dtype, "fp32")
    user.run()
    user.type(user.results.tolerance_bar.atol.field, "2")
    assert user.session.report.choice and user.session.pinned[0].report.choice is None


def test_a_tolerance_says_whether_it_lets_the_pinned_fault_through(user):
    user.run("lost_tail")
    user.window.compare_with_fixed()
    user.results.open(view := user.results.tolerance)
    for atol, outcome in (("0.01", "✓ caught"), ("9", "✗ let through")):
        user.settle()
        user.type(user.results.tolerance_bar.atol.field, atol)
        user.settle()
        assert f"the pinned run's fault\n{outcome}" in view.page.toPlainText()


def test_a_pass_that_a_tighter_tolerance_fails_gets_its_experiments(user):
    user.run("lost_tail")
    user.type(user.results.tolerance_bar.atol.field, "9")
    user.session.experiment_budget = 2
    user.run()
    assert user.verdict[0] == "PASS" and user.session.report.diagnoses["triton"].preliminary
    user.type(user.results.tolerance_bar.atol.field, "0.01")
    user.settle()
    assert user.verdict[0] == "FAIL" and user.session.localisation.suspects


def test_the_list_of_runs_calls_only_a_hand_set_tolerance_tuned(user, view):
    user.run("lost_tail")
    for choice, is_tuned in (("kernelbench", False), (Tolerance(0.01, 0.01), True)):
        view.chosen.emit(choice)
        user.settle()
        assert user.session.report.choice == choice
        assert user.window.runs.tree.topLevelItem(0).text(1).endswith("(tuned)") == is_tuned
