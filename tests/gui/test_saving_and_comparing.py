import sys
from xml.etree import ElementTree

import psutil
import pytest
from PySide6.QtCore import Qt
from PySide6.QtGui import QImage
from PySide6.QtWidgets import QApplication, QMessageBox

from kernelscope.gui.shell.workers_dialog import WorkersDialog
from kernelscope.schema.case import Case
from kernelscope.schema.machine import Place

pytestmark = pytest.mark.slow


def trigger(user, words):
    next(each for each in user.window.findChildren(type(user.window.run_action)) if words in each.iconText()).trigger()
    user.settle()


def test_a_saved_run_opens_without_running_and_runs_again_only_when_asked(user, tmp_path):
    path, mark = tmp_path / "mine.py", tmp_path / "ran"
    path.write_text(f"open({str(mark)!r}, 'w')\nfrom kernelscope.references.faulty.lost_tail import OP")
    user.window.loader.open(Case(str(path), "small"))
    user.settle()
    user.session.shown.notes, verdict = "First line\nsecond", user.verdict
    user.window.exporter.save(str(tmp_path / "a.ksrun"))
    user.settle()
    mark.unlink()
    user.window.loader.open_files([str(tmp_path / "a.ksrun")])
    user.settle()
    for view in reversed(user.results.views.values()):
        user.results.open(view)
        user.settle()
    user.click(user.results.verdict.show_where)
    assert user.session.report.run.file and user.verdict == verdict and user.plot.tile.over.numpy().any()
    assert user.results.verdict.notice.text().startswith("Notes: First line") and not user.window.run_action.isEnabled()
    user.type(user.results.tolerance_bar.atol.field, "100")
    assert user.verdict[0] == "PASS" and not mark.exists()
    trigger(user, "Run the saved case again")
    assert not mark.exists()
    user.window.findChild(QMessageBox).button(QMessageBox.StandardButton.Ok).click()
    user.settle()
    assert mark.exists() and user.verdict == verdict and not user.session.report.run.file


def test_the_fixed_kernel_is_compared_with_the_faulty_one_on_one_scale(user, tmp_path):
    compare = user.results.compare
    user.run("lost_tail")
    user.results.open(compare)
    user.click(compare.compare_fixed)
    assert user.verdict[0] == "PASS" and compare.page.toPlainText().split()[:2] == ["fixed", "y."]
    assert [bool(plot.tile.over.numpy().any()) for plot in compare.plots] == [True, False]
    user.pick(compare.metric_choice, "absolute")
    assert compare.scale.peak == compare.plots[0].tile.peak > 100 * compare.plots[1].tile.peak
    compare.plots[1].zoom_to(10, 140)
    user.settle()
    assert compare.plots[0].tile.columns == compare.plots[1].tile.columns != (0, 150)
    user.pick(compare.mode, "drift")
    assert [each.name() for each in compare.drift.listDataItems()] == ["before", "after"]
    assert compare.drift.legend.isVisible()
    place = compare.mode.pos()
    user.pick(compare.mode, "source")
    assert compare.mode.pos() == place
    assert compare.source.isVisible() and "-    _linear[(M // 64, N // 64)]" in compare.source.toPlainText()
    user.type(user.results.tolerance_bar.atol.field, "0.01")
    assert user.session.pinned_result.report.choice == user.session.report.choice
    user.pick(compare.mode, "heatmaps")
    assert [each.text().count("under atol=0.01") for each in (*compare.titles, compare.caption)] == [0, 0, 1]
    assert len({(plot.y(), plot.height()) for plot in compare.plots}) == 1
    user.window.exporter.export(str(tmp_path / "a.html"))
    trigger(user, "Markdown")
    assert "Before and after" in (tmp_path / "a.html").read_text() and "- fixed: y" in QApplication.clipboard().text()


def test_a_pass_at_other_sizes_is_not_shown_as_fixed(user):
    user.run("lost_tail")
    user.results.open(user.results.compare)
    user.click(user.results.compare.pin)
    user.window.loader.open(Case("lost_tail", "small", {"N": 128}))
    user.settle()
    user.run()
    text = user.results.compare.page.toPlainText()
    assert user.verdict[0] == "PASS" and "the runs differ in sizes" in text and "not comparable" in text


def test_each_output_is_compared_along_its_own_axes(user, tmp_path):
    (path := tmp_path / "two.py").write_text(
        "from kernelscope import Op\n"
        "OP = Op(name='two', inputs=lambda draw: {'x': draw.normal(8, 40)}, reference=lambda x: (x + 1, x + 1),\n"
        "    candidates={'own': lambda x: (x + 2, x + 2)}, outputs={'a': ('rows', 'D'), 'b': ('T', 'E')})"
    )
    compare = user.results.compare
    user.window.loader.open(Case(str(path)))
    user.settle()
    user.results.open(compare)
    user.click(compare.pin)
    user.run()
    for output, names in (("a", ["rows", "D"]), ("b", ["T", "E"])):
        user.pick(compare.output, output)
        for plot in compare.plots:
            assert [plot.main.getAxis(side).labelText for side in ("left", "bottom")] == names
    user.pick(compare.mode, "drift")
    assert compare.drift.getAxis("bottom").labelText == "T"  # E is longer, but is not named as a sequence is.


def test_each_plot_is_exported_as_png_and_svg(user, tmp_path):
    user.run("lost_tail")
    for view, word in ((user.heatmap, "worst"), (user.results.drift, "limit"), (user.results.tolerance, "atol")):
        user.results.open(view)
        user.settle()
        for name in ("a.png", "a.svg"):
            user.window.exporter.export_plot(str(tmp_path / name))
            user.settle()
        assert QImage(str(tmp_path / "a.png")).size() == 2 * user.results.plot_to_export().size()
        assert word in "".join(ElementTree.parse(tmp_path / "a.svg").getroot().itertext())


def test_presentation_mode_enlarges_the_fonts_hides_the_panels_and_is_undone(user):
    user.run("lost_tail")
    texts = user.results.verdict.sentence, user.results.verdict.run_button, user.heatmap.caption
    sizes = lambda: [each.font().pointSizeF() for each in texts]  # noqa: E731
    before = sizes()
    user.press(Qt.Key.Key_F11)
    try:
        assert all(new > 1.3 * old for old, new in zip(before, sizes(), strict=True)) and user.window.width() <= 1366
        assert not any(each.isVisible() for each in (*user.window.docks.values(), user.heatmap.panel))
        user.press(Qt.Key.Key_Escape)
        assert not user.window.presentation.action.isChecked()
    finally:
        user.window.presentation.set_enabled(False)
    assert sizes() == before and all(each.isVisible() for each in (*user.window.docks.values(), user.heatmap.panel))


def test_a_worker_is_added_runs_a_file_live_and_is_lost(user, folder):
    session, dialog = user.session, WorkersDialog(user.window, user.session)
    dialog.show()
    user.type(dialog.name, "box")
    user.type(dialog.command, f"{sys.executable} -P -m kernelscope worker")
    user.click(dialog.add)
    try:
        assert dialog.message.text() == "box is ready." and dialog.tree.topLevelItem(1).text(1) in ("cpu", "cuda")
        user.pick(user.form.device, f"{session.machine.devices[0].id}@box")
        user.window.loader.open_files([str(folder / "d_wrong.py")])
        user.settle()
        assert user.verdict[0] == "FAIL" and user.results.verdict.title.text().endswith("on box")
        (folder / "helper.py").write_text("factor = 2")
        user.qtbot.waitUntil(lambda: user.verdict[0] == "PASS" and session.tasks.idle, timeout=60_000)
        shown, tile = session.shown, user.plot.tile
        session.engines.workers.put(type(session.engines.workers.named("box"))("box", "false"))
        psutil.Process(session.engines.connection(Place(host="box")).pid).kill()
        user.run()
        assert "box did not start" in user.results.verdict.notice.text()
        assert (session.shown, user.plot.tile) == (shown, tile)
    finally:
        session.engines.disconnect("box")
        session.engines.workers.remove("box")
        dialog.close()
