"""The page that stands in for the views until there is a run: the ways in, and three demos."""

from typing import NamedTuple

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QFont
from PySide6.QtWidgets import QGridLayout, QPushButton, QWidget

from kernelscope.gui.widgets.basic import DIM, button, label
from kernelscope.schema.case import Case
from kernelscope.schema.ops import OPENING_EXAMPLE


class Demo(NamedTuple):
    title: str
    about: str
    case: Case
    tab: str


DEMOS = (
    Demo("Find a fault", "A kernel drops its last, partial tile. See where and why.", Case(OPENING_EXAMPLE), "Heatmap"),
    Demo("Follow drift", "A recurrent state loses accuracy from step to step.", Case("drifting_state"), "Drift"),
    Demo("Tune a tolerance", "See which faults a loose tolerance hides.", Case("tanh_gelu", dtype="fp16"), "Tolerance"),
)
_OPENABLE = (
    "A .py file with Model (the PyTorch reference), ModelNew (your kernel) and get_inputs. "
    "Or two files of tensors, or a saved run."
)
_COMMANDS = {
    "A failing test": "pytest --kernelscope, and then open the folder kernelscope-runs",
    "A failing script": "kernelscope run SCRIPT.py",
    "Two functions": "kernelscope.show(kernelscope.check(reference, candidate, *inputs))",
    "A whole model": "kernelscope.check_model(reference, candidate, run)",
}


class Welcome(QWidget):
    open_requested = Signal()
    demo_requested = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self._grid = QGridLayout(self)
        self._grid.setContentsMargins(24, 8, 24, 8)
        self._grid.setHorizontalSpacing(16)
        self._grid.setColumnStretch(1, 1)
        self.open = button("Open a file…", "Opening a .py file runs it (Ctrl+O)")
        self.open.clicked.connect(self.open_requested)
        self._add_heading("Check your own kernel")
        self._add(self.open, _OPENABLE)
        for name, command in _COMMANDS.items():
            self._add(label(name, DIM), command)
        self._add_heading("Or try a demo")
        self.demos: list[QPushButton] = []
        for demo in DEMOS:
            self.demos.append(start := button(demo.title, f"Run the faulty kernel {demo.case.target}"))
            start.clicked.connect(lambda _, demo=demo: self.demo_requested.emit(demo))
            self._add(start, demo.about)
        self._grid.setRowStretch(self._grid.rowCount(), 1)

    def _add_heading(self, text: str) -> None:
        heading = label(text)
        bold = QFont()  # A style sheet would keep the text's colour when the theme changes.
        bold.setBold(True)
        heading.setFont(bold)
        heading.setContentsMargins(0, 12, 0, 0)
        self._grid.addWidget(heading, self._grid.rowCount(), 0, 1, 2)

    def _add(self, first: QWidget, text: str) -> None:
        about, place = label(text, wrap=True), self._grid.rowCount()
        about.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self._grid.addWidget(first, place, 0)
        self._grid.addWidget(about, place, 1)
