"""The Drift tab plots error per step, or along any axis of any output."""

from functools import partial
from html import escape

from msgspec.structs import replace
from PySide6.QtCore import Signal
from PySide6.QtWidgets import QGridLayout, QTabBar, QWidget

from kernelscope.gui.state.tasks import LatestQuery
from kernelscope.gui.views.base import View, ViewContext
from kernelscope.gui.views.drift.player import Player
from kernelscope.gui.views.drift.plot import DriftPlot
from kernelscope.gui.views.drift.tile_image import TileImage
from kernelscope.gui.views.model.drift import ModelDrift
from kernelscope.gui.widgets.basic import DIM, Dropdown, column, label, log_checkbox, row
from kernelscope.reporting.colours import ColourScale, Theme
from kernelscope.reporting.planes import FLOAT64, METRICS, Plane, axis_names, float64_map, slices_note, step_like_axis
from kernelscope.reporting.wording import output_titles
from kernelscope.schema.queries import Drift, DriftRequest, ErrorMap, Region, Tile, TileRequest
from kernelscope.schema.report import OutputInfo
from kernelscope.schema.rules import REFERENCE, TRUTH


class DriftView(View):
    title = "Drift"

    step_chosen = Signal(str, int, int)  # output, axis, position

    def __init__(self, context: ViewContext) -> None:
        super().__init__(context)
        session = context.session
        self._curve_query, self._channel_query, self._step_query = (session.latest_query() for _ in range(3))
        self._error_map: ErrorMap | None = None  # the shown candidate's errors
        self._showing: tuple[str, str] | None = None  # target and output
        self._run_id: str | None = None
        self._note, self._to_first_over = "", False
        self._slices: tuple[str, tuple[int | None, ...]] = "", ()  # the heatmap's, with its output
        self._element: tuple[str, tuple[int, ...]] | None = None  # that the user has chosen since this was drawn
        self.output, self.axis = Dropdown("Output"), Dropdown("The axis to follow; the worst is taken over the others")
        self.metric_choice = Dropdown(
            "What to plot", {name: METRICS[name] for name in ("ratio", "absolute", "relative", "ulp", FLOAT64)}
        )
        self.log = log_checkbox()
        self.plot, self.by_channel, self.one_step, self.player = DriftPlot(), TileImage(), TileImage(), Player()
        self.by_channel.setXLink(self.plot)
        self.caption = label(wrap=True)
        self.picture = self._lay_out_plots()
        hint = label("Click a step for its heatmap", DIM)
        controls = row(
            label("output"), self.output, label("along"), self.axis, self.metric_choice, self.log, None, hint
        )
        self._of_call, self.of_model, self._model_runs = QWidget(), ModelDrift(context.model_runs), context.model_runs
        self._of_call.setLayout(column(controls, self.picture, self.player, self.caption, grow=self.picture))
        self.scope = QTabBar(drawBase=False, expanding=False)
        for title in ("The whole model", "The shown call"):
            self.scope.addTab(title)
        self.setLayout(column(self.scope, self.of_model, self._of_call, margin=6))
        self.scope.currentChanged.connect(self.refresh)
        self.setFocusProxy(self.player.slider)
        self.output.activated.connect(lambda: self.output_chosen.emit(self.output.value))
        self.player.moved.connect(self._show_step)
        self.player.open.clicked.connect(lambda: self.plot.step_clicked.emit(self.player.slider.value()))
        self.plot.sigXRangeChanged.connect(self._query_channels)
        for signal in (self.axis.activated, self.metric_choice.activated, self.log.clicked):
            signal.connect(self.refresh)
        self.plot.step_clicked.connect(lambda step: self.step_chosen.emit(self.output.value, self.axis.value, step))

    def set_theme(self, theme: Theme) -> None:
        for plot in (self.plot, self.by_channel, self.one_step, self.of_model):
            plot.set_theme(theme)
        super().set_theme(theme)

    def fit(self) -> bool:
        self.plot.fit()
        self.of_model.plot.autoRange()
        return True

    def follow_slices(self, output: str, slices: tuple[int | None, ...]) -> None:
        self._slices = output, slices

    def follow_element(self, output: str, index: tuple[int, ...]) -> None:
        self._element = output, index

    def plot_to_export(self) -> QWidget:
        return self.of_model.plot if self.of_model.isVisible() else self.picture

    def _lay_out_plots(self) -> QWidget:
        grid = QGridLayout(widget := QWidget())
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setSpacing(2)
        grid.addWidget(self.plot.legend, 0, 0, 1, 2)
        grid.addWidget(self.plot, 1, 0)
        grid.addWidget(self.by_channel, 2, 0)
        grid.addWidget(self.one_step, 1, 1, 2, 1)
        for place, (down, across) in enumerate(((3, 3), (2, 1))):
            grid.setRowStretch(place + 1, down)
            grid.setColumnStretch(place, across)
        for plot in (self.plot, self.by_channel):
            plot.getAxis("left").setWidth(5 * self.fontMetrics().height())
        self.plot.hideAxis("bottom")
        return widget

    def refresh(self) -> None:
        report, self._error_map = self.session.report, None
        for pending in (self._curve_query, self._channel_query, self._step_query):
            pending.discard()
        self.scope.setVisible(has_model := self._model_runs.model is not None)
        self.of_model.setVisible(is_of_model := has_model and not self.scope.currentIndex())
        self._of_call.setVisible(not is_of_model)
        self.of_model.refresh()
        if not report or not self.isVisible() or is_of_model:
            return
        run, judgement = report.run, self.session.judgement
        if new := run.id != self._run_id:
            self._run_id = run.id
            self._show_message("")
        self.output.set_options(output_titles(run, judgement), self.followed)
        output = run.output(self.output.value)
        longest = max(range(len(output.shape)), key=output.shape.__getitem__, default=None)
        default_axis = longest if (steps := step_like_axis(output)) is None else steps
        same = self._showing == (run.case.target, output.name)
        self._showing = run.case.target, output.name
        self.axis.set_options(dict(enumerate(output.axes)), self.axis.value if same else default_axis)

        checks = {each.candidate: check for each in report.judgements if (check := each.check(output.name))}
        if not checks or not output.shape or 0 in output.shape:
            self._show_message(
                f"{output.name} has no axis to follow." if checks else f"No candidate returned {output.name}."
            )
            return
        first = next(iter(checks.values()))
        metric = self.metric_choice.value
        maps = {
            name: float64_map(run, name, output.name) if metric == FLOAT64 else check.error_map(run.id, name, metric)
            for name, check in checks.items()
        }
        error_maps = {name: each for name, each in maps.items() if not isinstance(each, str)}
        if not error_maps:
            self._show_message(" ".join(map(str, maps.values())))
            return
        # With an rtol each element has a limit of its own, which only the ratio can show as one line.
        limits = {
            error_maps[name].actual: 1.0 if metric == "ratio" else check.limit.atol
            for name, check in checks.items()
            if metric == "ratio" or (metric == "absolute" and not (check.limit.noise or check.limit.rtol))
        }
        rounded = first.limit.noise and metric != FLOAT64 and not first.actual
        baseline = ErrorMap(run.id, output.name, REFERENCE, TRUTH, first.limit, metric) if rounded else None
        band = replace(baseline, metric="allowed") if baseline and metric == "absolute" else None
        request = DriftRequest(tuple(error_maps.values()), self.axis.value, band, baseline, self._region(output))
        query = self.session.query(run, request, Drift)
        self._curve_query.submit(query, partial(self._draw, limits, output.axes[self.axis.value]))
        shown = next((name for name in error_maps if name == self.session.candidate), next(iter(error_maps)))
        self._error_map, own = error_maps[shown], checks[shown]
        stepped = self.axis.value == output.step_axis
        self._note = f"{own.growth.summary} " if own.growth and stepped else ""
        if steps is None:
            self._note = f"{output.name} has no axis of steps, so this is the error along an axis, and no drift. "
        spans = zip(self._region(output), output.shape, strict=True)
        if only := slices_note(output, [at if stop - at < size else None for (at, stop), size in spans]):
            self._note += f"{only} "
        if stepped and own.failed and own.growth and own.growth.bad_steps is None:
            self._note += "It cannot be restarted: that needs a Stepped implementation whose state is an output."
        start = (own.first_step or 0) if new else None
        self._to_first_over = (self._to_first_over or new) and self._element is None
        if self._element and self._element[0] == output.name and len(self._element[1]) == len(output.shape):
            start, self._element = self._element[1][self.axis.value], None
        self.player.set_steps(output.axes[self.axis.value], output.shape[self.axis.value], start)
        self._query_channels()

    def _region(self, output: OutputInfo) -> Region:
        """Returns the heatmap's slices, but for the axis that is followed."""
        name, slices = self._slices
        slices = slices if name == output.name and len(slices) == len(output.shape) else (None,) * len(output.shape)
        return tuple(
            (0, size) if at is None or at >= size or axis == self.axis.value else (at, at + 1)
            for axis, (size, at) in enumerate(zip(output.shape, slices, strict=True))
        )

    def _query_channels(self) -> None:
        """Queries the heatmap beneath the curves: steps across, and the last of the other axes down."""
        if output := self._output():
            axis, region = self.axis.value, list(self._region(output))
            low, high = self.plot.viewRange()[0]
            start = min(max(0, round(low + 0.01)), output.shape[axis] - 1)
            region[axis] = start, min(max(start + 1, round(high - 0.01) + 1), output.shape[axis])
            channel = Plane.usual(output, sliced=(axis, 0)).column_axis
            self._query_image(self._channel_query, self.by_channel, tuple(region), (channel, axis))

    def _show_step(self, step: int) -> None:
        self.plot.step_line.setValue(step)
        if output := self._output():
            plane = Plane.usual(output, sliced=(self.axis.value, step))
            rows, columns = plane.size
            region = tuple(
                own if axis == self.axis.value else shared
                for axis, (own, shared) in enumerate(
                    zip(plane.region((0, rows), (0, columns)), self._region(output), strict=True)
                )
            )
            self.one_step.setTitle(escape(self.player.position.text()), color=self.theme.text)
            self._query_image(self._step_query, self.one_step, region, plane.axes)

    def _output(self) -> OutputInfo | None:
        report = self.session.report
        return report.run.output(self._error_map.output) if report and self._error_map else None

    def _query_image(
        self, pending: LatestQuery, image: TileImage, region: Region, axes: tuple[int | None, int | None]
    ) -> None:
        report, error_map, output = self.session.report, self._error_map, self._output()
        assert report and error_map and output
        names = axis_names(output, axes)
        request = TileRequest(error_map, region, *axes, *image.max_cells())
        pending.submit(
            self.session.query(report.run, request, Tile),
            partial(self._draw_image, image, error_map, names),
        )

    def _draw_image(self, image: TileImage, error_map: ErrorMap, names: tuple[str, str], tile: Tile) -> None:
        scale = ColourScale(error_map.metric, self.log.isChecked(), tile.peak, self.theme)
        # One step has the colours of all steps, so that playing shows the error grow.
        every_step = tile if image is self.by_channel else self.by_channel.tile or tile
        image.draw(tile, scale.fitted_to(every_step.values.numpy()), *names)

    def _show_message(self, text: str) -> None:
        self.plot.blank()
        self.by_channel.blank()
        self.one_step.blank()
        self.caption.setText(text)

    def _draw(self, limits: dict[str, float], axis: str, drift: Drift) -> None:
        title = "float64 error" if self.metric_choice.value == FLOAT64 else self.metric_choice.currentText()
        self.plot.draw(drift, limits, axis, title, self.log.isChecked())
        first = next((each.first_over for each in drift.curves if each.first_over is not None), None)
        if self._to_first_over and first is not None:
            self.player.slider.setValue(first)
        self._to_first_over = False
        outcomes = (
            f"✓ {curve.candidate} stays within the limit."
            if curve.first_over is None
            else f"✗ {curve.candidate} is first past the limit at {axis} = {curve.first_over:,}."
            for curve in drift.curves
        )
        self.caption.setText("    ".join([*outcomes, self._note]).strip())
