"""Tests the user's own files in the window: opening them, choosing implementations, and live reload."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PySide6.QtCore import QMimeData, QPointF, Qt, QUrl
from PySide6.QtGui import QDropEvent
from PySide6.QtWidgets import QFileDialog, QMenu

import kernelscope
from kernelscope.api import showing
from kernelscope.schema.case import Case

pytestmark = pytest.mark.slow

MODELS = """import torch
import helper
rows = 40
class Model(torch.nn.Module):
    def forward(self, x): return 2 * x
class ModelNew(torch.nn.Module):
    def forward(self, x): return helper.factor * x
class Other(Model): pass
def get_inputs(): return [torch.randn(3, rows, 50)]
"""


@pytest.fixture
def path(tmp_path):
    (tmp_path / "helper.py").write_text("factor = 3")
    (tmp_path / "mine.py").write_text(MODELS)
    return tmp_path / "mine.py"


def drop(user, *paths):
    data = QMimeData()
    data.setUrls([QUrl.fromLocalFile(str(path)) for path in paths])
    buttons = Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier
    user.window.dropEvent(QDropEvent(QPointF(), Qt.DropAction.CopyAction, data, *buttons))
    user.settle()


def choose_file(user, path):
    dialog = next(each for each in user.window.findChildren(QFileDialog) if each.isVisible())
    dialog.filesSelected.emit([str(path)])
    dialog.reject()
    user.settle()


def save(user, path, text):
    """Saves as many editors do, by writing a new file and renaming it over the old one."""
    with user.qtbot.waitSignal(user.session.busy_changed, timeout=20_000):
        path.with_suffix(".tmp").write_text(text)
        path.with_suffix(".tmp").replace(path)
    user.settle()


def test_saving_runs_again_and_keeps_zoom_slice_and_tolerance(user, path):
    drop(user, path)
    assert user.verdict[0] == "FAIL" and user.form.sizes.fields["rows"].text() == "40"
    user.heatmap.controls.slicers[0].setValue(1)
    user.plot.zoom_to(5, 6)
    user.type(user.results.tolerance_bar.atol.field, "0.25")
    view = user.plot.visible(), user.heatmap.plane

    save(user, path.with_name("helper.py"), "factor = (")
    assert user.verdict[0] == "FAIL" and user.plot.tile and len(user.session.history.entries) == 1
    assert "helper.py, line 1: factor = (" in user.results.verdict.notice.text()
    save(user, path.with_name("helper.py"), "factor = None")
    assert user.verdict[0] == "ERROR" and not user.results.verdict.notice.isVisible()
    save(user, path.with_name("helper.py"), "factor = 2.01")
    assert user.verdict[0] == "PASS" and user.session.report.choice.atol == 0.25
    assert (user.plot.visible(), user.heatmap.plane) == view


def test_a_constant_follows_the_file_until_it_is_typed_over(user, path):
    drop(user, path)
    save(user, path, MODELS.replace("40", "41"))
    assert user.session.report.run.outputs[0].shape == (3, 41, 50)
    user.run(rows=7)
    save(user, path, MODELS.replace("40", "42"))
    assert user.session.report.run.outputs[0].shape == (3, 7, 50) and len(user.session.history.entries) == 4


def test_a_file_that_never_loaded_opens_once_it_is_fixed(user, path):
    path.write_text("def (")
    drop(user, path)
    assert user.verdict[0] == "ERROR"
    save(user, path, MODELS)
    assert user.verdict[0] == "FAIL" and user.form.op.name == "mine"


def test_implementations_inputs_and_gradients_are_chosen_in_the_form(user, path, tmp_path):
    drop(user, path)
    user.form.implementations.candidates["ModelNew"].click()
    assert not user.window.run_action.isEnabled()
    next(each for each in user.form.implementations.menu.actions() if each.text() == "Other").trigger()
    user.settle()
    torch.save(torch.ones(2, 2), tmp_path / "captured.pt")
    user.form.inputs.setCurrentIndex(1)
    user.form.inputs.activated.emit(1)
    choose_file(user, tmp_path / "captured.pt")
    user.form.options.fields["backward"].click()
    user.pick(user.form.options.fields["layout"], "transposed")
    user.run()
    run = user.session.report.run
    assert (user.verdict[0], run.candidates, run.case.layout) == ("PASS", ("Other",), "transposed")
    assert {each.name: each.shape for each in run.outputs} == {"out": (2, 2), "x.grad": (2, 2)}
    user.pick(user.form.implementations.reference, "ModelNew")
    user.run()
    assert user.verdict[0] == "FAIL" and user.session.report.run.case.reference == "ModelNew"


def test_two_tensor_files_at_once_or_in_turn_and_again_from_the_recent_ones(user, tmp_path):
    paths = tmp_path / "expected.npy", tmp_path / "actual.npy"
    np.save(paths[0], np.eye(4))
    np.save(paths[1], np.ones((4, 4)))
    drop(user, paths[0])
    assert "Name the file to compare" in user.verdict[1]
    user.press(Qt.Key.Key_O, Qt.KeyboardModifier.ControlModifier)
    choose_file(user, paths[1])
    assert "12 of 16" in user.verdict[1] and user.plot.tile.over.numpy().sum() == 12
    user.run("linear")
    recent = next(menu for menu in user.window.findChildren(QMenu) if "recent" in menu.title())
    recent.aboutToShow.emit()
    recent.actions()[0].trigger()
    user.settle()
    assert "12 of 16" in user.verdict[1] and len(user.session.history.entries) == 4


def test_a_list_of_cases_lands_on_the_one_that_fails(user, path):
    cases = "def get_inputs_dyn_list(): return [[torch.zeros(2)], [torch.ones(3)], [torch.zeros(4)]]"
    path.write_text(MODELS + cases)
    drop(user, path)
    # Zeros hide the fault, and other values in their place show it.
    assert [entry.verdict for entry in user.session.history.entries] == ["unsure", "fail", "unsure"]
    assert user.verdict[0] == "FAIL"
    assert user.form.preset.currentText() == "all 3 cases"


def test_files_as_arguments(open_window, path):
    user = open_window()
    user.window.start([Case(str(path), sizes={"rows": "2"})], kernelscope.Tolerance(100, 0))
    user.settle()
    assert user.verdict[0] == "PASS" and user.session.report.run.outputs[0].shape == (3, 2, 50)


def test_a_run_from_a_script_is_explorable_but_cannot_be_run(open_window, tmp_path, monkeypatch):
    commands = []
    monkeypatch.setattr(showing, "why_qt_fails", lambda: None)
    with monkeypatch.context() as patch:
        patch.setattr("subprocess.Popen", lambda command, **_: commands.append(command))
        kernelscope.show(kernelscope.compare(torch.eye(3), torch.zeros(3, 3)))
    script_run = Path(shutil.move(commands[0][-1], tmp_path))
    user = open_window()
    user.session.start()
    user.session.open_script_run(script_run, user.window.show_case)
    user.settle()
    assert user.plot.tile.over.numpy().sum() == 3 and not user.window.run_action.isEnabled()
