import asyncio
import gc

import pytest
import qasync
from PySide6.QtCore import QPointF, Qt

from kernelscope.gui.shell.window import MainWindow
from kernelscope.gui.state.session import Session
from kernelscope.gui.state.settings import Settings
from kernelscope.schema.case import Case


@pytest.fixture(scope="session", autouse=True)
def loop(qapp):
    """Runs asyncio on Qt's event loop, which qtbot turns while it waits."""
    qapp.setStyle("Fusion")
    loop = qasync.QEventLoop(qapp, already_running=True)
    asyncio.set_event_loop(loop)
    yield loop
    gc.unfreeze()  # Each window froze the live objects, which Triton would report as leaked at exit.


class User:
    """Works the real window as a person would."""

    def __init__(self, qtbot, window):
        self.qtbot, self.window, self.session = qtbot, window, window.session
        self.form, self.results, self.heatmap = window.form, window.results, window.results.heatmap
        self.plot = self.heatmap.plot

    def settle(self):
        self.qtbot.wait(20)
        self.qtbot.waitUntil(lambda: self.session.tasks.idle, timeout=120_000)

    def click(self, widget, at=None):
        self.qtbot.mouseClick(widget, Qt.MouseButton.LeftButton, pos=at or widget.rect().center())
        self.settle()

    def click_row(self, tree, item):
        tree.scrollToItem(item)
        self.click(tree.viewport(), tree.visualItemRect(item).center())

    def type(self, field, text):
        field.selectAll()
        self.qtbot.keyClicks(field, text)
        self.settle()

    def pick(self, choice, value):
        choice.choose(value)
        assert choice.value == value
        choice.activated.emit(choice.currentIndex())
        self.settle()

    def press(self, key, modifier=Qt.KeyboardModifier.NoModifier):
        self.plot.setFocus()
        self.qtbot.keyClick(self.window, key, modifier)
        self.settle()

    def start_demo(self, place=0):
        self.window.start()
        self.click(self.results.welcome.demos[place])

    def choose_output(self, name):
        tensors = self.heatmap.tensors
        tensors.scrollToItem(item := tensors.items_by_name[name])
        self.click(tensors.viewport(), tensors.visualItemRect(item).center())

    def choose_kernel(self, name):
        tree = self.window.kernels.tree
        self.click_row(tree, tree.findItems(name, Qt.MatchFlag.MatchRecursive)[0])

    def run(self, name=None, preset="small", **sizes):
        if name:
            self.choose_kernel(name)
            self.pick(self.form.preset, preset)
        for size, value in sizes.items():
            self.type(self.form.sizes.fields[size], str(value))
        self.click(self.results.verdict.run_button)

    def load(self, path, *candidates):
        """Sets a file's op up in the form, with only these candidates ticked."""
        self.window.loader.open(Case(path, candidates=candidates), run=False)
        self.settle()

    def point_at(self, view, box, x, y):
        return view.mapFromScene(box.mapViewToScene(QPointF(x, y)))

    @property
    def verdict(self):
        return self.results.verdict.badge.text()[2:], self.results.verdict.sentence.text()

    @property
    def title(self):
        return self.results.verdict.title.text()

    @property
    def element(self):
        return self.heatmap.panel.page.toPlainText()


@pytest.fixture
def open_window(qtbot, tmp_path):
    """Returns a function that opens a window with its own engine. One test's windows share their settings."""
    windows = []

    def open_window():
        window = MainWindow(Session(tmp_path), Settings(tmp_path / "settings.ini"))
        windows.append(window)
        with qtbot.waitActive(window):
            window.show()
        return User(qtbot, window)

    yield open_window
    for window in windows:
        window.close()
        window.deleteLater()


@pytest.fixture
def user(qtbot, tmp_path, engines):
    """Opens a new window on the shared, warm engine."""
    session = Session(tmp_path, engines)
    window = MainWindow(session, Settings(tmp_path / "settings.ini"))
    with qtbot.waitActive(window):
        window.show()
    session.experiment_budget = 0  # Only the tests of experiments wait for them.
    session.start()
    user = User(qtbot, window)
    user.settle()
    yield user
    session.tasks.close()
    window.hide()
    window.deleteLater()
