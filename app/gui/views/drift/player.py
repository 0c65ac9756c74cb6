"""A slider and a Play button move through the steps."""

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtWidgets import QSlider, QWidget

from kernelscope.gui.widgets.basic import button, label, row

_FRAME_MS, _MAX_FRAMES = 120, 100


class Player(QWidget):
    moved = Signal(int)

    def __init__(self) -> None:
        super().__init__()
        self.play = button("Play", "Go through the steps")
        self.slider, self.position = QSlider(Qt.Orientation.Horizontal), label()
        self.play.setCheckable(True)
        self.slider.setAccessibleName("Step")
        self.open = button("Open in Heatmap", "Show this step in the Heatmap tab")
        self.setLayout(row(self.play, self.slider, self.position, self.open, grow=self.slider))
        self._timer = QTimer(self, interval=_FRAME_MS)
        self._axis = ""
        self._timer.timeout.connect(self._next)
        self.play.toggled.connect(self._toggle)
        self.slider.valueChanged.connect(self._moved)

    def set_steps(self, axis: str, steps: int, start: int | None) -> None:
        self._axis = axis
        self.position.setMinimumWidth(self.fontMetrics().horizontalAdvance(f"{axis} = {steps:,}0"))
        self.slider.blockSignals(True)
        self.slider.setMaximum(min(steps, 2**31) - 1)
        self.slider.setValue(self.slider.value() if start is None else min(start, self.slider.maximum()))
        self.slider.blockSignals(False)
        self._moved(self.slider.value())

    def _moved(self, step: int) -> None:
        self.position.setText(f"{self._axis} = {step:,}")
        self.moved.emit(step)

    def _toggle(self, playing: bool) -> None:
        self.play.setText("Pause" if playing else "Play")
        if playing and self.slider.value() == self.slider.maximum():
            self.slider.setValue(0)
        if playing:
            self._timer.start()
        else:
            self._timer.stop()

    def _next(self) -> None:
        last = self.slider.maximum()
        self.slider.setValue(min(last, self.slider.value() + max(1, last // _MAX_FRAMES)))
        self.play.setChecked(self.slider.value() < last and self.isVisible())
