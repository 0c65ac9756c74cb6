"""The Heatmap tab. It turns what is chosen and what is in view into requests, and hands the answers to the plot."""

import math
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace
from PySide6.QtCore import Signal
from PySide6.QtWidgets import QLabel, QSizePolicy, QSplitter, QWidget

from kernelscope.gui.state.provenance import Traced
from kernelscope.gui.state.tasks import Latest
from kernelscope.gui.views.base import View, ViewContext
from kernelscope.gui.views.heatmap.controls import HeatmapControls
from kernelscope.gui.views.heatmap.element_page import element_page
from kernelscope.gui.views.heatmap.element_panel import ElementPanel
from kernelscope.gui.views.heatmap.plot import HeatmapPlot
from kernelscope.gui.widgets.basic import DIM, column, label, row
from kernelscope.reporting import wording
from kernelscope.reporting.colours import KEY, ColourScale, Theme
from kernelscope.reporting.planes import VALUES, Plane, fitting_metric, usual_metric
from kernelscope.schema import formatting
from kernelscope.schema.machine import Place
from kernelscope.schema.queries import Element, Elements, ErrorMap, Grid, Region, Span, Tile, TileRequest, WorstRequest
from kernelscope.schema.report import OutputInfo
from kernelscope.schema.rules import REFERENCE

_WORST_LISTED = 50
_FAINT = 0.05
_INVITATION = "Point at a cell for its values and their bits. Click to keep it here."
_KEY = " &nbsp; ".join(f"<span style='color: {colour}'>■</span> {name}" for colour, name in KEY)


class HeatmapView(View):
    title = "Heatmap"

    output_changed = Signal(str)
    element_chosen = Signal(str, object)
    source_asked = Signal()

    def __init__(self, context: ViewContext) -> None:
        super().__init__(context)
        session = context.session
        self._tracer, self._origin = context.tracer, ""
        self._gridding, self._tracing = session.latest(), session.latest()
        self._tiles, self._listing, self._hovering, self._pinning = (session.latest() for _ in range(4))
        self._place = Place()
        self._ruled_against, self._fitting = REFERENCE, "noise"
        self._judged: tuple[str, str] | None = None  # the run and candidate that the controls were set up for
        self._output = OutputInfo("", (), "", ())
        self._pinned: Element | None = None
        self._pinned_index: tuple[int, ...] | None = None  # the user's choice; without one the worst is shown
        self.error_map: ErrorMap | None = None
        self.plane = Plane.usual(self._output)
        self.controls, self.plot, self.panel = HeatmapControls(), HeatmapPlot(), ElementPanel()
        self.caption = label(role=DIM)
        self.caption.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        left = QWidget()
        footer = row(self.caption, QLabel(_KEY), grow=self.caption)
        left.setLayout(column(self.controls, self.plot, footer, margin=6, grow=self.plot))
        self.splitter = QSplitter()
        self.splitter.addWidget(left)
        self.splitter.addWidget(self.panel)
        self.splitter.setCollapsible(0, False)
        self.splitter.setStretchFactor(0, 1)
        self.splitter.setSizes([760, 270])
        self.setLayout(column(self.splitter))
        self.setFocusProxy(self.plot)

        self.controls.output_chosen.connect(lambda: self._show_output(self.controls.output.value))
        self.controls.measure_changed.connect(self._update_subject)
        self.controls.plane_chosen.connect(self._show_plane)
        self.controls.fit.clicked.connect(self.fit)
        self.plot.view_changed.connect(self._ask_tile)
        self.plot.hovered.connect(self._hover)
        self.plot.clicked.connect(self._click)
        self.plot.stepped.connect(self._step)
        self.panel.chosen.connect(self.go_to)
        self.panel.page.anchorClicked.connect(self.source_asked)
        self._tracer.changed.connect(self._update_subject)
        # Not `refresh`: the other views follow this one's output and element, so it keeps up while hidden too.
        session.shown_changed.connect(self._follow_session)

    def set_theme(self, theme: Theme) -> None:
        super().set_theme(theme)
        self.plot.set_theme(theme)
        self._ask_tile()
        self._show_element(self._pinned)

    def fit(self) -> bool:
        self._show_plane(self.plane.unsliced())
        self.plot.fit()
        return True

    def plot_to_export(self) -> QWidget:
        return self.plot

    def go_to(self, index: tuple[int, ...]) -> None:
        self._show_plane(self.plane.through(index))
        self._pin(index)
        if position := self.plane.position(index):
            self.plot.zoom_to(*position)

    def go_to_worst(self) -> None:
        judgement = self.session.judgement
        if (check := judgement and judgement.worst_check()) and check.metrics.worst_index is not None:
            self._show_output(check.output)
            self.go_to(check.metrics.worst_index)

    def show_region(self, output: str, region: Region) -> None:
        self._show_output(output)
        plane, judgement = self.plane.unsliced(), self.session.judgement
        self._show_plane(
            plane.through(tuple(start for start, _ in region))
            if all(stop - start == 1 for start, stop in region)
            else plane
        )
        rows, columns = ((0, 1) if axis is None else region[axis] for axis in plane.axes)
        self.plot.zoom_around(rows, columns)
        if (check := judgement and judgement.check(output)) and check.metrics.worst_index is not None:
            self._pin(check.metrics.worst_index)

    def show_step(self, output: str, axis: int, step: int) -> None:
        self._show_output(output)
        if len(self._output.shape) == 1:
            self.go_to((step,))
        else:
            self._show_plane(Plane.usual(self._output, sliced=(axis, step)))
            self.plot.fit()

    def _follow_session(self) -> None:
        report, judgement = self.session.report, self.session.judgement
        if not (report and judgement) or judgement.error:
            self._judged = None
            self._set_error_map(None)
        elif self._judged == (report.run.id, judgement.candidate):  # only the tolerance has moved
            self.controls.output.offer(wording.output_titles(report.run, judgement), self._output.name)
            self._update_subject(follow_rule=True)
        else:
            self._judged = report.run.id, judgement.candidate
            self._place = report.run.place
            self.plot.blank()
            names = wording.output_titles(report.run, judgement)
            self.controls.output.offer(names)
            name = judgement.output_to_show(self._output.name)
            self._show_output(
                name if name in names else next(each.name for each in report.run.outputs if each.kind == "output")
            )

    def _show_output(self, name: str) -> None:
        report, judgement = self.session.report, self.session.judgement
        if not (report and judgement):
            return
        output, check = report.run.output(name), judgement.check(name)
        self._set_error_map(None)
        self.controls.output.choose(name)
        self._ruled_against = check.against if check else REFERENCE
        self.controls.offer_implementations(
            report.run.implementations_with(name), judgement.candidate, self._ruled_against
        )
        if replace(output, dtype="") != replace(self._output, dtype=""):  # otherwise zoom and slices stay
            self._output, self._pinned_index = output, None
            self._show_plane(Plane.usual(output), anew=True)
        self.output_changed.emit(name)
        self._update_subject()

    def _show_plane(self, plane: Plane, anew: bool = False) -> None:
        before, self.plane = self.plane, plane
        self.controls.show_plane(self._output, plane)
        self._tiles.forget()
        self.plot.backdrop.clear()
        if anew or plane.axes != before.axes:
            self.plot.blank()
            self.plot.set_plane(plane.size, *("" if axis is None else self._output.axes[axis] for axis in plane.axes))
        self.plot.overlay.select(None if self._pinned_index is None else plane.position(self._pinned_index))
        self._ask_tile()

    def _update_subject(self, follow_rule: bool = False) -> None:
        report, judgement, controls, name = (
            self.session.report,
            self.session.judgement,
            self.controls,
            self._output.name,
        )
        if not (report and judgement):
            return
        own = judgement.check(name)
        if follow_rule and own and own.against != self._ruled_against:
            self._ruled_against = own.against
            controls.offer_implementations(report.run.implementations_with(name), controls.actual.value, own.against)
        if 0 in self._output.shape or not own:
            self._set_error_map(None)
            self.caption.setText(
                f"{name} is empty." if own else f"{judgement.candidate} gave no {name} of the right shape."
            )
            return
        if self._fitting != (fitting := fitting_metric(own.limit)):
            self._fitting = fitting
            controls.measure.choose(usual_metric(controls.measure.value, fitting))
        # A candidate brings its own limit; the reference and the truth borrow that of the one being judged.
        chosen = report.judgement(controls.actual.value)
        limit = ((chosen and chosen.check(name)) or own).limit
        implementations = controls.actual.value, controls.expected.value
        self._set_error_map(ErrorMap(report.run.id, name, *implementations, limit, controls.measure.value))

    def _set_error_map(self, error_map: ErrorMap | None) -> None:
        before, self.error_map = self.error_map, error_map
        if before != error_map:
            self.plot.backdrop.clear()
        for asking in (self._tiles, self._hovering, self._pinning, self._gridding, self._tracing):
            asking.forget()
        if error_map is None:
            self._listing.forget()
            self._pinned = None
            self.plot.blank()
            self.caption.clear()
            self.panel.list_worst([])
            self._show_element(None)
            return
        self._ask_tile()
        if self._pinned_index is not None:
            self._pin(self._pinned_index)
        if not before or replace(before, metric="ratio") != replace(error_map, metric="ratio"):
            self._listing.forget()
            whole = tuple((0, size) for size in self._output.shape)
            self._ask_worst(self._listing, whole, self._list_worst, _WORST_LISTED)

    def _ask_tile(self) -> None:
        if self.error_map:
            request = TileRequest(
                self.error_map, self.plane.region(*self.plot.visible()), *self.plane.axes, *self.plot.most_cells()
            )
            self._tiles.ask(
                partial(self.session.engines.query, self._place, request, Tile), partial(self._draw, request)
            )

    def _draw(self, request: TileRequest, tile: Tile) -> None:
        metric = request.error_map.metric
        scale = ColourScale(metric, self.controls.log.isChecked(), tile.peak, self.theme)
        self.plot.draw(tile, scale)
        self._describe(request, tile, scale)
        self._gridding.forget()
        why_not = "off"
        if self.controls.tiles.isChecked():
            why_not = self._tracer.ask_grid(self._gridding, request, partial(self._draw_grid, tile))
            self.caption.setText(why_not or self.caption.text())
        if why_not:
            self.plot.overlay.show_grid(None)

    def _draw_grid(self, tile: Tile, grid: Grid, traced: Traced) -> None:
        text = (
            f"Tiles are inferred from {traced.inferred}."
            if traced.inferred
            else "Lines part one program from the next."
        )
        if not self.plot.overlay.show_grid(tile, grid.edges, bool(traced.inferred)):
            text += " Zoom in for the narrow ones."
        self.caption.setText(text if grid.edges else f"No kernel stores {self._output.name} itself.")

    def _describe(self, request: TileRequest, tile: Tile, scale: ColourScale) -> None:
        metric = request.error_map.metric
        if tile.missing and tile.missing.numpy().any():
            self.caption.setText("Grey cells were not kept in the saved run.")
            return
        if metric not in VALUES and scale.magnitude(tile.values.numpy()).max() < _FAINT:  # blank must not look broken
            faint = tile.values.numpy().any()
            self.caption.setText(
                "Errors here are too small to show; press E to see them." if faint else "No difference here."
            )
            return
        hidden = (stop - start for axis, (start, stop) in enumerate(request.region) if axis not in self.plane.axes)
        covered = tile.row_step * tile.column_step * math.prod(hidden)
        pooled = f"Each cell is the {'largest' if metric in VALUES else 'worst'} of {covered:,} elements. "
        self.caption.setText(f"{pooled if covered > 1 else ''}Scroll to zoom, drag to pan.")

    def _ask_worst(self, asking: Latest, region: Region, then: Callable[[Elements], None], count: int = 1) -> None:
        """One element is picked as its cell's colour was; a list is always ranked by error over limit."""
        if self.error_map:
            error_map = self.error_map if count == 1 else replace(self.error_map, metric="ratio")
            request = WorstRequest(error_map, region, count)
            asking.ask(partial(self.session.engines.query, self._place, request, Elements), then)

    def _list_worst(self, found: Elements) -> None:
        differing = [element for element in found.worst_first if element.error != 0]
        self.panel.list_worst(differing)
        if self._pinned_index is None:
            self._pinned, self._origin = next(iter(differing), None), ""
            self.element_chosen.emit(self._output.name, self._pinned and self._pinned.index)
            self._show_element(self._pinned)

    def _hover(self, cell: tuple[Span, Span] | None) -> None:
        if cell:
            self._ask_worst(
                self._hovering,
                self.plane.region(*cell),
                lambda found: self._show_element(next(iter(found.worst_first), None)),
            )
        else:
            self._hovering.forget()
            self._show_element(self._pinned)

    def _click(self, cell: tuple[Span, Span]) -> None:
        self._ask_worst(self._pinning, self.plane.region(*cell), self._keep)

    def _step(self, down: int, across: int) -> None:
        at = self._pinned_index or (self._pinned.index if self._pinned else None)
        start = (None if at is None else self.plane.position(at)) or (0, 0)
        row, column = (
            min(max(0, at + by), size - 1) for at, by, size in zip(start, (down, across), self.plane.size, strict=True)
        )
        self.plot.bring_in(row, column)
        self._click(((row, row + 1), (column, column + 1)))

    def _pin(self, index: tuple[int, ...]) -> None:
        self._pinned_index = index
        self._ask_worst(self._pinning, tuple((at, at + 1) for at in index), self._keep)

    def _keep(self, found: Elements) -> None:
        if not found.worst_first:  # a saved run has not kept it
            return
        self._pinned = found.worst_first[0]
        self._pinned_index = self._pinned.index
        self.plot.overlay.select(self.plane.position(self._pinned.index))
        self._note_origin("")
        self._tracer.ask_origin(self._tracing, self._output.name, self._pinned.index, self._note_origin)
        self.element_chosen.emit(self._output.name, self._pinned.index)

    def _note_origin(self, sentence: str, _: object = None) -> None:
        self._origin = sentence
        self._show_element(self._pinned)

    def _show_element(self, element: Element | None) -> None:
        if element and self.error_map:
            pair = self.error_map.expected, self.error_map.actual
            worst = element is self._pinned and self._pinned_index is None
            title = ("Worst: " if worst else "") + formatting.place(self._output, element.index)
            self.panel.page.setHtml(
                element_page(title, element, self.theme, pair, self._origin * (element is self._pinned))
            )
        else:
            self.panel.page.setHtml(f"<p style='color: {self.theme.dim}'>{_INVITATION}</p>")
