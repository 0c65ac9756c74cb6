"""Tests the heatmap, the tolerance bar and the drift plot."""

import numpy as np
import pytest
from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QImage

from kernelscope.reporting.colours import NAN_COLOUR
from kernelscope.reporting.planes import METRICS


def pixels(user):
    """Returns the heatmap's pixels as they are on screen."""
    area = user.plot.mapFromScene(user.plot.box.sceneBoundingRect()).boundingRect()
    image = user.plot.grab(area).toImage().convertToFormat(QImage.Format.Format_RGBX8888)
    return np.array(image.constBits()).reshape(image.height(), image.width(), 4)[..., :3].astype(int)


def warm(user):
    rgb = pixels(user)
    return rgb[..., 0] - rgb[..., 2] > 100


@pytest.mark.slow
def test_one_wrong_element_in_the_far_corner_is_visible_zoomed_out(user, file, device):
    side = 2051 if device == "cpu" else 16384
    user.load(file("misbehaving.py"), "one_wrong")
    user.run(M=side, N=side)
    found = warm(user)
    assert found[-6:, -6:].sum() >= 4 and not found[:-15, :-15].any()
    user.click(user.results.verdict.show_where)
    user.plot.grab()
    assert f"y[M={side - 1}, N={side - 1}]" in user.element and user.plot.overlay.numbers_drawn > 0
    assert (user.plot.tile.row_step, user.plot.tile.column_step) == (1, 1)


def test_a_right_kernel_shows_no_warm_colour_and_nan_stands_out(user, file):
    user.run("gated_mlp")
    assert user.plot.tile.values.numpy().any() and not warm(user).any()
    user.load(file("misbehaving.py"), "nan")
    user.run()
    assert (pixels(user) == QColor(NAN_COLOUR).getRgb()[:3]).all(-1).sum() > 100


def test_a_single_row_fills_the_height(user, file):
    user.load(file("misbehaving.py"), "one_wrong")
    user.run(M=1, N=11264)
    assert warm(user).any(axis=1).mean() > 0.95


@pytest.mark.slow
def test_every_rank_dtype_metric_and_scale_draws(user, file):
    user.load(file("many_outputs.py"), "off_by_one")
    user.run()
    controls = user.heatmap.controls
    assert user.heatmap.output == "ids"
    for output, shape in {"scalar": (1, 1), "mask": (1, 5), "ids": (2, 3), "fp8": (3, 5), "cache": (4, 5)}.items():
        user.choose_output(output)
        for metric in METRICS:
            user.pick(controls.metric_choice, metric)
            user.press(Qt.Key.Key_L)
            assert user.plot.tile.values.shape == shape and not user.plot.grab().isNull()
    user.choose_output("empty")
    assert user.plot.tile is None and user.heatmap.caption.text() == "empty is empty."
    user.results.tabs.setCurrentWidget(user.results.drift)
    for output, words in {"scalar": "no axis", "empty": "no axis", "ids": "at head = 2", "mask": "within"}.items():
        user.pick(user.results.drift.output, output)
        assert words in user.results.drift.caption.text()


@pytest.mark.slow
def test_axes_are_chosen_by_name_and_the_others_sliced_or_reduced(user):
    user.run("drifting_state", H=2)
    controls = user.heatmap.controls
    user.choose_output("out")
    assert (controls.rows.currentText(), controls.columns.currentText()) == ("step (48)", "channel (16)")
    worst, slices = user.plot.tile.values.numpy(), []
    for head in range(2):
        controls.slicers[1].setValue(head)
        user.settle()
        slices.append(user.plot.tile.values.numpy())
    np.testing.assert_array_equal(worst, np.max(slices, axis=0))
    user.pick(controls.rows, 2)
    np.testing.assert_array_equal(user.plot.tile.values.numpy(), slices[1].T)


@pytest.mark.slow
def test_hover_click_the_worst_list_and_flipping(user):
    user.run("lost_tail")
    user.click_row(user.heatmap.panel.worst, user.heatmap.panel.worst.topLevelItem(2))
    row, column = eval(user.heatmap.panel.worst.topLevelItem(2).text(0))
    (top, bottom), (left, right) = view = user.plot.visible()
    assert f"y[M={row}, N={column}]" in user.element and top <= row < bottom and left <= column < right < left + 20

    corner = user.point_at(user.plot, user.plot.box, right - 1, top)
    user.qtbot.mouseMove(user.plot.viewport(), corner)
    user.settle()
    assert f"y[M={top}, N={right - 1}]" in user.element and "0x0000" in user.element
    user.click(user.plot.viewport(), corner)
    user.plot.hovered.emit(None)
    assert f"y[M={top}, N={right - 1}]" in user.element

    seen = []
    for _ in range(2):
        user.press(Qt.Key.Key_F)
        seen.append(
            (user.heatmap.controls.metric_choice.currentText(), bool(user.plot.tile.values.numpy()[:, -1].any()))
        )
    assert seen == [("values of truth", True), ("values of triton", False)] and user.plot.visible() == view


@pytest.mark.slow
def test_any_pair_of_results(user):
    user.choose_kernel("ttt_infer_step")
    user.pick(user.form.preset, "small")
    user.pick(user.form.dtype, "bf16")
    user.run()
    controls = user.heatmap.controls
    user.pick(controls.metric_choice, "absolute")
    for pair in user.session.report.pairs:
        if pair.output == "y":
            user.pick(controls.actual, pair.actual)
            user.pick(controls.expected, pair.expected)
            assert user.plot.tile.values.numpy().max() == pair.metrics.max_abs
    assert len({pair.metrics.max_abs for pair in user.session.report.pairs if pair.output == "y"}) > 2


def test_the_tolerance_changes_verdict_counts_and_heatmap_without_a_run(user):
    user.run("lost_tail")
    run, before, bar = user.session.report.run, user.verdict, user.results.tolerance_bar
    mismatched = user.session.judgement.checks[0].metrics.mismatched
    user.type(bar.atol.field, "0.5")
    assert 0 < user.session.judgement.checks[0].metrics.mismatched < mismatched and user.verdict[1] != before[1]
    bar.atol.slider.setValue(bar.atol.slider.maximum())
    user.settle()
    assert user.verdict[0] == "PASS" and "under atol=" in user.title and not warm(user).any()
    user.type(bar.rtol.field, "-1")
    assert "0 or more" in bar.rule.text() and user.verdict[0] == "PASS"
    user.click(bar.reset)
    assert user.verdict == before and warm(user).any() and bar.atol.field.text() == ""
    assert user.session.report.run == run and len(user.session.history.entries) == 1


def test_a_rerun_keeps_the_zoom_and_the_tolerance(user):
    user.run("lost_tail")
    user.press(Qt.Key.Key_W)
    user.type(user.results.tolerance_bar.atol.field, "0.25")
    view = user.plot.visible()
    user.run(K=64)
    assert user.plot.visible() == view and user.session.report.choice.atol == 0.25


def test_every_tab_opens_on_the_output_that_the_verdict_names(user, file):
    user.load(file("many_outputs.py"), "off_by_one")
    user.run()
    for view in (user.results.drift, user.results.views["Metrics"]):
        user.results.open(view)
        assert view.output.value == "ids"
    assert user.element.startswith("Worst: ids[")


@pytest.mark.slow
@pytest.mark.parametrize(("output", "axis", "first"), [("y", "token", 4), ("w1", "chunk", 1)])
def test_drift_names_the_first_step_for_each_candidate_and_a_click_opens_it(user, output, axis, first):
    user.run("ttt_infer_step", C=4)
    drift = user.results.drift
    user.press(Qt.Key.Key_2, Qt.KeyboardModifier.ControlModifier)
    user.pick(drift.output, output)
    for candidate in user.session.report.run.case.candidates:
        assert f"{candidate} is first past the limit at {axis} = {first}." in drift.caption.text()
    box = drift.plot.getViewBox()
    user.click(drift.plot.viewport(), user.point_at(drift.plot, box, first - 1, box.viewRect().center().y()))
    assert user.heatmap.isVisible() and user.heatmap.output == output
    assert not user.plot.tile.over.numpy().any()
    user.heatmap.controls.slicers[user.session.report.run.output(output).step_axis].stepUp()
    user.settle()
    assert user.plot.tile.over.numpy().any()


def test_an_outdated_answer_never_paints(user):
    user.run("lost_tail")
    user.run("paged_gather")
    first, second = user.session.history.entries
    for entry in (first, second, first, second):
        user.session.show(entry)
    drawn = []
    draw = user.plot.draw
    user.plot.draw = lambda tile, scale: (drawn.append(tile), draw(tile, scale))
    user.settle()
    assert drawn and all(tile.columns == (0, 64) for tile in drawn)


@pytest.mark.slow
def test_the_arrow_keys_go_from_element_to_element(user):
    user.run("lost_tail")
    user.heatmap.go_to((3, 129))
    user.settle()
    for key, modifier in (
        (Qt.Key.Key_Down, Qt.KeyboardModifier.NoModifier),
        (Qt.Key.Key_Left, Qt.KeyboardModifier.ShiftModifier),
    ):
        user.qtbot.keyClick(user.plot, key, modifier)
        user.settle()
    assert user.element.startswith("y[M=4, N=119]") and user.plot.visible()[1][0] == 119


@pytest.mark.slow
def test_old_runs_make_way_but_not_the_pinned_one(user, monkeypatch):
    monkeypatch.setattr("kernelscope.gui.state.history.MAX_RUNS", 3)
    user.run("ranks_kernel")
    user.session.pin()
    for _ in range(4):
        user.run()
    assert [each.number for each in user.session.history.entries] == [1, 4, 5]
    assert user.window.runs.tree.topLevelItemCount() == 3
