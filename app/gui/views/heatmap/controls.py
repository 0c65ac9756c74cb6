"""The controls above the heatmap select what is shown, and on which axes."""

from dataclasses import replace
from itertools import pairwise

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QCheckBox, QSpinBox, QWidget

from kernelscope.gui.widgets.basic import Dropdown, button, clear, column, label, log_checkbox, row
from kernelscope.reporting.planes import FLOAT64, METRICS, VALUES, Measure, Plane
from kernelscope.schema.report import OutputInfo


class HeatmapControls(QWidget):
    metric_changed = Signal()
    plane_chosen = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self.metric_choice = Dropdown(
            "What the colour shows. E steps through the errors; F flips between the values", METRICS
        )
        self.actual, self.expected = Dropdown("The result under test"), Dropdown("The result that it is compared with")
        self.log = log_checkbox()
        self.rows, self.columns = Dropdown("The axis down the side"), Dropdown("The axis across")
        self.fit = button("Fit", "Zoom out and undo slices (0, or a double click)")
        self.tiles = QCheckBox("tiles")
        self.tiles.setToolTip("Draw the borders between programs, from the stores that they made (T)")
        self.slicers: dict[int, QSpinBox] = {}
        self._slicer_row = row()
        self._plane = Plane((), None, None, ())
        self._axes: tuple[str, ...] = ()
        self._log_by_kind = {False: True, True: False}  # Errors span decades, and values seldom do.
        self._of_errors, self.about_input = QWidget(), label()
        self.about_input.hide()
        self._of_errors.setLayout(row(self.metric_choice, self.actual, label("against"), self.expected))
        self.setLayout(
            column(
                row(
                    self._of_errors,
                    self.about_input,
                    self.log,
                    None,
                    self.fit,
                ),
                row(label("rows"), self.rows, label("columns"), self.columns, self._slicer_row, None, self.tiles),
            )
        )
        self.metric_choice.activated.connect(lambda: self.set_metric(self.metric_choice.value))
        self.tiles.clicked.connect(self.metric_changed)
        self.log.clicked.connect(self._log_clicked)
        for dropdown in (self.actual, self.expected):
            dropdown.activated.connect(lambda: self.set_metric(self.metric_choice.value))
        for axis in (self.rows, self.columns):
            axis.activated.connect(
                lambda: self.plane_chosen.emit(self._plane.with_axes(self.rows.value, self.columns.value))
            )

    def set_implementations(self, implementations: list[str], actual: str, expected: str) -> None:
        self.actual.set_options(implementations, actual)
        self.expected.set_options(implementations, expected)
        self._name_values()

    def show_input(self, shown: OutputInfo | None) -> None:
        """An input has only its values, on a linear scale, so its dtype and shape replace the controls for errors."""
        for widget in (self._of_errors, self.log, self.tiles):
            widget.setVisible(shown is None)
        self.about_input.setVisible(shown is not None)
        self.about_input.setText(f"The input's values: {shown.dtype}, of shape {list(shown.shape)}" if shown else "")

    def set_metric(self, metric: Measure) -> None:
        self.metric_choice.choose(metric)
        self.log.setChecked(self._log_by_kind[metric in VALUES])
        self._name_values()
        for dropdown in (self.actual, self.expected):
            dropdown.setEnabled(metric != FLOAT64)  # That measure always holds the candidate to the truth.
        self.metric_changed.emit()

    def flip(self) -> None:
        self.set_metric("actual" if self.metric_choice.value == "expected" else "expected")

    def next_error(self) -> None:
        errors = [metric for metric in METRICS if metric not in VALUES]
        following = dict(pairwise(errors))
        self.set_metric(following.get(self.metric_choice.value, errors[0]))

    def show_plane(self, output: OutputInfo, plane: Plane) -> None:
        rebuild = (output.axes, plane.shape, plane.axes) != (self._axes, self._plane.shape, self._plane.axes)
        self._plane, self._axes = plane, output.axes
        names = {axis: f"{name} ({output.shape[axis]:,})" for axis, name in enumerate(output.axes)}
        self.rows.set_options({None: "none"} | names, plane.row_axis)
        self.columns.set_options({None: "none"} | names, plane.column_axis)
        if rebuild:
            clear(self._slicer_row)
            others = (axis for axis, size in enumerate(plane.shape) if axis not in plane.axes and size > 1)
            self.slicers = {axis: self._add_slicer(axis) for axis in others}
        for axis, slicer in self.slicers.items():
            at = plane.slices[axis]
            slicer.setSpecialValueText("worst" if self.about_input.isHidden() else "max")
            slicer.updateGeometry()
            slicer.blockSignals(True)
            slicer.setValue(-1 if at is None else at)
            slicer.blockSignals(False)

    def _add_slicer(self, axis: int) -> QSpinBox:
        slicer = QSpinBox()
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
        self._log_by_kind[self.metric_choice.value in VALUES] = self.log.isChecked()
        self.metric_changed.emit()

    def _name_values(self) -> None:
        for metric, dropdown in zip(VALUES, (self.actual, self.expected), strict=True):
            self.metric_choice.setItemText(list(METRICS).index(metric), f"{METRICS[metric]} {dropdown.value}")
