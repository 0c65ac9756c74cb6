"""What a new user sees first: the ways in, the verdict card, and a map that shows the fault's structure."""

import numpy as np
import pytest
from PySide6.QtWidgets import QApplication, QLabel, QPushButton

import kernelscope
from kernelscope.engine.saving import packing
from kernelscope.gui.shell.welcome import DEMOS
from kernelscope.reporting.colours import LIGHT, ColourScale
from kernelscope.schema.case import Case
from kernelscope.schema.rules import INPUT, Tolerance

ATTENTION = """
B, H, T, D = 2, 4, 24, 8
def attend(q, k):
    scores = (q @ k.mT).masked_fill(torch.ones(T, T, device=q.device).triu(1).bool(), -torch.inf)
    return scores.softmax(-1) @ k, scores.logsumexp(-1)
class Model(nn.Module):
    def forward(self, q, k):
        return attend(q, k)
class ModelNew(nn.Module):
    def forward(self, q, k):
        k = k.clone()
        k[:, 2:, 16:] = k[:, :2, 16:]
        return attend(q, k)
def get_inputs():
    return [torch.randn(B, H, T, D), torch.randn(B, H, T, D)]
"""


@pytest.fixture
def attention(user, source):
    user.window.loader.open(Case(path := source(ATTENTION)))
    user.settle()
    return path


def test_a_first_start_offers_demos_that_each_open_their_view(user):
    tree = user.window.kernels.tree
    folded = {
        each.text(0) for at in range(tree.topLevelItemCount()) if not (each := tree.topLevelItem(at)).isExpanded()
    }
    assert folded == {op.family for op in user.session.ops.values() if op.gallery}
    assert user.form.seed.isVisible() and user.form.dtype.isVisible() and not user.form.inputs.isVisible()
    for place, demo in enumerate(DEMOS):
        user.session.show(None)
        assert user.results.welcome.isVisible()
        user.start_demo(place)
        assert user.verdict[0] == "FAIL" and user.results.tabs.currentWidget().title == demo.tab


def test_the_tabs_hold_still_and_nothing_is_clipped_whatever_the_card_says(user, source):
    user.window.resize(1366, 768)
    card, tops = user.results.verdict, set()
    steps = [
        lambda: None,
        lambda: user.window.loader.open(Case("lost_tail")),
        lambda: user.results.tolerance_bar.use(Tolerance(2, 0)),
        lambda: user.window.loader.open(Case(source(f"raise ValueError({'long ' * 400!r})"))),
    ]
    for step in steps:
        step()
        user.settle()
        tops.add(user.results.tabs.y())
        assert user.window.size().toTuple() == (1366, 768)
        for each in filter(QLabel.isVisible, (*card.findChildren(QLabel), *card.findChildren(QPushButton))):
            assert each.parentWidget().rect().contains(each.geometry()), each.text()
    assert len(tops) == 1
    user.click(card.more)
    assert "long long" in card.details.toPlainText()
    card.sentence.show_text("long " * 400)
    assert card.sentence.is_cut and card.sentence.toolTip().count("long") == 400
    QApplication.activePopupWidget().close()


def test_a_pass_under_the_users_tolerance_says_so_with_its_values(user):
    user.run("lost_tail")
    card, bar = user.results.verdict, user.results.tolerance_bar
    assert "×" not in card.sentence.text() and not bar.atol.slider.isEnabled() and not bar.atol.field.text()
    user.type(bar.atol.field, "2")
    assert user.verdict[0] == "PASS" and card.title.text().startswith("only under atol=2 rtol=")
    assert "the default rule fails it" in card.notice.text() and bar.rtol.slider.isEnabled()
    assert LIGHT.verdicts["pass"] not in card.badge.styleSheet()


def test_the_first_view_has_the_axes_of_the_fault_and_one_scale(user, attention):
    heatmap, check = user.heatmap, user.session.judgement.worst_check()
    assert [user.session.report.run.output(heatmap.output).axes[each] for each in heatmap.plane.axes] == ["H", "T"]
    assert user.plot.tile.values.numpy().max() == pytest.approx(check.metrics.worst_ratio)
    assert user.window.kernels.tree.topLevelItem(0).child(0).isSelected()
    user.results.open(drift := user.results.drift)
    user.settle()
    assert drift.axis.currentText() == "T" and drift.player.slider.value() == 16
    assert "first past the limit: T = 16" in drift.plot.legend.text()
    user.session.pin()
    user.results.open(compare := user.results.compare)
    user.run()
    assert [plot.tile.values.shape for plot in compare.plots] == [(4, 24)] * 2


def test_the_output_the_slice_and_the_element_are_shared_and_survive_a_reload(user, attention):
    results, heatmap = user.results, user.heatmap
    results.open(metrics := results.views["Metrics"])
    user.pick(metrics.output, "out[1]")
    user.settle()
    heatmap.go_to((1, 0, 5))
    user.settle()
    user.window.loader.open(Case(attention))
    user.settle()
    assert heatmap.output == "out[1]" and "out[1][B=1, H=0, T=5]" in user.element
    results.open(results.drift)
    user.settle()
    assert (results.drift.output.value, results.drift.player.slider.value()) == ("out[1]", 5)
    assert "Only B = 1, as in the heatmap" in results.drift.caption.text()
    user.session.pin()
    user.run()
    results.open(compare := results.compare)
    user.settle()
    assert "Only B = 1, as in the heatmap" in compare.caption.text()
    assert [plot.overlay._selected for plot in compare.plots] == [(0, 5)] * 2


def test_an_input_can_be_viewed(user, attention):
    user.choose_output("k (input)")
    assert user.plot.tile.values.shape == (24, 8) and 2 < np.abs(user.plot.tile.values.numpy()).max() < 6
    user.heatmap.go_to((0, 1, 2, 3))
    user.settle()
    assert "k (input)[B=0, H=1, T=2, D=3]" in user.element and "limit" not in user.element
    controls, panel = user.heatmap.controls, user.heatmap.panel
    assert controls.about_input.text().endswith("fp32, of shape [2, 4, 24, 8]")
    assert not any(each.isVisible() for each in (controls.metric_choice, controls.log, panel.worst))
    user.choose_output("out[0]")
    assert controls.metric_choice.isVisible() and panel.worst.isVisible() and not controls.about_input.isVisible()


def test_integer_inputs_are_named_and_an_exact_output_has_no_ratio(user, model):
    inputs = "torch.arange(1, 25, dtype=torch.int8).view(4, 6), torch.ones(6)"
    user.window.loader.open(Case(model("return x, s", "return 2 * x, s", inputs, "x, s")))
    user.settle()
    assert " · int8 + fp32 · " in user.title and user.heatmap.error_map.metric == "absolute"
    user.click((card := user.results.verdict).more)
    assert "24 of 24 elements differ" in card.details.toPlainText() and "∞" not in card.details.toPlainText()
    card.details.close()


def test_a_saved_run_gives_no_input_away(normal, tmp_path):
    report = kernelscope.check(lambda x: x.sum(1), lambda x: x.mean(1), normal(4, 8), explain=0)
    assert any(key.implementation == INPUT for key in report._run.tensors)
    assert report._run.info.name.startswith("test_first_view_line_")
    report.save(path := str(tmp_path / "run.ksrun"))
    _, run = packing.unpack(path)
    assert not run.info.inputs and not any(key.implementation == INPUT for key in run.tensors)


def test_drift_says_when_there_are_no_steps(user):
    user.results.open(user.results.drift)
    user.run("lost_tail")
    assert "y has no axis of steps" in user.results.drift.caption.text()


def test_a_damaged_file_takes_the_previous_kernel_out_of_the_form(user, source):
    user.run("lost_tail")
    user.window.loader.open(Case(path := source("def (")))
    user.settle()
    assert user.form.op.target == path and not user.form.sizes.fields and not user.window.run_action.isEnabled()


@pytest.mark.parametrize("power", [0.2, 3, 7, 20])
def test_a_map_that_is_wrong_throughout_has_many_colours_and_none_is_calm(power):
    values = 10 ** (power + np.random.default_rng(0).random(500))
    scale = ColourScale("ratio", True, 1.0, LIGHT).fitted_to(values)
    colours = scale.colours(values).astype(int)
    assert np.ptp(colours[:, 1]) > 80 and (colours[:, 0] > colours[:, 2]).all()
    assert dict(scale.ticks())[0.5] == {0.2: "the limit", 3: "1–1,200×", 7: "1–1.2e7×", 20: "1–1.2e20×"}[power]


def test_the_warm_colours_start_at_the_limit_unless_a_map_is_wrong_throughout():
    scale, wrong, right = ColourScale("ratio", True, 1.0, LIGHT), np.linspace(200, 800, 50), np.full(50, 0.1)
    assert scale.fitted_to(np.concatenate([wrong, right])).past == (1, 1000)
    assert scale.fitted_to(wrong, right).past == scale.fitted_to(wrong).past == pytest.approx((230, 800))
