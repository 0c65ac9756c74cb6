"""A whole model, and a test suite's folder, in the window."""

from pathlib import Path

import pytest
from PySide6.QtCore import QPoint

from kernelscope.gui.views.model.strips import Key
from kernelscope.gui.widgets.plots import LogAxis
from kernelscope.schema.case import Case

EXAMPLE = Path(__file__).parents[2] / "examples" / "small_model.py"
TEST = """
import torch

def test_it():
    x = torch.randn(8, 16)
    torch.testing.assert_close(x * {factor}, x + x)
"""


def test_the_key_shows_the_whole_scale(qtbot):
    qtbot.addWidget(key := Key())
    key.resize(key.sizeHint())
    picture = key.grab().toImage()
    assert len({picture.pixel(x, 4) for x in range(picture.width())}) > 50


@pytest.mark.parametrize(("low", "high"), [(-2.45, -2.35), (-3.9, -3.1), (-0.2, 1.3), (-9, -2)])
def test_a_logarithmic_axis_has_ticks_however_narrow_it_is(qapp, low, high):
    ticks = [tick for _, level in LogAxis("left").tickValues(low, high, 300) for tick in level]
    assert len(ticks) >= 2 and all(low <= each <= high for each in ticks)


@pytest.mark.slow
def test_a_model_names_its_module_and_a_click_opens_another_call(user):
    user.window.loader.open(Case(str(EXAMPLE), layers=True))
    user.settle()
    assert user.verdict[0] == "FAIL" and "layers.2.mlp_norm" in user.verdict[1]
    assert user.verdict[1].endswith("though rounding hides it.")
    view = user.results.model
    assert view.is_offered and (view.items[""].text(0), view.items["layers.2.mlp_norm"].text(0)) == (
        "Model",
        "✗ mlp_norm",
    )
    user.results.open(view)
    view.tree.expandAll()
    view.tree.scrollToItem(item := view.items["layers.1.mlp_norm"])
    cells, steps = view.tree.visualRect(view.tree.indexFromItem(item, 1)), user.results.model_runs.model.steps
    user.click(view.tree.viewport(), QPoint(cells.left() + int(2.5 * cells.width() / steps), cells.center().y()))
    assert (user.verdict[0], user.session.shown.case.call) == ("PASS", "layers.1.mlp_norm@2")
    assert view.is_offered


@pytest.mark.slow
def test_a_listed_failure_opens_and_passes_once_it_is_mended(user, python, tmp_path):
    (tmp_path / "test_mine.py").write_text(TEST.format(factor=3))
    python(tmp_path, "-m", "pytest", "--kernelscope", "--kernelscope-explain=0")
    user.window.show_assertions(str(tmp_path / "kernelscope-runs"))
    user.settle()
    tests = user.window.tests
    assert (tests.tree.topLevelItem(0).text(0), user.verdict[0]) == ("wrong logic", "FAIL")
    (tmp_path / "test_mine.py").write_text(TEST.format(factor="2.0"))
    user.click(tests.again)
    user.qtbot.waitUntil(lambda: tests.tree.topLevelItem(0).text(0) == "✓ passes now", timeout=120_000)
