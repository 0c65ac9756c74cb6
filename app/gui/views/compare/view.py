"""The Compare tab shows the pinned run beside the current one."""

from functools import partial
from html import escape

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QGridLayout, QStackedWidget, QTextBrowser, QWidget

from kernelscope.gui.views.base import View, ViewContext
from kernelscope.gui.views.drift.plot import DriftPlot
from kernelscope.gui.views.heatmap.plot import HeatmapPlot
from kernelscope.gui.widgets.basic import DIM, Dropdown, button, column, label, row
from kernelscope.gui.widgets.rich_text import coloured_diff
from kernelscope.reporting import changes, qualifiers, source_diff, wording
from kernelscope.reporting.changes import Result
from kernelscope.reporting.colours import ColourScale, Theme
from kernelscope.reporting.planes import METRICS, Plane, axis_names, slices_note
from kernelscope.schema.ops import FIXED
from kernelscope.schema.queries import Curve, Drift, DriftRequest, ErrorMap, Tile, TileRequest
from kernelscope.schema.report import Verdict

_LABELS = ("before", "after")
_MOST_DIFF_LINES = 2000
_COLOURS: dict[changes.State, Verdict] = {"fixed": "pass", "newly broken": "fail", "still wrong": "fail"}


class CompareView(View):
    title = "Compare"

    fixed_requested = Signal()

    def __init__(self, context: ViewContext) -> None:
        super().__init__(context)
        session = context.session
        self._tile_query, self._drift_query = session.latest_query(), session.latest_query()
        self._plane_query = session.latest_query()
        self._pair: tuple[Result, Result] | None = None
        self._planes: list[Plane] = []
        self._axes: list[tuple[str, ...]] = []
        self._about = ""  # the caption, before the tiles have come
        self._sliced: tuple[str, Plane] | None = None  # as the heatmap shows an output
        self._element: tuple[str, tuple[int, ...]] | None = None
        self.scale: ColourScale | None = None
        self.pin = button("Pin this run", "Keep this run to compare others with (P)")
        self.compare_fixed = button(
            "Compare with the fixed kernel", "Pin this run, and run the same case with the fixed kernel"
        )
        self.output = Dropdown("Output")
        self.metric_choice = Dropdown(
            "What is shown", {name: METRICS[name] for name in ("ratio", "absolute", "relative", "ulp")}
        )
        self.mode = Dropdown(
            "Heatmaps, the two drift curves in one plot, or the change in the source", ["heatmaps", "drift", "source"]
        )
        self.plots, self.drift = (HeatmapPlot(), HeatmapPlot()), DriftPlot()
        self.source = QTextBrowser()
        self.titles, self.caption = (label(wrap=True), label(wrap=True)), label(role=DIM, wrap=True)
        self.page, self._hint = QTextBrowser(), label(role=DIM, wrap=True)
        self._hint.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.page.setFixedHeight(4 * self.fontMetrics().height() + 8)
        self.picture, maps, curves = QStackedWidget(), QWidget(), QWidget()
        curves.setLayout(column(self.drift.legend, self.drift, grow=self.drift))
        grid = QGridLayout(maps)  # The titles share a row, so that the maps are level however they wrap.
        grid.setContentsMargins(0, 0, 0, 0)
        for place, (title, plot) in enumerate(zip(self.titles, self.plots, strict=True)):
            grid.addWidget(title, 0, place, Qt.AlignmentFlag.AlignTop)
            grid.addWidget(plot, 1, place)
            grid.setColumnStretch(place, 1)
        grid.addWidget(self.caption, 2, 0, 1, 2)
        grid.setRowStretch(1, 1)
        for page in (self._hint, maps, curves, self.source):
            self.picture.addWidget(page)
        controls = row(self.mode, self.output, self.metric_choice, None, self.compare_fixed, self.pin)
        self.setLayout(column(controls, self.picture, self.page, margin=6, grow=self.picture))
        self.setFocusProxy(self.pin)
        self.pin.clicked.connect(session.pin)
        self.compare_fixed.clicked.connect(self.fixed_requested)
        self.output.activated.connect(lambda: self.output_chosen.emit(self.output.value))
        for choice in (self.metric_choice, self.mode):
            choice.activated.connect(self.refresh)
        for plot in self.plots:
            plot.view_changed.connect(partial(self._moved, plot))
        session.busy_changed.connect(lambda: self.compare_fixed.setEnabled(not session.busy))

    def set_theme(self, theme: Theme) -> None:
        for plot in (*self.plots, self.drift):
            plot.set_theme(theme)
        super().set_theme(theme)

    def fit(self) -> bool:
        for plot in (*self.plots, self.drift):
            plot.fit()
        return True

    def plot_to_export(self) -> QWidget:
        return self.picture

    def follow_plane(self, output: str, plane: Plane) -> None:
        self._sliced = (output, plane) if any(at is not None for at in plane.slices) else None

    def follow_element(self, output: str, index: tuple[int, ...]) -> None:
        self._element = output, index

    def refresh(self) -> None:
        session, self._pair = self.session, None
        before, after = session.pinned_result, session.result
        for pending in (self._plane_query, self._tile_query, self._drift_query):
            pending.discard()
        if not (after and self.isVisible()):
            return
        op = session.ops.get(after.report.run.case.target)
        self.compare_fixed.setVisible(
            bool(op and op.gallery and FIXED in op.spare and after.candidate != FIXED and not after.report.run.file)
        )
        self.pin.setText("Unpin" if before == after else "Pin this run")
        names = changes.shared_outputs(before, after) if before and before != after else []
        shows_source = self.mode.value == "source"
        for widget in (self.output, self.metric_choice):
            widget.setVisible(bool(names) and not shows_source)
        self.mode.setVisible(bool(before and before != after))
        self.page.setVisible(bool(before and before != after))
        self.page.setHtml(self._changes(before, after) if before else "")
        if before and before != after and shows_source:
            self.source.setHtml(self._source_diff(before, after))
            self.picture.setCurrentWidget(self.source)
            return
        if not (before and names):
            pinned = "This run is pinned. Run the case again, or choose another run or candidate."
            unpinned = "Pin a run, and then run or open another: the two are shown side by side here."
            self._hint.setText(pinned if before == after else "They have no output in common." if before else unpinned)
            self.picture.setCurrentIndex(0)
            return
        self.output.set_options(names, self.followed)
        axis = changes.shared_axis(before, after, self.output.value)
        self.picture.setCurrentIndex(2 if self.mode.value == "drift" and axis is not None else 1)
        if axis is not None and self.mode.value == "drift":
            self._query_drift((before, after), axis)
        else:
            find = partial(changes.shared_planes, before, after, self.output.value, session.engines.query_run)
            self._plane_query.submit(find, partial(self._show_maps, (before, after)))

    def _changes(self, before: Result, after: Result) -> str:
        rows = ""
        for each in changes.changes(before, after):
            colour = self.theme.verdicts[_COLOURS[each.state]] if each.state in _COLOURS else self.theme.dim
            state = f"<b style='color: {colour}; white-space: pre'>{each.state}  </b>"
            rows += f"<tr><td>{state}</td><td><b>{escape(each.subject)}.</b> {escape(each.text)}</td></tr>"
        caveat = f"<span style='color: {self.theme.verdicts['error']}'>{escape(changes.caveat(before, after))}</span>"
        return f"{caveat}<table>{rows}</table>"

    def _source_diff(self, before: Result, after: Result) -> str:
        diff = source_diff.between(before, after, _MOST_DIFF_LINES)
        return f"{escape(diff.note)}<pre>{coloured_diff(diff.lines, self.theme)}</pre>"

    def _error_map(self, result: Result) -> ErrorMap:
        check = result.judgement.check(self.output.value)
        assert check
        return check.error_map(result.report.run.id, result.candidate, self.metric_choice.value)

    def _show_maps(self, pair: tuple[Result, Result], wanted: list[Plane]) -> None:
        outputs = [each.report.run.output(self.output.value) for each in pair]
        only = ""
        if self._sliced and all(
            (each.name, each.shape) == (self._sliced[0], self._sliced[1].shape) for each in outputs
        ):
            wanted = [self._sliced[1]] * 2
            only = f" {slices_note(outputs[1], wanted[0].slices)}"
        drawn, self._planes, self._pair = (self._planes, self._axes), wanted, pair
        self._axes = [each.axes for each in outputs]
        rules = [f"under {qualifiers.choice_text(each.report.choice)}" for each in pair]
        shared = f", {rules[0]}" if rules[0] == rules[1] else ""
        self._about = f"{self.output.value}: {self.metric_choice.currentText()}, on one scale{shared}.{only}"
        self.caption.setText(self._about)
        for place, (result, output, plane) in enumerate(zip(pair, outputs, self._planes, strict=True)):
            verdict = wording.marked(result.judgement.verdict)
            # A rule that both runs share is named once, beneath the maps, unless a pass rests on it.
            own = result.qualifier.text if result.qualifier.default_fails else "" if shared else rules[place]
            self.titles[place].setText(f"{_LABELS[place].title()}, {f'{verdict} {own}'.strip()}: {result.name}")
            self.plots[place].blank()
            if drawn != (self._planes, self._axes):
                self.plots[place].set_plane(plane.size, *axis_names(output, plane.axes))
            name, index = self._element or ("", ())
            is_here = name == output.name and len(index) == len(output.shape)
            self.plots[place].overlay.select(plane.position(index) if is_here else None)
        self._query_tiles()

    def _moved(self, plot: HeatmapPlot) -> None:
        other = self.plots[plot is self.plots[0]]
        if self._pair and self._planes[:1] == self._planes[1:] and other.box.viewRange() != plot.box.viewRange():
            other.blockSignals(True)
            other.box.setRange(plot.box.viewRect(), padding=0)
            other.blockSignals(False)
        self._query_tiles()

    def _query_tiles(self) -> None:
        if self._pair and self._planes and self.picture.currentIndex() == 1:
            queries = [
                self.session.query(
                    result.report.run,
                    TileRequest(self._error_map(result), plane.region(*plot.visible()), *plane.axes, *plot.max_cells()),
                    Tile,
                )
                for result, plane, plot in zip(self._pair, self._planes, self.plots, strict=True)
            ]
            self._tile_query.submit(lambda: [query() for query in queries], self._draw)

    def _draw(self, tiles: list[Tile]) -> None:
        scale = ColourScale(self.metric_choice.value, True, max(tile.peak for tile in tiles), self.theme)
        self.scale = scale.fitted_to(*(tile.values.numpy() for tile in tiles))
        covered = self._planes[0].elements_per_cell(tiles[0])
        self.caption.setText(self._about + (f" Each cell is the worst of {covered:,} elements." if covered > 1 else ""))
        for plot, tile in zip(self.plots, tiles, strict=True):
            plot.draw(tile, self.scale)

    def _query_drift(self, pair: tuple[Result, Result], axis: int) -> None:
        queries = [
            self.session.query(each.report.run, DriftRequest((self._error_map(each),), axis), Drift) for each in pair
        ]
        axis_name = pair[1].report.run.output(self.output.value).axes[axis]

        def draw(found: list[Drift]) -> None:
            curves = (
                Curve(name, each.curves[0].tile, each.curves[0].first_over)
                for name, each in zip(_LABELS, found, strict=True)
            )
            limits = dict.fromkeys(_LABELS, 1.0) if self.metric_choice.value == "ratio" else {}
            self.drift.draw(Drift(tuple(curves)), limits, axis_name, self.metric_choice.currentText(), log=True)
            self.drift.step_line.hide()

        self._drift_query.submit(lambda: [query() for query in queries], draw)
