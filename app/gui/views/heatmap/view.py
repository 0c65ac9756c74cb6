"""The Heatmap tab turns the controls and the visible region into queries, and passes the answers to the plot."""

import dataclasses
from functools import partial

from msgspec.structs import replace
from PySide6.QtCore import Signal
from PySide6.QtWidgets import QLabel, QSizePolicy, QSplitter, QWidget

from kernelscope.gui.state.provenance import ProvenanceRun
from kernelscope.gui.views.base import View, ViewContext
from kernelscope.gui.views.heatmap.caption import caption
from kernelscope.gui.views.heatmap.controls import HeatmapControls
from kernelscope.gui.views.heatmap.element_panel import ElementPanel
from kernelscope.gui.views.heatmap.plot import HeatmapPlot
from kernelscope.gui.views.heatmap.selection import ElementSelection
from kernelscope.gui.views.heatmap.tensor_list import TensorList
from kernelscope.gui.widgets.basic import DIM, column, label, row
from kernelscope.reporting.colours import ColourScale, Theme, key_of
from kernelscope.reporting.planes import (
    FLOAT64,
    Plane,
    axis_names,
    fault_structure,
    first_metric,
    float64_map,
    usual_metric,
)
from kernelscope.schema.machine import Place
from kernelscope.schema.queries import ErrorMap, Grid, Region, Tile, TileRequest
from kernelscope.schema.report import Check, OutputInfo, RunInfo
from kernelscope.schema.rules import INPUT, REFERENCE, Limit


class HeatmapView(View):
    title = "Heatmap"

    output_changed = Signal(str)
    slices_changed = Signal(str, object)
    source_requested = Signal()

    def __init__(self, context: ViewContext) -> None:
        super().__init__(context)
        session = context.session
        self._provenance = context.provenance
        self._tile_query, self._grid_query, self._axes_query = (session.latest_query() for _ in range(3))
        self._place = Place()
        self._scale: tuple[ErrorMap, ColourScale] | None = None  # as it was fitted to a whole plane
        self._judged_actual, self._judged_against, self._default_metric = "", REFERENCE, "ratio"
        self._judged: tuple[str, str] | None = None  # the run and candidate that the controls were set up for
        self._output = OutputInfo("", (), "", ())
        self._target, self._is_chosen = "", False
        self.error_map: ErrorMap | None = None
        self.plane = Plane.usual(self._output)
        self.controls, self.plot, self.panel = HeatmapControls(), HeatmapPlot(), ElementPanel()
        self.selection = ElementSelection(context, self.plot, self.panel)
        self.tensors, self.caption, self.key = TensorList(), label(role=DIM), QLabel()
        self.caption.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        left = QWidget()
        footer = row(self.caption, self.key, grow=self.caption)
        left.setLayout(column(self.controls, self.plot, footer, margin=6, grow=self.plot))
        self.splitter = QSplitter()
        self.splitter.addWidget(left)
        self.splitter.addWidget(self.panel)
        self.splitter.setCollapsible(0, False)
        self.splitter.setStretchFactor(0, 1)
        self.splitter.setSizes([640, 260])
        self.setLayout(row(self.tensors, self.splitter, grow=self.splitter))
        self.setFocusProxy(self.plot)

        self.tensors.chosen.connect(self.choose_output)
        self.controls.metric_changed.connect(self._update_error_map)
        self.controls.plane_chosen.connect(self._show_plane)
        self.controls.fit.clicked.connect(self.fit)
        self.plot.view_changed.connect(self._query_tile)
        self.panel.chosen.connect(self.go_to)
        self.panel.page.anchorClicked.connect(self.source_requested)
        self._provenance.changed.connect(self._update_error_map)
        # Not `refresh`: the other views follow this one's output and element, so it keeps up while hidden too.
        session.shown_changed.connect(self._follow_session)

    def set_theme(self, theme: Theme) -> None:
        super().set_theme(theme)
        self.plot.set_theme(theme)
        self._list_tensors()
        self._query_tile()
        self.selection.set_theme(theme)

    @property
    def output(self) -> str:
        return self._output.name

    def fit(self) -> bool:
        self._show_plane(self.plane.unsliced())
        self.plot.fit()
        return True

    def plot_to_export(self) -> QWidget:
        return self.plot

    def go_to(self, index: tuple[int, ...]) -> None:
        self._show_plane(self.plane.through(index))
        self.selection.pick(index)
        if position := self.plane.position(index):
            self.plot.zoom_to(*position)

    def go_to_worst(self) -> None:
        judgement = self.session.judgement
        if (check := judgement and judgement.worst_check()) and check.metrics.worst_index is not None:
            self.show_output(check.output)
            self.go_to(check.metrics.worst_index)

    def show_region(self, output: str, region: Region) -> None:
        self.show_output(output)
        plane, judgement = self.plane.unsliced(), self.session.judgement
        self._show_plane(
            plane.through(tuple(start for start, _ in region))
            if all(stop - start == 1 for start, stop in region)
            else plane
        )
        rows, columns = ((0, 1) if axis is None else region[axis] for axis in plane.axes)
        self.plot.zoom_around(rows, columns)
        if (check := judgement and judgement.check(output)) and check.metrics.worst_index is not None:
            self.selection.pick(check.metrics.worst_index)

    def show_step(self, output: str, axis: int, step: int) -> None:
        self.show_output(output)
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
        elif self._judged == (report.run.id, judgement.candidate):  # Only the rule has changed.
            self._list_tensors()
            self._update_error_map(follow_rule=True)
        else:
            self._judged = report.run.id, judgement.candidate
            self._place = report.run.place
            self.plot.blank()
            self._list_tensors()
            name, first = self.output, next(each.name for each in report.run.outputs if each.kind == "output")
            # A reload keeps what the user is looking at, even if another output is worse.
            if report.run.case.target != self._target or name not in self.tensors.items_by_name or not self._is_chosen:
                name = judgement.output_to_show("" if report.run.is_input(name) else name)
                self._is_chosen = False
            self._target = report.run.case.target
            self.show_output(name if name in self.tensors.items_by_name else first)

    def _list_tensors(self) -> None:
        if (report := self.session.report) and (judgement := self.session.judgement):
            self.tensors.show_run(report.run, judgement, self.theme)
            self.tensors.select(self.output)

    def choose_output(self, name: str) -> None:
        """Shows what the user has picked, here or in another view."""
        self._is_chosen = True
        self.show_output(name)

    def show_output(self, name: str) -> None:
        report, judgement = self.session.report, self.session.judgement
        if not (report and judgement):
            return
        output, check = report.run.output(name), judgement.check(name)
        self._set_error_map(None)
        self.tensors.select(name)
        is_input = report.run.is_input(name)
        self.controls.show_input(output if is_input else None)
        self.panel.worst.setVisible(not is_input)
        self._judged_against = check.against if check else REFERENCE
        self._judged_actual = (check and check.actual) or judgement.candidate
        self.controls.set_implementations(
            report.run.implementations_with(name), self._judged_actual, self._judged_against
        )
        if replace(output, dtype="") != replace(self._output, dtype=""):  # Otherwise the zoom and the slices stay.
            self._output = output
            self.selection.set_output(output)
            self._show_plane(Plane.usual(output), reset=True)
            if check and check.failed:
                self._query_axes(report.run, judgement.candidate, check)
        if not is_input:
            self.output_changed.emit(name)
        self._update_error_map()

    def _query_axes(self, run: RunInfo, candidate: str, check: Check) -> None:
        """Turns the first view to the axes along which the error varies."""
        output = self._output
        self._axes_query.submit(
            partial(fault_structure, self.session.engines.query_run, run, candidate, check),
            lambda structure: self._show_plane(Plane.usual(output, structure=structure)) if structure else None,
        )

    def _show_plane(self, plane: Plane, reset: bool = False) -> None:
        before, self.plane = self.plane, plane
        self.controls.show_plane(self._output, plane)
        self._tile_query.discard()
        self._axes_query.discard()
        self.slices_changed.emit(self.output, plane.slices)
        self.plot.backdrop.clear()
        if reset or plane.axes != before.axes:
            self.plot.blank()
            self.plot.set_plane(plane.size, *axis_names(self._output, plane.axes))
        self.selection.set_plane(plane)
        self._query_tile()

    def _update_error_map(self, follow_rule: bool = False) -> None:
        report, judgement = self.session.report, self.session.judgement
        controls, name = self.controls, self._output.name
        if not (report and judgement):
            return
        if report.run.is_input(name):
            self._set_error_map(ErrorMap(report.run.id, name, INPUT, INPUT, Limit(), "actual"))
            return
        own = judgement.check(name)
        judged = ((own.actual or judgement.candidate), own.against) if own else None
        if follow_rule and judged and judged != (self._judged_actual, self._judged_against):
            actual = controls.actual.value if judged[0] == self._judged_actual else judged[0]
            self._judged_actual, self._judged_against = judged
            controls.set_implementations(report.run.implementations_with(name), actual, self._judged_against)
        if 0 in self._output.shape or not own:
            self._set_error_map(None)
            self.caption.setText(
                f"{name} is empty." if own else f"{judgement.candidate} gave no {name} of the right shape."
            )
            return
        if self._default_metric != (default := first_metric(own)):
            current, before, self._default_metric = controls.metric_choice.value, self._default_metric, default
            controls.metric_choice.choose(default if current == before else usual_metric(current, default))
        if controls.metric_choice.value == FLOAT64:
            found = float64_map(report.run, judgement.candidate, name)
            self._set_error_map(None if isinstance(found, str) else found)
            if isinstance(found, str):
                self.caption.setText(found)
            return
        limit = report.limit_for(controls.actual.value, own)
        implementations = controls.actual.value, controls.expected.value
        self._set_error_map(ErrorMap(report.run.id, name, *implementations, limit, controls.metric_choice.value))

    def _set_error_map(self, error_map: ErrorMap | None) -> None:
        before, self.error_map = self.error_map, error_map
        if before != error_map:
            self.plot.backdrop.clear()
        self._tile_query.discard()
        self._grid_query.discard()
        if error_map is None:
            self.plot.blank()
            self.caption.clear()
        self._query_tile()
        self.selection.set_error_map(error_map, self._place)

    def _query_tile(self) -> None:
        if self.error_map:
            request = TileRequest(
                self.error_map, self.plane.region(*self.plot.visible()), *self.plane.axes, *self.plot.max_cells()
            )
            self._tile_query.submit(
                partial(self.session.engines.query, self._place, request, Tile), partial(self._draw, request)
            )

    def _draw(self, request: TileRequest, tile: Tile) -> None:
        error_map, is_input = request.error_map, request.error_map.actual == INPUT
        scale = ColourScale(error_map.metric, self.controls.log.isChecked() and not is_input, tile.peak, self.theme)
        scale = dataclasses.replace(scale, is_exact=error_map.metric == "absolute" and error_map.limit == Limit())
        # The colours hold still while the user zooms and slices.
        if not self._scale or self._scale[0] != error_map or request.region == self._output.region:
            self._scale = error_map, scale.fitted_to(tile.values.numpy())
        scale = dataclasses.replace(scale, past=self._scale[1].past)
        self.plot.draw(tile, scale)
        self.caption.setText(caption(self.plane, tile, scale))
        self.key.setText(" &nbsp; ".join(f"<span style='color: {each}'>■</span> {name}" for each, name in key_of(tile)))
        self._grid_query.discard()
        why_not = "off"
        if self.controls.tiles.isChecked() and not is_input:
            why_not = self._provenance.query_grid(self._grid_query, request, partial(self._draw_grid, tile))
            self.caption.setText(why_not or self.caption.text())
        if why_not:
            self.plot.overlay.show_grid(None)

    def _draw_grid(self, tile: Tile, grid: Grid, recorded: ProvenanceRun) -> None:
        text = (
            f"Tiles are inferred from {recorded.inferred}."
            if recorded.inferred
            else "Lines mark the borders between programs."
        )
        if not self.plot.overlay.show_grid(tile, grid.edges, bool(recorded.inferred)):
            text += " Zoom in to see the closest ones."
        self.caption.setText(text if grid.edges else f"No kernel stores {self._output.name} itself.")
