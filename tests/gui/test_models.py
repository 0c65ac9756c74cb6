"""A whole model, and a test suite's folder, in the window."""

from pathlib import Path

import pytest

from kernelscope.gui.views.model.strips import Key
from kernelscope.schema.case import Case
from kernelscope.schema.models import CallId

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


@pytest.mark.slow
def test_a_model_names_its_module_and_a_click_opens_another_call(user):
    user.window.loader.open(Case(str(EXAMPLE), layers=True))
    user.settle()
    assert user.verdict[0] == "FAIL" and "layers.2.mlp_norm" in user.verdict[1]
    view = user.results.model
    assert view.is_offered and (view.items[""].text(0), view.items["layers.2.mlp_norm"].text(0)) == (
        "Model",
        "✗ mlp_norm",
    )
    user.results.model_runs.open_call(CallId.parse("layers.1.mlp_norm@2"))
    user.settle()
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
