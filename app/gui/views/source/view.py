"""The Source tab shows the candidate's launches and code, with the line that stored the chosen element."""

from collections.abc import Sequence
from functools import partial
from os.path import isfile
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QListWidget

from kernelscope.gui.state.provenance import ProvenanceRun
from kernelscope.gui.views.base import View, ViewContext
from kernelscope.gui.views.source.code import CodeView, lex
from kernelscope.gui.views.source.editor import open_in_editor
from kernelscope.gui.widgets.basic import DIM, Dropdown, button, column, label, row, tip
from kernelscope.reporting.colours import Theme
from kernelscope.schema import formatting
from kernelscope.schema.errors import Location
from kernelscope.schema.queries import Origin

_MAX_ROWS = 3
_MAX_LAUNCHES = 200


class SourceView(View):
    title = "Source"

    def __init__(self, context: ViewContext) -> None:
        super().__init__(context)
        session = context.session
        self._provenance = context.provenance
        self._origin_query, self._lex_query = session.latest_query(), session.latest_query()
        self._element: tuple[str, tuple[int, ...]] | None = None
        self._lines: Sequence[Location] = ()
        self._sources: dict[str, str] = {}
        self._shown: tuple[object, ...] = ()
        self.origin, self.launches, self.code = label(wrap=True), QListWidget(), CodeView(self.theme)
        self.origin.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.launches.setAccessibleName("Launches")
        self.launches.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.file, self.edit = Dropdown("File"), button("Open in editor", "At the line that the cursor is on")
        controls = row(self.file, label("as it was when this ran", DIM), None, self.edit)
        self.setLayout(column(self.origin, self.launches, controls, self.code, margin=6, grow=self.code))
        self.setFocusProxy(self.code)
        self.file.activated.connect(lambda: self._show_file(self.file.value))
        self.edit.clicked.connect(lambda: open_in_editor(self, context.preferences, self.file.value, self.code.line))
        self.launches.currentRowChanged.connect(self._show_launch)
        self._provenance.changed.connect(partial(self.refresh, force=True))

    def set_theme(self, theme: Theme) -> None:
        self.code.set_theme(theme)
        super().set_theme(theme)

    def follow(self, output: str, index: tuple[int, ...] | None) -> None:
        self._element = None if index is None else (output, index)
        self.refresh()

    def show_line(self, line: Location) -> None:
        self._origin_query.discard()
        self.origin.setText(f"Line {line.line} of {Path(line.file).name}: {line.code}")
        self._mark([line])

    def refresh(self, force: bool = False) -> None:
        report, candidate = self.session.report, self.session.candidate
        if not (report and candidate and self.isVisible()):
            return
        shown, self._shown = self._shown, (report.run.id, candidate, self._element)
        if shown == self._shown and not force:
            return
        recorded, launches = self._provenance.find_run(), report.run.implementations[candidate].launches
        self._sources = (recorded.run.sources if isinstance(recorded, ProvenanceRun) else {}) | report.run.sources
        self.launches.clear()
        for launch in launches[:_MAX_LAUNCHES]:
            self.launches.addItem(str(launch))
            self.launches.item(self.launches.count() - 1).setToolTip(tip(str(launch)))
        self.launches.setFixedHeight(min(len(launches), _MAX_ROWS) * max(0, self.launches.sizeHintForRow(0)) + 4)
        self.launches.setVisible(bool(launches))
        self.file.set_options(
            {file: Path(file).name for file in self._sources}, launches[0].location.file if launches else None
        )
        self._mark([])
        self.origin.setText("Click an element of the heatmap to see the program and the line that stored it.")
        if self._element and any(each.name == self._element[0] for each in report.run.outputs):
            output, index = self._element
            if len(index) == len(report.run.output(output).shape):
                name = formatting.place(report.run.output(output), index)
                self._provenance.query_origin(self._origin_query, output, index, partial(self._show_origin, name))

    def _show_origin(self, name: str, sentence: str, origin: Origin | None) -> None:
        self.origin.setText(f"{name}. {sentence}")
        self._mark([line for store in origin.stores for line in reversed(store.lines)] if origin else [])

    def _show_launch(self, place: int) -> None:
        report, candidate = self.session.report, self.session.candidate
        if report and candidate and place >= 0:
            self._mark([report.run.implementations[candidate].launches[place].location])

    def _mark(self, lines: Sequence[Location]) -> None:
        self._lines = lines
        self._show_file(next((line.file for line in lines if line.file in self._sources), self.file.value))

    def _show_file(self, file: str | None) -> None:
        self.file.choose(file)
        self.file.setToolTip(tip(file or ""))
        self.edit.setEnabled(bool(file and isfile(file)))
        if (text := self._sources.get(file or "", "# The source could not be found.")) != self.code.text:
            self.code.show_text(text)
            self._lex_query.discard()
            self._lex_query.submit(partial(lex, text), self.code.colour)
        report, candidate = self.session.report, self.session.candidate
        launches = report.run.implementations[candidate].launches if report and candidate else ()
        first = next((each.location.line for each in launches if each.location.file == file), 1)
        self.code.mark([line.line for line in self._lines if line.file == file], first)
