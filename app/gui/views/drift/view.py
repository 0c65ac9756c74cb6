"""The Drift tab: error per step, or along any axis of any output."""

from functools import partial
from html import escape

from msgspec.structs import replace
from PySide6.QtCore import Signal
from PySide6.QtWidgets import QGridLayout, QWidget

from kernelscope.gui.state.tasks import Latest
from kernelscope.gui.views.base import View, ViewContext
from kernelscope.gui.views.drift.player import Player
from kernelscope.gui.views.drift.plot import DriftPlot
from kernelscope.gui.views.drift.tile_image import Picture
from kernelscope.gui.widgets.basic import DIM, Choice, column, label, log_switch, row
from kernelscope.reporting.colours import ColourScale, Theme
from kernelscope.reporting.planes import METRICS, Plane, usual_metric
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
        self._asking, self._mapping, self._stepping = (session.latest() for _ in range(3))
        self._error_map: ErrorMap | None = None  # of the candidate that is shown
        self._showing: tuple[str, str] | None = None  # target and output
        self._run_id: str | None = None
        self._by_noise, self._story = True, ""
        self.output, self.axis = Choice("Output"), Choice("The axis to follow; the worst is taken over the others")
        self.measure = Choice(
            "What to plot", {name: METRICS[name] for name in ("noise", "ratio", "absolute", "relative", "ulp")}
        )
        self.log = log_switch()
        self.plot, self.by_channel, self.one_step, self.player = DriftPlot(), Picture(), Picture(), Player()
        self.by_channel.setXLink(self.plot)
        self.caption = label(wrap=True)
        self.picture = self._pictures()
        hint = label("Click a step for its heatmap", DIM)
        controls = row(label("output"), self.output, label("along"), self.axis, self.measure, self.log, None, hint)
        self.setLayout(column(controls, self.picture, self.player, self.caption, margin=6, grow=self.picture))
        self.setFocusProxy(self.player.slider)
        self.player.moved.connect(self._show_step)
        self.player.open.clicked.connect(lambda: self.plot.step_clicked.emit(self.player.slider.value()))
        self.plot.sigXRangeChanged.connect(self._ask_map)
        for signal in (self.output.activated, self.axis.activated, self.measure.activated, self.log.clicked):
            signal.connect(self.refresh)
        self.plot.step_clicked.connect(lambda step: self.step_chosen.emit(self.output.value, self.axis.value, step))

    def set_theme(self, theme: Theme) -> None:
        for plot in (self.plot, self.by_channel, self.one_step):
            plot.set_theme(theme)
        super().set_theme(theme)

    def fit(self) -> bool:
        self.plot.fit()
        return True

    def plot_to_export(self) -> QWidget:
        return self.picture

    def _pictures(self) -> QWidget:
        grid = QGridLayout(widget := QWidget())
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setSpacing(2)
        grid.addWidget(self.plot, 0, 0)
        grid.addWidget(self.by_channel, 1, 0)
        grid.addWidget(self.one_step, 0, 1, 2, 1)
        for place, (down, across) in enumerate(((3, 3), (2, 1))):
            grid.setRowStretch(place, down)
            grid.setColumnStretch(place, across)
        for plot in (self.plot, self.by_channel):
            plot.getAxis("left").setWidth(5 * self.fontMetrics().height())
        self.plot.hideAxis("bottom")
        return widget

    def refresh(self) -> None:
        report, self._error_map = self.session.report, None
        for asking in (self._asking, self._mapping, self._stepping):
            asking.forget()
        if not report or not self.isVisible():
            return
        run, judgement, name = report.run, self.session.judgement, self.output.value
        if new := run.id != self._run_id:
            self._run_id = run.id
            self._say("")
            name = judgement.output_to_show(name) if judgement else name
        self.output.offer(output_titles(run, judgement), name)
        output = run.output(self.output.value)
        longest = max(range(len(output.shape)), key=output.shape.__getitem__, default=None)
        usual = longest if output.step_axis is None else output.step_axis
        same = self._showing == (run.case.target, output.name)
        self._showing = run.case.target, output.name
        self.axis.offer(dict(enumerate(output.axes)), self.axis.value if same else usual)

        checks = {each.candidate: check for each in report.judgements if (check := each.check(output.name))}
        if not checks or not output.shape or 0 in output.shape:
            self._say(f"{output.name} has no axis to follow." if checks else f"No candidate delivered {output.name}.")
            return
        first = next(iter(checks.values()))
        if self._by_noise != (by_noise := bool(first.limit.noise)):
            self._by_noise = by_noise
            self.measure.choose(usual_metric(self.measure.value, "noise" if by_noise else "ratio"))
        metric = self.measure.value
        error_maps = tuple(
            ErrorMap(run.id, output.name, name, c.against, c.limit, metric) for name, c in checks.items()
        )
        # With an rtol each element has a limit of its own, which only the ratio can show as one line.
        limits = {
            name: {"ratio": 1.0, "noise": check.limit.noise, "absolute": check.limit.atol}[metric]
            for name, check in checks.items()
            if metric == "ratio" or (metric == ("noise" if check.limit.noise else "absolute") and not check.limit.rtol)
        }
        baseline = ErrorMap(run.id, output.name, REFERENCE, TRUTH, first.limit, metric) if by_noise else None
        band = replace(baseline, metric="allowed") if baseline and metric == "absolute" else None
        request = DriftRequest(error_maps, self.axis.value, band, baseline)
        query = self.session.query(run, request, Drift)
        self._asking.ask(query, partial(self._draw, limits, output.axes[self.axis.value]))
        self._error_map = next((each for each in error_maps if each.actual == self.session.candidate), error_maps[0])
        own = checks[self._error_map.actual]
        stepped = self.axis.value == output.step_axis
        self._story = f"{own.growth.summary} " if own.growth and stepped else ""
        if stepped and own.failed and own.growth and own.growth.bad_steps is None:
            self._story += "It cannot be restarted: that needs a Stepped side whose state is an output."
        self.player.offer(
            output.axes[self.axis.value], output.shape[self.axis.value], (own.first_step or 0) if new else None
        )
        self._ask_map()

    def _ask_map(self) -> None:
        """Steps across, under the curves, and the last of the other axes down."""
        if output := self._output():
            axis, region = self.axis.value, [(0, size) for size in output.shape]
            low, high = self.plot.viewRange()[0]
            start = min(max(0, round(low + 0.01)), output.shape[axis] - 1)
            region[axis] = start, min(max(start + 1, round(high - 0.01) + 1), output.shape[axis])
            channel = Plane.usual(output, sliced=(axis, 0)).column_axis
            self._ask_picture(self._mapping, self.by_channel, tuple(region), (channel, axis))

    def _show_step(self, step: int) -> None:
        self.plot.step_line.setValue(step)
        if output := self._output():
            plane = Plane.usual(output, sliced=(self.axis.value, step))
            rows, columns = plane.size
            self.one_step.setTitle(escape(self.player.position.text()), color=self.theme.text)
            self._ask_picture(self._stepping, self.one_step, plane.region((0, rows), (0, columns)), plane.axes)

    def _output(self) -> OutputInfo | None:
        report = self.session.report
        return report.run.output(self._error_map.output) if report and self._error_map else None

    def _ask_picture(
        self, asking: Latest, picture: Picture, region: Region, axes: tuple[int | None, int | None]
    ) -> None:
        report, error_map, output = self.session.report, self._error_map, self._output()
        assert report and error_map and output
        names = ["" if axis is None else output.axes[axis] for axis in axes]
        request = TileRequest(error_map, region, *axes, *picture.most_cells())
        asking.ask(
            self.session.query(report.run, request, Tile),
            lambda tile: picture.draw(
                tile, ColourScale(error_map.metric, self.log.isChecked(), tile.peak, self.theme), *names
            ),
        )

    def _say(self, text: str) -> None:
        self.plot.clear()
        self.by_channel.blank()
        self.one_step.blank()
        self.caption.setText(text)

    def _draw(self, limits: dict[str, float], axis: str, drift: Drift) -> None:
        self.plot.draw(drift, limits, axis, self.measure.currentText().replace("expected ", ""), self.log.isChecked())
        outcomes = (
            f"✓ {curve.candidate} stays within the limit."
            if curve.first_over is None
            else f"✗ {curve.candidate} is first past the limit at {axis} {curve.first_over:,}."
            for curve in drift.curves
        )
        self.caption.setText("    ".join([*outcomes, self._story]).strip())
