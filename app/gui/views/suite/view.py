"""The Suite tab runs many kernels in each dtype, and fills in a table. A click opens a cell."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QCheckBox, QFileDialog, QHeaderView, QSizePolicy, QTableWidget, QTableWidgetItem, QWidget

from kernelscope.gui.state.history import Entry
from kernelscope.gui.state.session import Session
from kernelscope.gui.views.suite.cell import SuiteCell
from kernelscope.gui.widgets.basic import DIM, Dropdown, button, column, label, row
from kernelscope.gui.widgets.dialogs import open_dialog
from kernelscope.reporting.colours import Theme
from kernelscope.schema.case import Case
from kernelscope.schema.errors import RunError
from kernelscope.schema.machine import Place
from kernelscope.schema.targets import short
from kernelscope.search import suite

_OWN_DTYPE = "own dtype"  # the column for a file as it is written, or an op that has only integers
_DTYPES = ("fp32", "fp16", "bf16", _OWN_DTYPE)
_FOLDER = ("folder", "")


class SuiteView(QWidget):
    chosen = Signal(object)

    def __init__(self, session: Session, theme: Theme, place: Callable[[], Place]) -> None:
        super().__init__()
        self._session, self._theme, self._place = session, theme, place
        self._folders: list[str] = []
        self.cells: list[SuiteCell] = []
        self.scope = Dropdown("What to run")
        self.order = Dropdown("What a dtype's column sorts by", ["verdict", "error", "speed-up"])
        self.dtypes = {name: QCheckBox(name) for name in _DTYPES}
        self.start, self.stop = button("Run suite", "Run every cell under the default rule"), button("Stop", "Esc")
        self.tally = label("", DIM)
        self.tally.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.table = QTableWidget(0, 2 + len(_DTYPES))
        self._set_up_table()
        controls = row(
            self.scope,
            *self.dtypes.values(),
            self.start,
            self.stop,
            self.tally,
            label("sort by"),
            self.order,
            grow=self.tally,
        )
        self.setLayout(column(controls, self.table, margin=3))
        self.scope.activated.connect(self._scope_picked)
        self.order.activated.connect(self._sort)
        self.start.clicked.connect(self._run)
        self.stop.clicked.connect(session.stop)
        session.ops_changed.connect(self._list_scopes)
        session.busy_changed.connect(self._enable)
        session.entry_changed.connect(self._follow)
        self._list_scopes()
        self._scope_picked()
        self._enable()

    def set_theme(self, theme: Theme) -> None:
        self._theme = theme
        for cell in self.cells:
            cell.refresh(theme)

    def choose_folder(self, folder: str) -> None:
        self._folders = [*(each for each in self._folders if each != folder), folder]
        self._list_scopes()
        self.scope.choose(("folder", folder))
        self._scope_picked()

    def _set_up_table(self) -> None:
        table = self.table
        table.setHorizontalHeaderLabels(["kernel", "family", *_DTYPES])
        table.horizontalHeader().setToolTip("Each cell: verdict, error over limit and, on a GPU, speed-up")
        table.verticalHeader().hide()
        table.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 5)
        table.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        table.horizontalHeader().setMinimumSectionSize(12 * self.fontMetrics().averageCharWidth())
        table.setEditTriggers(table.EditTrigger.NoEditTriggers)
        table.setSelectionMode(table.SelectionMode.SingleSelection)
        table.setTabKeyNavigation(False)
        table.setWordWrap(False)
        table.sortByColumn(1, Qt.SortOrder.AscendingOrder)
        for signal in (table.itemClicked, table.itemActivated):
            signal.connect(lambda cell: self.chosen.emit(cell.entry) if getattr(cell, "entry", None) else None)

    def _list_scopes(self) -> None:
        families = {("family", op.family): op.family for op in self._session.ops.values() if op.is_built_in}
        folders = {("folder", each): _folder_name(each) for each in self._folders}
        options: dict[tuple[str, str | None], str] = {("family", None): "the whole catalog"}
        self.scope.set_options({**options, **families, **folders, _FOLDER: "a folder of files…"}, self.scope.value)

    def _scope_picked(self) -> None:
        if self.scope.value == _FOLDER:
            self.scope.setCurrentIndex(0)
            dialog = QFileDialog(self, "A folder of kernels (running the suite runs its .py files)")
            dialog.setFileMode(QFileDialog.FileMode.Directory)
            dialog.fileSelected.connect(self.choose_folder)
            open_dialog(dialog)
        for name, box in self.dtypes.items():  # A file need not work in any dtype but its own.
            box.setChecked(name == _OWN_DTYPE or self.scope.value[0] == "family")

    def _enable(self) -> None:
        self.start.setEnabled(not self._session.busy)
        self.stop.setEnabled(self._session.busy)
        for cell in self.cells:
            if not cell.entry:
                cell.setText("…" if self._session.busy else "not run")

    def _rows(self) -> list[tuple[str, str, dict[str, Case]]]:
        """Returns each kernel's name, its family, and its case for each column."""
        kind, which = self.scope.value
        if kind == "folder":
            return [
                (
                    short(case.target),
                    _folder_name(which),
                    {each: case.changed(dtype=None if each == _OWN_DTYPE else each) for each in _DTYPES},
                )
                for case in suite.in_folder(which)
            ]
        ops = suite.built_in((op for op in self._session.ops.values() if op.is_built_in), which)
        return [
            (
                op.name,
                op.family,
                {each if each in _DTYPES else _OWN_DTYPE: Case(op.target, dtype=each) for each in op.dtypes},
            )
            for op in ops
        ]

    def _run(self) -> None:
        try:
            rows = self._rows()
        except RunError as error:
            self.tally.setText(str(error))
            return
        self.table.setSortingEnabled(False)
        self.table.setRowCount(0)
        self.cells, cases = [], []
        for name, family, by_dtype in rows:
            if ticked := {dtype: case for dtype, case in by_dtype.items() if self.dtypes[dtype].isChecked()}:
                self.table.insertRow(line := self.table.rowCount())
                self.table.setItem(line, 0, QTableWidgetItem(name))
                self.table.setItem(line, 1, QTableWidgetItem(family))
                for dtype in sorted(ticked, key=_DTYPES.index):
                    self.cells.append(SuiteCell(self.order))
                    self.table.setItem(line, 2 + _DTYPES.index(dtype), self.cells[-1])
                    cases.append(ticked[dtype].at(self._place()))
        used = {cell.column() for cell in self.cells}
        for place in range(2, self.table.columnCount()):
            self.table.setColumnHidden(place, place not in used)
        self.table.setSortingEnabled(True)
        self._count()
        if cases:
            self._session.run_suite(cases, self._fill)

    def _fill(self, position: int, entry: Entry) -> None:
        self.cells[position].entry = entry
        self._follow(entry)

    def _follow(self, entry: Entry) -> None:
        for cell in (cell for cell in self.cells if cell.entry is entry):
            cell.refresh(self._theme)
            self._count()

    def _count(self) -> None:
        tally = Counter(cell.entry.verdict for cell in self.cells if cell.entry)
        verdicts = "".join(f", {count} {verdict}" for verdict, count in tally.items())
        self.tally.setText(f"{tally.total()} of {len(self.cells)}{verdicts}")

    def _sort(self) -> None:
        header = self.table.horizontalHeader()
        first = min((cell.column() for cell in self.cells), default=2)
        self.table.sortByColumn(max(first, header.sortIndicatorSection()), header.sortIndicatorOrder())


def _folder_name(folder: str) -> str:
    return Path(folder).name + "/"
