"""The Tests tab lists a folder's assertions. A click opens one, and it runs again on request or when it is saved."""

import threading
from functools import partial

from PySide6.QtCore import Signal
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QSizePolicy, QTreeWidgetItem, QWidget

from kernelscope.gui.state.file_watcher import FileWatcher
from kernelscope.gui.state.session import Session
from kernelscope.gui.state.settings import Preferences
from kernelscope.gui.widgets.basic import DIM, button, column, label, row, table, tip
from kernelscope.reporting import assertions, wording
from kernelscope.reporting.colours import Theme
from kernelscope.schema.errors import ErrorInfo, RunError
from kernelscope.schema.records import AssertionRecord
from kernelscope.storage.assertion_folder import AssertionFolder
from kernelscope.worker.reruns import run_again

_LONGEST_NAME = 60  # characters that the column of tests is wide at most


class AssertionsView(QWidget):
    chosen = Signal(str)  # the path of a saved run

    def __init__(self, session: Session, preferences: Preferences, theme: Theme) -> None:
        super().__init__()
        self._session, self._preferences, self._theme = session, preferences, theme
        self._folder: AssertionFolder | None = None
        self.records: list[AssertionRecord] = []
        self._now_passing: set[str] = set()  # tests that have passed since the folder was opened
        self._asked: set[str] = set()  # tests that the user has had run again
        self._is_due = False
        self.tree = table("found", "test", "where", "what to do")
        self.tree.setAccessibleName("Assertions")
        for place in (0, 1):
            self.tree.header().setSectionResizeMode(place, self.tree.header().ResizeMode.Interactive)
        self.tree.setColumnWidth(0, self.fontMetrics().horizontalAdvance("hides wrong logic   "))
        self.again = button("Run again", "Run the chosen test as it is now, with your rights")
        self.tally = label("", DIM)
        self.tally.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.setLayout(column(row(self.again, self.tally, grow=self.tally), self.tree, margin=3))
        self._watcher = FileWatcher()
        self._watcher.saved.connect(self._saved)
        self.again.clicked.connect(self._run)
        self.tree.currentItemChanged.connect(self._picked)
        session.busy_changed.connect(self._follow_engine)

    @property
    def current(self) -> AssertionRecord | None:
        item = self.tree.currentItem()
        return self.records[self.tree.indexOfTopLevelItem(item)] if item else None

    def set_theme(self, theme: Theme) -> None:
        self._theme = theme
        for place, record in enumerate(self.records):
            self._describe(self.tree.topLevelItem(place), record)

    def open(self, path: str) -> None:
        """Runs no code. The wrong ones come first, since those that only round need no looking into."""
        self._folder, self._now_passing, self._asked = AssertionFolder(path), set(), set()
        try:
            records = sorted(self._folder.read(), key=lambda each: (each.verdict != "fail", each.test))
        except RunError as error:
            self._fill([], None)
            self.tally.setText(str(error))
        else:
            self._fill(records, None)

    def _fill(self, records: list[AssertionRecord], test: str | None) -> None:
        self.tree.blockSignals(True)
        self.tree.clear()
        self.records = records
        for record in records:
            self._describe(QTreeWidgetItem(self.tree), record)
        self.tree.blockSignals(False)
        longest = min(_LONGEST_NAME, max((len(each.test) for each in records), default=0) + 4)
        self.tree.setColumnWidth(1, longest * self.fontMetrics().averageCharWidth())
        left = [each for each in records if each.test not in self._now_passing]
        self.tally.setText(
            f"{assertions.tally(left) or 'No assertion fails'}, in {self._folder.path if self._folder else ''}"
        )
        if item := self.tree.topLevelItem(next((at for at, each in enumerate(records) if each.test == test), 0)):
            self.tree.setCurrentItem(item)
        self._follow_engine()

    def _describe(self, item: QTreeWidgetItem | None, record: AssertionRecord) -> None:
        assert item
        verdict = (
            "pass" if record.test in self._now_passing else "unsure" if record.verdict == "pass" else record.verdict
        )
        found = "✓ passes now" if verdict == "pass" else assertions.title(record)
        texts = (
            found,
            record.test,
            wording.line_name(record.assertion),
            "" if verdict == "pass" else assertions.advice(record),
        )
        for place, text in enumerate(texts):
            item.setText(place, text)
            item.setToolTip(
                place, tip(record.test if place == 1 else record.assertion.code if place == 2 else record.summary)
            )
        item.setForeground(0, QColor(self._theme.verdicts[verdict]))

    def _picked(self) -> None:
        if not (self._folder and (record := self.current)):
            return
        self._watcher.watch(record.files)
        if record.test in self._now_passing:
            self._session.show(None)
        elif run := self._folder.run_of(record):
            self.chosen.emit(str(run))
        else:
            self._session.notified.emit(record.summary)

    def _saved(self) -> None:
        """A list that has come from elsewhere could name any program, so that runs only once it has been asked to."""
        record, folder = self.current, self._folder
        if self._preferences.live and record and folder and record.origin:
            self._is_due = record.origin.saved_in == str(folder.path) or record.test in self._asked
            self._follow_engine()

    def _follow_engine(self) -> None:
        self.again.setEnabled(bool(self.records) and not self._session.busy)
        if self._is_due and not self._session.busy:
            self._session.tasks.start(self._run_soon())

    async def _run_soon(self) -> None:
        if self._is_due:
            self._run()

    def _run(self) -> None:
        if not (self._folder and (record := self.current)) or self._session.busy:
            return
        folder, session, self._is_due = self._folder, self._session, False
        self._asked.add(record.test)
        self._watcher.mark_read(record.files)

        def job(stop: threading.Event) -> list[AssertionRecord]:
            run_again(folder, record, session.experiment_budget, stop, session.log.append)
            return [each for each in folder.read() if each.test == record.test]

        session.start_job(f"Running {record.test} again", job, partial(self._ran, folder, record))

    def _ran(self, folder: AssertionFolder, old: AssertionRecord, new: list[AssertionRecord] | ErrorInfo) -> None:
        if isinstance(new, ErrorInfo):
            self._session.notified.emit(new.message)
        elif folder is self._folder:
            (self._now_passing.discard if new else self._now_passing.add)(old.test)
            first = next(at for at, each in enumerate(self.records) if each.test == old.test)
            later = [each for each in self.records[first:] if each.test != old.test]
            self._fill([*self.records[:first], *(new or [old]), *later], old.test)
            self._session.notified.emit(f"{old.test}: {assertions.title(new[0]) if new else 'it passes now'}.")
