"""The Source tab shows the candidate's code, its suspect lines, and the values in the chosen element's program."""

from collections.abc import Sequence
from functools import partial
from os.path import isfile

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QSplitter

from kernelscope.gui.state.provenance import ProvenanceRun
from kernelscope.gui.views.base import View, ViewContext
from kernelscope.gui.views.source.code import CodeView, lex
from kernelscope.gui.views.source.editor import open_in_editor
from kernelscope.gui.views.source.program_bar import ProgramBar
from kernelscope.gui.views.source.tile_panel import TilePanel
from kernelscope.gui.widgets.basic import DIM, Dropdown, button, column, label, row, tip
from kernelscope.reporting.colours import Theme
from kernelscope.schema import formatting, paths
from kernelscope.schema.errors import Location
from kernelscope.schema.program_values import Variable
from kernelscope.schema.queries import Origin

_MAX_LAUNCHES = 200
_CLICK = "Click an element of the heatmap to see the program that stored it, and its values."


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
        self._keeps_line = False  # The user has asked for a line, which no answer that is on its way may move.
        self.origin, self.launches, self.code = label(wrap=True), Dropdown("Launches"), CodeView(self.theme)
        self.origin.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.launches.setSizeAdjustPolicy(Dropdown.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.file, self.edit = Dropdown("File"), button("Open in editor", "At the line that the cursor is on")
        self.program, self.tile, self.reason = ProgramBar(session), TilePanel(self.theme), label(wrap=True)
        self.tile.hide()
        self._splitter = QSplitter(Qt.Orientation.Vertical, childrenCollapsible=False)
        for each in (self.code, self.tile):
            self._splitter.addWidget(each)
        controls = row(self.file, label("as it ran", DIM), self.launches, self.edit, grow=self.launches)
        parts = self.origin, controls, self.program, self._splitter, self.reason
        self.setLayout(column(*parts, margin=6, grow=self._splitter))
        self.program.changed.connect(self._take_values)
        self.program.stepped.connect(self._annotate)
        self.code.values.chosen.connect(self._show_tile)
        self.code.word_chosen.connect(self._choose_word)
        self.code.cursorPositionChanged.connect(self._show_reason)
        self.tile.closed.connect(lambda: self._show_tile(None))
        self.setFocusProxy(self.code)
        self.file.activated.connect(lambda: self._show_file(self.file.value))
        self.edit.clicked.connect(lambda: open_in_editor(self, context.preferences, self.file.value, self.code.line))
        self.launches.activated.connect(self._show_launch)
        self._provenance.changed.connect(partial(self.refresh, force=True))

    def set_theme(self, theme: Theme) -> None:
        self.code.set_theme(theme)
        self.tile.set_theme(theme)
        super().set_theme(theme)

    def follow(self, output: str, index: tuple[int, ...] | None) -> None:
        self._element = None if index is None else (output, index)
        self.refresh()

    def show_line(self, line: Location) -> None:
        self._keeps_line = True
        self._list_files()
        self._mark([line])

    def refresh(self, force: bool = False) -> None:
        report, candidate = self.session.report, self.session.candidate
        if not (report and candidate and self.isVisible()):
            return
        shown, self._shown = self._shown, (report.run.id, candidate, self._element)
        if shown == self._shown and not force:
            self._list_files()
            self._annotate()
            return
        self._keeps_line &= shown == self._shown
        launches = report.run.implementations[candidate].launches
        self.launches.set_options(dict(enumerate(map(str, launches[:_MAX_LAUNCHES]))))
        self.launches.setToolTip(tip(str(launches[0])) if launches else "")
        self.launches.setEnabled(bool(launches))
        self._list_files(next((each.location.file for each in launches if each.location.file), None))
        self._mark(self._lines if self._keeps_line else [])
        can_trace = not launches or report.run.implementations[candidate].launches_in("Triton")
        self.origin.setText(_CLICK if can_trace else "Choose a launch to see its kernel.")
        element = self._element
        if element and all(
            (each.name, len(each.shape)) != (element[0], len(element[1])) for each in report.run.outputs
        ):
            element = None
        if shown != self._shown:
            self.program.fetch(element)
        if element:
            name = formatting.place(report.run.output(element[0]), element[1])
            self._provenance.query_origin(self._origin_query, *element, partial(self._show_origin, name))

    def _list_files(self, chosen: str | None = None) -> None:
        report, recorded, values = self.session.report, self._provenance.find_run(), self.program.values
        sources = (recorded.run.sources if isinstance(recorded, ProvenanceRun) else {}) | (
            values.sources if values else {}
        )
        sources |= self.session.localisation.sources | (report.run.sources if report else {})
        if chosen or sources != self._sources:
            self._sources = sources
            self.file.set_options({file: paths.pure(file).name for file in sources}, chosen or self.file.value)

    def _take_values(self) -> None:
        self._list_files()
        values = self.program.values
        shown = {each.line for each in values.variables if each.file == self.file.value} if values else set()
        if (
            values
            and values.variables
            and not self._keeps_line
            and not shown & {line for line, _, _ in self.code.visible_lines()}
        ):
            last = values.variables[-1]
            self._mark([Location(last.file, last.line)])
        self._annotate()

    def _annotate(self) -> None:
        """Fills the margins of the file that is shown."""
        file, values, code = self.file.value, self.program.values, self.code
        suspects = enumerate(self.session.localisation.suspects, 1)
        code.marks.suspects = {
            each.location.line: (rank, each.reason) for rank, each in suspects if each.location.file == file
        }
        # Beside a fault in logic, a share of the rounding error would be read as the chance of being the fault.
        report, candidate = self.session.report, self.session.candidate
        logic = report.run.implementations[candidate].logic if report and candidate else None
        shares = values.shares if values and not (logic and logic.state == "differs") else ()
        code.marks.shares = {each.location.line: each.share for each in shares if each.location.file == file}
        code.values.by_line, code.values.step = values.at(file, self.program.step) if values else {}, self.program.step
        code.lay_out_margins()
        self._show_reason()
        if selected := code.values.selected:
            self._show_tile(
                next((each for each in code.values.by_line.get(selected[0], ()) if each.name == selected[1]), None),
                selected,
            )

    def _show_reason(self) -> None:
        self.reason.setText(self.code.marks.tooltip_at(self.code.line))
        self.reason.setVisible(bool(self.code.marks.suspects or self.code.marks.shares) and self.tile.isHidden())

    def _choose_word(self, line: int, word: str) -> None:
        """Shows a variable as it was last set on this line or above it."""
        earlier = (each for at, found in self.code.values.by_line.items() if at <= line for each in found)
        if variable := max((each for each in earlier if each.name == word), key=lambda each: each.line, default=None):
            self._show_tile(variable)

    def _show_tile(self, variable: Variable | None, awaited: tuple[int, str] | None = None) -> None:
        """An `awaited` variable is shown again as soon as other values have it."""
        values = self.program.values
        self.code.values.selected = (variable.line, variable.name) if variable else awaited
        self.code.values.update()
        if variable and values:
            self.tile.show_variable(variable, values.steps[variable.step])
        if self.tile.isHidden() == bool(variable):
            self.tile.setVisible(bool(variable))
            self._splitter.setSizes([1000, 1100])
            self._show_reason()
            self.code.ensureCursorVisible()

    def _show_origin(self, name: str, sentence: str, origin: Origin | None) -> None:
        self.origin.setText(f"{name}. {sentence}")
        if not self._keeps_line:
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
        self.edit.setEnabled(bool(file and not paths.is_on_network(file) and isfile(file)))
        if (text := self._sources.get(file or "", "# The source could not be found.")) != self.code.text:
            self.code.show_text(text)
            self._lex_query.discard()
            self._lex_query.submit(partial(lex, text, file or ""), self.code.colour)
        report, candidate = self.session.report, self.session.candidate
        launches = report.run.implementations[candidate].launches if report and candidate else ()
        first = next((each.location.line for each in launches if each.location.file == file), 1)
        self.code.mark([line.line for line in self._lines if line.file == file], first)
        self._annotate()
