"""Tests starting, the kernel list, the form, the history, errors and settings."""

import os
import shutil
import signal
import subprocess
import sys
import time
from itertools import pairwise

import psutil
import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QApplication, QMessageBox

from kernelscope.gui.state.settings import Settings
from kernelscope.schema.case import Case


@pytest.mark.slow
def test_the_first_start_is_usable_at_once_and_a_demo_opens_a_faulty_kernel(open_window):
    user = open_window()
    user.window.start()
    user.results.welcome.demos[0].click()
    user.qtbot.wait(1)
    user.qtbot.keyClicks(user.form.sizes.fields["M"], "x")
    assert user.form.sizes.error_labels["M"].isVisible() and user.window.kernels.tree.topLevelItemCount() > 3
    assert not user.session.engines.connection().hello.reply.done()
    user.settle()
    assert user.verdict[0] == "FAIL" and "lost_tail" in user.results.verdict.title.text()
    over = user.plot.tile.over.numpy()
    assert over[:, -1].any() and not over[:, 0].any()


def test_search_and_last_verdicts(user):
    tree = user.window.kernels.tree
    user.run("linear")
    (item,) = tree.findItems("linear", Qt.MatchFlag.MatchRecursive)
    assert item.text(1) == "✓ pass" and item.parent().text(0) == "Matmul"
    user.type(user.window.kernels.search, "Cross")
    assert item.isHidden() and item.parent().isHidden()
    user.qtbot.keyClick(user.window.kernels.search, Qt.Key.Key_Return)
    assert user.form.op.name == "cross_entropy" and user.session.shown is None


@pytest.mark.slow
@pytest.mark.parametrize(("text", "words"), [("129", "More tokens"), ("0", "at least 1"), ("1e3", "whole number")])
def test_an_invalid_size_is_explained_beside_its_field(user, text, words):
    user.run("paged_gather", K=text)
    error_labels = user.form.sizes.error_labels
    assert [name for name, each in error_labels.items() if each.isVisible()] == ["K"] and words in error_labels[
        "K"
    ].text()
    assert not user.session.history.entries and not user.window.run_action.isEnabled()
    user.run(K=5)
    assert user.verdict[0] == "PASS" and not error_labels["K"].isVisible()


@pytest.mark.slow
def test_the_form_makes_the_case(user, device):
    user.choose_kernel("ttt_infer_step")
    assert user.form.preset.value == ("small" if device == "cpu" else "published")
    assert user.form.implementations.candidates["cuda"].isEnabled() == (device != "cpu")
    user.pick(user.form.device, "cpu")
    assert user.form.preset.value == "small" and "needs a GPU" in user.form.implementations.unavailable.text()
    user.pick(user.form.dtype, "bf16")
    user.type(user.form.seed.fields["seed"], "11")
    user.form.implementations.candidates["torch"].click()
    user.run(L=5)
    case = user.session.report.run.case
    assert (case.dtype, case.seed, case.device, case.candidates, case.sizes["L"]) == ("bf16", 11, "cpu", ("triton",), 5)
    user.press(Qt.Key.Key_4, Qt.KeyboardModifier.ControlModifier)
    page = user.results.views["Metrics"].page.toPlainText()
    assert user.results.views["Metrics"].isVisible()
    for words in ("torch against reference", "triton against reference", "triton against torch", "< 0.001", "≤ 1.5·"):
        assert words in page


def test_tab_goes_down_the_form(user):
    user.choose_kernel("lost_tail")
    form, rows = user.form, []
    user.click(form.more)
    form.preset.setFocus()
    while (field := QApplication.focusWidget()) is not form.options.fields["padding"]:
        assert form.isAncestorOf(field)
        rows.append(field.mapTo(form.widget(), field.rect().center()).y())
        user.qtbot.keyClick(field, Qt.Key.Key_Tab)
    assert len(rows) > 10 and all(below > above - 5 for above, below in pairwise(rows))


def test_going_back_to_an_earlier_run(user):
    user.run("lost_tail")
    picture = user.plot.tile
    user.run("paged_gather")
    user.click_row(user.window.runs.tree, user.window.runs.tree.topLevelItem(1))
    assert user.verdict[0] == "FAIL" and user.form.op.name == "lost_tail" and user.plot.tile == picture
    user.press(Qt.Key.Key_Right, Qt.KeyboardModifier.AltModifier)
    assert user.verdict[0] == "PASS" and not user.plot.tile.over.numpy().any()


@pytest.mark.slow
@pytest.mark.parametrize(("candidate", "words"), [("raises", "<b>not</b>"), ("segfault", "segmentation fault")])
def test_an_error_shows_its_line_and_everything_survives(user, file, line_of, candidate, words):
    path = file("misbehaving.py")
    user.run("lost_tail")
    picture = user.plot.tile
    user.load(path, candidate)
    user.run(N=7)
    assert user.verdict[0] == "ERROR" and words in user.verdict[1]
    assert user.results.error.isVisible() and f"line {line_of(path, candidate)}" in user.results.error.toPlainText()
    assert user.form.case.sizes["N"] == 7
    user.press(Qt.Key.Key_Left, Qt.KeyboardModifier.AltModifier)
    assert user.plot.isVisible() and user.plot.tile == picture
    user.run("linear")
    assert user.verdict[0] == "PASS"


def test_a_case_too_large_and_a_broken_file_are_errors(user, tmp_path):
    user.run("linear", M=10**7, N=10**7)
    assert user.verdict[0] == "ERROR" and "needs at least" in user.verdict[1]
    (tmp_path / "bad.py").write_text("import nonesuch")
    user.window.loader.open_files([str(tmp_path / "bad.py")])
    user.settle()
    assert "No module named 'nonesuch'" in user.verdict[1] and "line 1" in user.results.error.toPlainText()


@pytest.mark.slow
def test_stop_and_the_log(open_window, file):
    user = open_window()
    user.session.start()
    user.load(file("misbehaving.py"), "holds_gil")
    user.window.run_action.trigger()
    user.qtbot.waitUntil(lambda: "about to hold" in user.window.log.toPlainText(), timeout=60_000)
    assert user.window.statusBar().currentMessage() == "Running holds_gil…"
    assert user.window.progress.isVisible() and not user.window.run_action.isEnabled()
    user.press(Qt.Key.Key_Escape)
    assert user.window.statusBar().currentMessage() == "Stopped." and user.window.run_action.isEnabled()


def test_a_run_that_ends_does_not_take_over_from_another_kernel(user):
    user.choose_kernel("linear")
    user.window.run_action.trigger()
    user.choose_kernel("paged_gather")
    assert user.session.shown is None and len(user.session.history.entries) == 1
    assert "linear" in user.window.statusBar().currentMessage()


@pytest.mark.slow
def test_layout_theme_and_last_case_are_remembered(open_window):
    first = open_window()
    first.choose_kernel("cross_entropy")
    first.type(first.form.sizes.fields["V"], "77")
    first.window.set_theme("dark")
    first.window.docks["Kernels"].hide()
    first.window.close()
    second = open_window()
    second.window.start()
    second.settle()
    assert (second.form.op.name, second.form.case.sizes["V"], second.session.history.entries) == (
        "cross_entropy",
        77,
        [],
    )
    assert second.window.docks["Kernels"].isHidden() and second.window.palette().window().color().lightness() < 64


def test_version_1_settings_open_whole(file, tmp_path):
    settings = Settings(shutil.copy(file("settings-v1.ini"), tmp_path))
    case = Case("linear", "ragged", {"M": 7, "K": 203, "N": 130}, "fp16", 5, "cpu", ("triton",))
    assert (settings.preferences.theme, settings.preferences.timeout, settings.preferences.case) == ("dark", 30, case)
    assert all(settings.layout(part) for part in ("geometry", "docks", "heatmap"))


def test_running_the_same_case_again_does_not_write_the_settings(user, tmp_path):
    user.run("l2norm_fwd")
    path = tmp_path / "settings.ini"
    assert Settings(path).preferences.case.target == "l2norm_fwd"
    written = path.stat().st_mtime_ns
    user.run()
    assert path.stat().st_mtime_ns == written
    user.run("linear")
    assert path.stat().st_mtime_ns != written and "linear" in path.read_text()


def test_corrupt_settings_give_the_defaults(tmp_path):
    (tmp_path / "settings.ini").write_bytes(b"[General]\npreferences=\xff{,\n[layout]\ndocks=3")
    settings = Settings(tmp_path / "settings.ini")
    assert settings.preferences.case is None and settings.layout("docks").isEmpty()


def test_help_lists_the_shortcuts_and_a_run_can_be_copied(user):
    user.run("linear")
    user.press(Qt.Key.Key_C, Qt.KeyboardModifier.ControlModifier | Qt.KeyboardModifier.ShiftModifier)
    assert QApplication.clipboard().text().startswith("kernelscope check linear --preset small")
    user.press(Qt.Key.Key_F1)
    dialog = user.window.findChild(QMessageBox)
    assert "Flip between reference and candidate" in dialog.text()
    dialog.close()


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_ending_the_window_leaves_no_engine(ending, tmp_path):
    """SIGTERM closes the window as its button does."""
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "XDG_CONFIG_HOME": str(tmp_path)}
    command = [sys.executable, "-m", "kernelscope", "lost_tail"]
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE) as window:
        while window.poll() is None and not list(tmp_path.rglob("*.ksrun")):
            time.sleep(0.1)
        engines = psutil.Process(window.pid).children()
        window.send_signal(ending)
        assert b"Traceback" not in window.stderr.read()
    _, left = psutil.wait_procs(engines, timeout=5)
    assert engines and all(each.status() == psutil.STATUS_ZOMBIE for each in left)
    if ending == signal.SIGTERM:
        assert window.returncode == 0 and not list(tmp_path.rglob("*.ksrun"))


def test_a_preset_that_the_op_lacks_is_an_error_and_leaves_the_window_usable(user):
    user.window.start([Case("linear", preset="absent")])
    user.settle()
    assert not user.session.busy
    assert user.verdict[0] == "ERROR" and "has no preset 'absent'" in user.verdict[1]
