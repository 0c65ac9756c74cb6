"""The Sweep tab maps passes and failures over two axes, or hunts over all axes. A click opens a cell."""

import threading
from collections.abc import Callable, Iterable
from functools import partial
from html import escape
from os.path import exists, getmtime
from typing import Any

from PySide6.QtCore import Qt, QUrl, Signal
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QHeaderView, QLineEdit, QTableWidget, QTableWidgetItem, QTextBrowser, QWidget

from kernelscope.gui.state.sweeps import SweepTally
from kernelscope.gui.views.base import View, ViewContext
from kernelscope.gui.widgets.basic import ERROR_TEXT, Dropdown, button, column, label, row, tip
from kernelscope.gui.widgets.dialogs import CODE, ask_for_path, write_text
from kernelscope.reporting import code_export
from kernelscope.reporting.colours import Theme
from kernelscope.schema import rules
from kernelscope.schema.case import HUNT_BUDGET
from kernelscope.schema.errors import ErrorInfo
from kernelscope.schema.ops import OpInfo
from kernelscope.schema.progress import Progress
from kernelscope.schema.report import Report
from kernelscope.search import axes
from kernelscope.search.cells import OUTCOME_MARKS, CaseRunner, Cell, Outcome
from kernelscope.search.hunting import Hunt, hunt
from kernelscope.search.running import first_cells, run_on_engines

_CELL = Qt.ItemDataRole.UserRole
_HINT = (
    "Hunt starts from the case on the left, and tries sizes around each tile size, other values and layouts, and every "
    f"autotune config, for at most {HUNT_BUDGET:g} s. Map tries every pair of values on two axes."
)
Search = Callable[[CaseRunner, OpInfo, Cell], Hunt | None]


def _modification_times(files: Iterable[str]) -> dict[str, float]:
    return {file: getmtime(file) if exists(file) else 0 for file in files}


class SweepView(View):
    title = "Sweep"
    needs_result = False

    chosen = Signal(object)  # a case
    _laid_out = Signal(object)
    _tried = Signal(object, object, object)  # a cell, its row and its column

    def __init__(self, context: ViewContext) -> None:
        super().__init__(context)
        self._form = context.form
        self._choice: rules.Choice = None
        self._file_times: dict[str, float] = {}
        self._rows: list[Any] = []
        self._columns: list[Any] | None = None  # A hunt has no columns, since each row is an axis.
        self.found: Hunt | None = None
        self.axes = Dropdown("The axis down the side"), Dropdown("The axis across")
        self.values = QLineEdit(placeholderText="default values"), QLineEdit(placeholderText="default values")
        for field in self.values:
            field.setToolTip("Such as 63, 64, 65 or 60..70")
            field.setAccessibleName("Values of the axis")
        self.hunt, self.map = button("Hunt", "Look for failing cases, and shrink them"), button("Map", "Try each pair")
        self.table, self.page = QTableWidget(), QTextBrowser(openLinks=False)
        self._set_up_table()
        self.page.setMinimumHeight(3 * self.fontMetrics().height())
        self.table.setSizeAdjustPolicy(self.table.SizeAdjustPolicy.AdjustToContents)
        axis_fields = self.axes[0], self.values[0], label("by"), self.axes[1], self.values[1]
        controls = row(self.hunt, label("  or  "), self.map, *axis_fields)
        self.outdated = label("The kernel's files have changed since this sweep.", ERROR_TEXT)
        self.outdated.hide()
        self.setFocusProxy(self.hunt)
        self.setLayout(column(controls, self.outdated, self.table, self.page, margin=6, grow=self.page))
        self.hunt.clicked.connect(lambda: self._start("Hunting", self._hunt))
        self.map.clicked.connect(self._start_map)
        self.page.anchorClicked.connect(self._follow)
        self._laid_out.connect(self._lay_out)
        self._tried.connect(self._fill)
        self._form.changed.connect(self._follow_form)
        self.session.busy_changed.connect(self._follow_form)
        self._target = ""
        self._follow_form()

    def set_theme(self, theme: Theme) -> None:
        super().set_theme(theme)
        for item in self.items():
            self._paint(item)

    def plot_to_export(self) -> QWidget:
        return self.table

    def items(self) -> list[QTableWidgetItem]:
        found = self.table.findItems("", Qt.MatchFlag.MatchContains)
        return [item for item in found if item and item.data(_CELL)]

    def _set_up_table(self) -> None:
        table = self.table
        table.setEditTriggers(table.EditTrigger.NoEditTriggers)
        table.setSelectionMode(table.SelectionMode.SingleSelection)
        table.setTabKeyNavigation(False)
        table.setAccessibleName("Cases")
        table.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        table.horizontalHeader().setResizeContentsPrecision(40)
        table.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 8)
        for signal in (table.itemClicked, table.itemActivated):
            signal.connect(lambda item: self.chosen.emit(item.data(_CELL).case) if item.data(_CELL) else None)

    def _follow_form(self) -> None:
        op = self._form.op
        for widget in (self.hunt, self.map):
            widget.setEnabled(not self.session.busy and self._form.case is not None)
        if self._target != op.target and not self.session.busy:
            self._target, self.found, names = op.target, None, axes.names(op)
            sizes = [name for name in names if name in op.sizes]
            self.axes[0].set_options(names, sizes[0] if sizes else "values")
            self.axes[1].set_options(
                {None: "nothing"} | {name: name for name in names}, sizes[-1] if sizes[1:] else "dtype"
            )
            self._lay_out(None)
            self._show_message(_HINT)
            self._file_times = {}
        self.outdated.setVisible(self._file_times != _modification_times(self._file_times))

    def _start_map(self) -> None:
        pairs = zip(self.axes, self.values, strict=True)
        self._start(
            "Mapping", partial(self._map, [f"{axis.value}={field.text()}" for axis, field in pairs if axis.value])
        )

    def _start(self, text: str, search: Search) -> None:
        case, session = self._form.case, self.session
        if not case:
            return
        self._choice, self.found = session.choice_for(case), None
        self._file_times = _modification_times([*case.files(), *self._form.op.files])
        self.outdated.hide()
        report = session.report if session.report and session.report.run.case.target == case.target else None
        shown = session.candidate if report else None
        outcomes: list[Outcome] = []
        self._lay_out(None)
        self._show_message(f"{text}…")

        def work(stop: threading.Event) -> Hunt | None:
            places = session.places(stop)
            op, bases = first_cells(
                session.engines, case.at(places[0]) if places else case, self._choice, session.timeout, stop
            )
            base = next((each for each in bases if each.judgement and each.judgement.candidate == shown), bases[0])

            def count(cell: Cell) -> None:
                if cell.outcome != "skipped" and cell.judgement and cell.judgement.candidate == shown:
                    outcomes.append(cell.outcome)
                session.progressed.emit(Progress(f"{text}: {len(runner.cells)} cases"))

            runner = CaseRunner(run_on_engines(session.engines, self._choice, session.timeout, stop, places), count)
            runner.remember(base)
            return search(runner, op, base)

        def finish(found: Hunt | ErrorInfo | None) -> None:
            self._finish(found)
            # A later sweep that finds nothing does not clear the code of what an earlier one found.
            if report and shown and "fail" in outcomes:
                session.sweep = SweepTally(report, shown, outcomes.count("fail"), len(outcomes))
                session.shown_changed.emit()

        session.start_job(text, work, finish)

    def _hunt(self, runner: CaseRunner, op: OpInfo, base: Cell) -> Hunt:
        return hunt(runner, op, base, HUNT_BUDGET, lambda name, value, cell: self._tried.emit(cell, name, value))

    def _map(self, specs: list[str], runner: CaseRunner, op: OpInfo, base: Cell) -> None:
        assert isinstance(base.result, Report)
        over = [axes.read(spec, op, base.result.run) for spec in specs]
        cases = axes.cases(base.case, over)
        self._laid_out.emit(over)
        for cell in runner.many(cases):
            self._tried.emit(cell, *[*(axes.value_of(cell.case, axis.name) for axis in over), None][:2])

    def _lay_out(self, over: list[axes.Axis] | None) -> None:
        self._rows = list(over[0].values) if over else []
        self._columns = (list(over[1].values) if over[1:] else [None]) if over else None
        self.table.clear()
        self.table.setVisible(bool(over))
        self.table.setRowCount(len(self._rows))
        self.table.setColumnCount(len(self._columns or ()))
        self.table.horizontalHeader().setVisible(bool(over and over[1:]))
        for axis, set_labels in zip(
            over or (), (self.table.setVerticalHeaderLabels, self.table.setHorizontalHeaderLabels), strict=False
        ):
            set_labels([f"{axis.name}={value}" if isinstance(value, int | float) else value for value in axis.values])

    def _fill(self, cell: Cell, down: Any, across: Any) -> None:
        item, table = QTableWidgetItem(), self.table
        item.setData(_CELL, cell)
        item.setToolTip(tip(f"{cell.text}: {cell.summary}"))
        item.setTextAlignment(Qt.AlignmentFlag.AlignCenter)
        self._paint(item)
        table.show()
        if self._columns is not None:
            item.setText(f"{OUTCOME_MARKS[cell.outcome]} {cell.cause}".strip())
            table.setItem(self._rows.index(down), self._columns.index(across), item)
            return
        if down not in self._rows:
            self._rows.append(down)
            table.setRowCount(len(self._rows))
            table.setVerticalHeaderLabels(self._rows)
        item.setText(f"{OUTCOME_MARKS[cell.outcome]} {across}")
        line = self._rows.index(down)
        items = [item, *(each for place in range(table.columnCount()) if (each := table.takeItem(line, place)))]
        items = (
            [*items[1:], item]
            if isinstance(across, str)
            else sorted(items, key=lambda each: axes.value_of(each.data(_CELL).case, down))
        )
        table.setColumnCount(max(table.columnCount(), len(items)))
        for place, each in enumerate(items):
            table.setItem(line, place, each)

    def _paint(self, item: QTableWidgetItem) -> None:
        outcome = item.data(_CELL).outcome
        colour = QColor(self.theme.verdicts.get(outcome, self.theme.dim))
        item.setForeground(colour)
        colour.setAlpha(60 if outcome == "fail" else 20)
        item.setBackground(colour)

    def _finish(self, found: Hunt | ErrorInfo | None) -> None:
        if self.isVisible():
            self.page.setFocus()
        if isinstance(found, ErrorInfo):
            self._show_message(str(found))
        elif found is None:
            outcomes = [item.data(_CELL).outcome for item in self.items()]
            tally = ", ".join(
                f"{OUTCOME_MARKS[each]} {outcomes.count(each)} {each}" for each in dict.fromkeys(outcomes)
            )
            skipped = " A skipped case is one that the op or the kernel rejects." if "skipped" in outcomes else ""
            self._show_message(f"{tally}. Click a cell to open it.{skipped}")
        else:
            self.found = found
            page = ""
            for number, each in enumerate(found.failures):
                links = f"<a href='open:{number}'>Open it</a> &nbsp; <a href='script:{number}'>Export a script…</a>"
                smallest = escape(f"{each.title}: {each.smallest.text}")
                page += f"<p><big><b>It {escape(each.pattern)}.</b></big><br>{smallest} &nbsp; {links}</p>"
            self.page.setHtml(f"<p>{escape(found.summary)}</p>{page}")

    def _show_message(self, text: str) -> None:
        self.page.setPlainText(text)

    def _follow(self, link: QUrl) -> None:
        assert self.found
        cell = self.found.failures[int(link.path())].smallest
        if link.scheme() == "open":
            self.chosen.emit(cell.case)
        else:
            ask_for_path(self, "A script that fails the same way", "reproduce.py", CODE, partial(self._write, cell))

    def _write(self, cell: Cell, path: str) -> None:
        # The report's choice is without any remembered tolerance for an output that this case lacks.
        choice = cell.result.choice if isinstance(cell.result, Report) else self._choice
        self.session.notified.emit(write_text(path, code_export.script(cell.case, choice, path)))
