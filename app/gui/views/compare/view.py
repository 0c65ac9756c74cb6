"""The Compare tab: a pinned run beside the one that is shown."""

from functools import partial
from html import escape

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QStackedWidget, QTextBrowser, QWidget

from kernelscope.gui.views.base import View, ViewContext
from kernelscope.gui.views.drift.plot import DriftPlot
from kernelscope.gui.views.heatmap.plot import HeatmapPlot
from kernelscope.gui.widgets.basic import DIM, Choice, button, column, label, row
from kernelscope.reporting import changes
from kernelscope.reporting.changes import Result
from kernelscope.reporting.colours import ColourScale, Theme
from kernelscope.reporting.planes import METRICS, Plane
from kernelscope.schema.ops import FIXED
from kernelscope.schema.queries import Curve, Drift, DriftRequest, ErrorMap, Tile, TileRequest
from kernelscope.schema.report import Verdict

_SIDES = ("before", "after")
_COLOURS: dict[changes.State, Verdict] = {"fixed": "pass", "newly broken": "fail", "still wrong": "fail"}


class CompareView(View):
    title = "Compare"

    twin_asked = Signal()

    def __init__(self, context: ViewContext) -> None:
        super().__init__(context)
        session = context.session
        self._drawing, self._drifting = session.latest(), session.latest()
        self._pair: tuple[Result, Result] | None = None
        self._planes: list[Plane] = []
        self.scale: ColourScale | None = None
        self.pin = button("Pin this run", "Keep it as the run before (P)")
        self.twin = button("Compare with its mended twin", "Pin this run, and run the same case with the fault mended")
        self.output = Choice("Output")
        self.measure = Choice(
            "What is shown", {name: METRICS[name] for name in ("ratio", "absolute", "relative", "ulp")}
        )
        self.form = Choice("Heatmaps, or the two drift curves in one plot", ["heatmaps", "drift"])
        self.plots, self.titles, self.drift = (
            (HeatmapPlot(), HeatmapPlot()),
            (label(wrap=True), label(wrap=True)),
            DriftPlot(),
        )
        self.page, self._invitation = QTextBrowser(), label(role=DIM, wrap=True)
        self._invitation.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.page.setFixedHeight(4 * self.fontMetrics().height() + 8)
        self.picture, maps = QStackedWidget(), QWidget()
        maps.setLayout(
            row(*(column(title, plot, grow=plot) for title, plot in zip(self.titles, self.plots, strict=True)))
        )
        for page in (self._invitation, maps, self.drift):
            self.picture.addWidget(page)
        controls = row(self.output, self.measure, self.form, None, self.twin, self.pin)
        self.setLayout(column(controls, self.picture, self.page, margin=6, grow=self.picture))
        self.setFocusProxy(self.pin)
        self.pin.clicked.connect(session.pin)
        self.twin.clicked.connect(self.twin_asked)
        for choice in (self.output, self.measure, self.form):
            choice.activated.connect(self.refresh)
        for plot in self.plots:
            plot.view_changed.connect(partial(self._moved, plot))
        session.busy_changed.connect(lambda: self.twin.setEnabled(not session.busy))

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

    def refresh(self) -> None:
        session, self._pair = self.session, None
        before, after = session.pinned_result, session.result
        self._drawing.forget()
        self._drifting.forget()
        if not (after and self.isVisible()):
            return
        op = session.ops.get(after.report.run.case.target)
        self.twin.setVisible(
            bool(op and op.gallery and FIXED in op.spare and after.candidate != FIXED and not after.report.run.file)
        )
        self.pin.setText("Unpin" if before == after else "Pin this run")
        names = changes.shared_outputs(before, after) if before and before != after else []
        for widget in (self.output, self.measure, self.form):
            widget.setVisible(bool(names))
        self.page.setVisible(bool(before and before != after))
        self.page.setHtml(self._changes(before, after) if before else "")
        if not (before and names):
            pinned = "This run is pinned. Run the case again, or choose another run or candidate."
            unpinned = "Pin a run, and then run or open another: the two are shown side by side here."
            self._invitation.setText(
                pinned if before == after else "They have no output in common." if before else unpinned
            )
            self.picture.setCurrentIndex(0)
            return
        self._pair = before, after
        self.output.offer(names, self.output.value)
        axis = changes.shared_axis(before, after, self.output.value)
        self.picture.setCurrentIndex(2 if self.form.value == "drift" and axis is not None else 1)
        self._ask_drift(axis) if axis is not None and self.form.value == "drift" else self._show_maps(before, after)

    def _changes(self, before: Result, after: Result) -> str:
        rows = ""
        for each in changes.changes(before, after):
            colour = self.theme.verdicts[_COLOURS[each.state]] if each.state in _COLOURS else self.theme.dim
            state = f"<b style='color: {colour}; white-space: pre'>{each.state}  </b>"
            rows += f"<tr><td>{state}</td><td><b>{escape(each.subject)}.</b> {escape(each.text)}</td></tr>"
        caveat = f"<span style='color: {self.theme.verdicts['error']}'>{escape(changes.caveat(before, after))}</span>"
        return f"{caveat}<table>{rows}</table>"

    def _error_map(self, result: Result) -> ErrorMap:
        check = result.judgement.check(self.output.value)
        assert check
        return ErrorMap(
            result.report.run.id, check.output, result.candidate, check.against, check.limit, self.measure.value
        )

    def _show_maps(self, *pair: Result) -> None:
        outputs = [each.report.run.output(self.output.value) for each in pair]
        planes, self._planes = self._planes, [Plane.usual(each) for each in outputs]
        for place, (result, output, plane) in enumerate(zip(pair, outputs, self._planes, strict=True)):
            measure = f"{self.measure.currentText()}, under {result.report.choice or 'the default rule'}"
            self.titles[place].setText(f"{_SIDES[place].title()}, {result.title}\n{measure}")
            self.plots[place].blank()
            if planes != self._planes:
                self.plots[place].set_plane(
                    plane.size, *("" if axis is None else output.axes[axis] for axis in plane.axes)
                )
        self._ask_tiles()

    def _moved(self, plot: HeatmapPlot) -> None:
        other = self.plots[plot is self.plots[0]]
        if self._pair and self._planes[:1] == self._planes[1:] and other.box.viewRange() != plot.box.viewRange():
            other.blockSignals(True)
            other.box.setRange(plot.box.viewRect(), padding=0)
            other.blockSignals(False)
        self._ask_tiles()

    def _ask_tiles(self) -> None:
        if self._pair and self._planes and self.picture.currentIndex() == 1:
            looks = [
                self.session.query(
                    result.report.run,
                    TileRequest(
                        self._error_map(result), plane.region(*plot.visible()), *plane.axes, *plot.most_cells()
                    ),
                    Tile,
                )
                for result, plane, plot in zip(self._pair, self._planes, self.plots, strict=True)
            ]
            self._drawing.ask(lambda: [query() for query in looks], self._draw)

    def _draw(self, tiles: list[Tile]) -> None:
        self.scale = ColourScale(self.measure.value, True, max(tile.peak for tile in tiles), self.theme)
        for plot, tile in zip(self.plots, tiles, strict=True):
            plot.draw(tile, self.scale)

    def _ask_drift(self, axis: int) -> None:
        assert self._pair
        looks = [
            self.session.query(each.report.run, DriftRequest((self._error_map(each),), axis), Drift)
            for each in self._pair
        ]
        name = self._pair[1].report.run.output(self.output.value).axes[axis]

        def draw(found: list[Drift]) -> None:
            curves = (
                Curve(side, each.curves[0].tile, each.curves[0].first_over)
                for side, each in zip(_SIDES, found, strict=True)
            )
            limits = dict.fromkeys(_SIDES, 1.0) if self.measure.value == "ratio" else {}
            self.drift.draw(Drift(tuple(curves)), limits, name, self.measure.currentText(), log=True)
            self.drift.step_line.hide()

        self._drifting.ask(lambda: [query() for query in looks], draw)
