"""The two rows above the heatmap: what is shown, and on which axes."""

from dataclasses import replace
from itertools import pairwise

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QCheckBox, QSpinBox, QWidget

from kernelscope.gui.widgets.basic import Choice, button, clear, column, label, log_switch, row
from kernelscope.reporting.planes import METRICS, VALUES, Plane
from kernelscope.schema.queries import Metric
from kernelscope.schema.report import OutputInfo


class HeatmapControls(QWidget):
    output_chosen = Signal()
    measure_changed = Signal()
    plane_chosen = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self.output = Choice("Output")
        self.measure = Choice("What the colour shows. E steps through the errors; F flips between the values", METRICS)
        self.actual, self.expected = Choice("The result under test"), Choice("The result that it is set against")
        self.log = log_switch()
        self.rows, self.columns = Choice("The axis down the side"), Choice("The axis across")
        self.fit = button("Fit", "Zoom out and undo slices (0, or a double click)")
        self.tiles = QCheckBox("tiles")
        self.tiles.setToolTip("Draw the borders between programs, from the stores that they made (T)")
        self.slicers: dict[int, QSpinBox] = {}
        self._slicer_row = row()
        self._plane = Plane((), None, None, ())
        self._axes: tuple[str, ...] = ()
        self._log_by_kind = {False: True, True: False}  # errors span decades; values seldom do
        self.setLayout(
            column(
                row(self.output, self.measure, self.actual, label("against"), self.expected, self.log, None, self.fit),
                row(label("rows"), self.rows, label("columns"), self.columns, self._slicer_row, None, self.tiles),
            )
        )
        self.output.activated.connect(self.output_chosen)
        self.measure.activated.connect(lambda: self.set_metric(self.measure.value))
        self.tiles.clicked.connect(self.measure_changed)
        self.log.clicked.connect(self._log_clicked)
        for implementation in (self.actual, self.expected):
            implementation.activated.connect(lambda: self.set_metric(self.measure.value))
        for axis in (self.rows, self.columns):
            axis.activated.connect(
                lambda: self.plane_chosen.emit(self._plane.with_axes(self.rows.value, self.columns.value))
            )

    def offer_implementations(self, implementations: list[str], actual: str, expected: str) -> None:
        self.actual.offer(implementations, actual)
        self.expected.offer(implementations, expected)
        self._name_values()

    def set_metric(self, metric: Metric) -> None:
        self.measure.choose(metric)
        self.log.setChecked(self._log_by_kind[metric in VALUES])
        self._name_values()
        self.measure_changed.emit()

    def flip(self) -> None:
        self.set_metric("actual" if self.measure.value == "expected" else "expected")

    def next_error(self) -> None:
        errors = [metric for metric in METRICS if metric not in VALUES]
        following = dict(pairwise(errors))
        self.set_metric(following.get(self.measure.value, errors[0]))

    def show_plane(self, output: OutputInfo, plane: Plane) -> None:
        rebuild = (output.axes, plane.shape, plane.axes) != (self._axes, self._plane.shape, self._plane.axes)
        self._plane, self._axes = plane, output.axes
        names = {axis: f"{name} ({output.shape[axis]:,})" for axis, name in enumerate(output.axes)}
        self.rows.offer({None: "none"} | names, plane.row_axis)
        self.columns.offer({None: "none"} | names, plane.column_axis)
        if rebuild:
            clear(self._slicer_row)
            others = (axis for axis, size in enumerate(plane.shape) if axis not in plane.axes and size > 1)
            self.slicers = {axis: self._add_slicer(axis) for axis in others}
        for axis, slicer in self.slicers.items():
            at = plane.slices[axis]
            slicer.blockSignals(True)
            slicer.setValue(-1 if at is None else at)
            slicer.blockSignals(False)

    def _add_slicer(self, axis: int) -> QSpinBox:
        slicer = QSpinBox()
        slicer.setSpecialValueText("worst")
        slicer.setKeyboardTracking(False)
        slicer.setAccessibleName(self._axes[axis])
        slicer.setToolTip("One position along this axis. Below 0: the worst over all of them")
        slicer.setRange(-1, min(self._plane.shape[axis], 2**31) - 1)
        slicer.valueChanged.connect(lambda at: self._slice(axis, at))
        self._slicer_row.addWidget(label(self._axes[axis]))
        self._slicer_row.addWidget(slicer)
        return slicer

    def _slice(self, axis: int, at: int) -> None:
        slices = self._plane.slices
        self.plane_chosen.emit(
            replace(self._plane, slices=(*slices[:axis], None if at < 0 else at, *slices[axis + 1 :]))
        )

    def _log_clicked(self) -> None:
        self._log_by_kind[self.measure.value in VALUES] = self.log.isChecked()
        self.measure_changed.emit()

    def _name_values(self) -> None:
        for metric, implementation in zip(VALUES, (self.actual, self.expected), strict=True):
            self.measure.setItemText(list(METRICS).index(metric), f"{METRICS[metric]} {implementation.value}")
