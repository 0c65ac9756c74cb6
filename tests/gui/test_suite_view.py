import pytest
from PySide6.QtCore import Qt

pytestmark = pytest.mark.slow


def column(table, place):
    return [table.item(line, place).text() for line in range(table.rowCount())]


def test_a_family_fills_in_sorts_and_opens(user, device):
    user.press(Qt.Key.Key_U, Qt.KeyboardModifier.ControlModifier)
    suite = user.window.suite
    user.pick(suite.scope, ("family", "Sampling"))
    suite.dtypes["fp16"].click()
    user.click(suite.start)
    assert suite.tally.text() == "6 of 6, 6 pass"
    assert all(("speed" in cell.text()) == (device != "cpu") for cell in suite.cells)
    assert [suite.table.isColumnHidden(place) for place in (2, 3, 4, 5)] == [False, True, False, True]
    suite.cells[0].setText("✓ pass · 4.35e-5 · 0.0058× speed, and a good deal more")
    user.qtbot.waitUntil(lambda: suite.table.columnWidth(2) >= suite.table.sizeHintForColumn(2))
    suite.table.sortByColumn(2, Qt.SortOrder.DescendingOrder)
    errors = [suite.table.item(line, 2).error for line in range(3)]
    assert errors == sorted(errors, reverse=True) and column(suite.table, 0)[-1] == "ranks_kernel"
    user.click(suite.table.viewport(), suite.table.visualItemRect(suite.table.item(2, 4)).center())
    assert user.results.verdict.title.text().startswith("ranks_kernel · triton · bf16") and user.plot.tile
    assert user.heatmap.controls.metric_choice.currentText() == "equal or not"


def test_a_folder_survives_a_crash_and_stops_at_a_hang(open_window, folder):
    user = open_window()
    user.session.start()
    user.window.show_suite()
    suite = user.window.suite
    suite.choose_folder(str(folder))
    suite.start.click()
    user.qtbot.waitUntil(lambda: suite.tally.text().startswith("1 of 4"), timeout=60_000)
    user.click(suite.stop)
    assert column(suite.table, 5) == ["! error", "not run", "not run", "not run"]

    (folder / "b_hang.py").unlink()
    user.click(suite.start)
    assert [text.split()[1] for text in column(suite.table, 5)] == ["error", "pass", "fail"]
    user.click(suite.table.viewport(), suite.table.visualItemRect(suite.table.item(2, 5)).center())
    assert user.verdict[0] == "FAIL" and user.form.op.name == "d_wrong" and user.plot.tile


def test_integers_are_equal_or_not_with_both_values(user, file):
    user.load(file("many_outputs.py"), "off_by_one")
    user.run()
    assert user.heatmap.controls.metric_choice.value == "differs"
    assert user.plot.tile.values.numpy().tolist() == [[0, 0, 0], [0, 0, 1]]
    values = [int(word) for word in user.element.split() if word.isdigit() and len(word) == 19]
    assert "differs" in user.element and values[1] == values[0] + 1
