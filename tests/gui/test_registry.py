"""Listing a view in the registry is all that it takes to add a tab."""

import pytest
from PySide6.QtCore import Qt
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QLineEdit

from kernelscope.gui.views.base import View
from kernelscope.gui.views.registry import VIEWS
from kernelscope.gui.widgets.basic import column
from kernelscope.reporting.colours import DARK, LIGHT


class ToyView(View):
    title = "Toy"

    def __init__(self, context):
        super().__init__(context)
        self.text, self.fitted = QLineEdit(readOnly=True), False
        self.setLayout(column(self.text))
        self.setFocusProxy(self.text)

    def refresh(self):
        if report := self.session.report:
            self.text.setText(f"{report.verdict} in {self.theme.text}")

    def fit(self):
        self.fitted = True
        return True

    def plot_to_export(self):
        return self.text


class NotesView(View):
    title = "Notes"
    needs_result = False


@pytest.fixture
def user_with_toys(request):
    built_in = list(VIEWS)
    VIEWS.insert(0, ToyView)
    VIEWS.append(NotesView)
    try:
        return request.getfixturevalue("user")
    finally:
        VIEWS[:] = built_in


def visible_tabs(user):
    tabs = user.results.tabs
    return [tabs.tabText(index) for index in range(tabs.count()) if tabs.isTabVisible(index)]


def test_a_listed_view_gets_its_tab_shortcut_and_theme(user_with_toys):
    user = user_with_toys
    toy = user.results.views["Toy"]
    user.run("lost_tail")
    assert visible_tabs(user)[:2] == ["Toy", "Heatmap"] and toy.isVisible()
    user.press(Qt.Key.Key_2, Qt.KeyboardModifier.ControlModifier)
    assert user.heatmap.isVisible() and not toy.isVisible()
    user.press(Qt.Key.Key_1, Qt.KeyboardModifier.ControlModifier)
    assert toy.isVisible() and toy.text.hasFocus() and user.results.plot_to_export() is toy.text
    for name, theme in (("dark", DARK), ("light", LIGHT)):
        user.window.set_theme(name)
        assert toy.text.text() == f"fail in {theme.text}"
    user.results.fit()
    assert toy.fitted
    user.run("linear")
    assert toy.isVisible() and toy.text.text().startswith("pass")


def test_only_views_that_need_no_result_show_before_a_run(user_with_toys):
    assert visible_tabs(user_with_toys) == ["Result", "Sweep", "Notes"]


def test_a_view_past_the_ninth_has_a_menu_entry_but_no_shortcut(user_with_toys):
    user = user_with_toys
    (action,) = (each for each in user.window.findChildren(QAction) if each.text() == "Notes")
    action.trigger()
    assert user.results.views["Notes"].isVisible() and not action.shortcuts()
    assert user.results.plot_to_export() is None
