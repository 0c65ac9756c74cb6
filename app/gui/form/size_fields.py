"""Builds the fields for sizes, each with a label beneath it for an invalid value."""

from collections.abc import Mapping, Sequence

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QBoxLayout, QCheckBox, QGridLayout, QLabel, QLineEdit, QWidget

from kernelscope.gui.widgets.basic import DIM, ERROR_TEXT, label, row, tip
from kernelscope.gui.widgets.clamped_label import ClampedLabel
from kernelscope.schema.sizes import Require, Size, Value, read_sizes

NAME_WIDTH = 72


def named_row(name: str, field: QWidget | QBoxLayout) -> QWidget:
    title, widget = label(name), QWidget()
    title.setFixedWidth(NAME_WIDTH)
    widget.setLayout(row(title, field, grow=field if isinstance(field, QWidget) else None))
    return widget


class SizeFields(QWidget):
    edited = Signal()
    entered = Signal()

    def __init__(self, sizes: Mapping[str, Size], requires: Sequence[Require] = ()) -> None:
        super().__init__()
        self._sizes, self._requires = sizes, requires
        self.fields: dict[str, QLineEdit | QCheckBox] = {}
        self.error_labels: dict[str, QLabel] = {}
        grid = QGridLayout(self)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setVerticalSpacing(3)
        grid.setColumnMinimumWidth(0, NAME_WIDTH)
        grid.setColumnStretch(2, 1)
        for line, (name, size) in enumerate(sizes.items()):
            field: QLineEdit | QCheckBox
            if size.kind == "bool":
                field = QCheckBox()
                field.clicked.connect(self.edited)
            else:
                field = QLineEdit()
                field.setFixedWidth(field.fontMetrics().horizontalAdvance("0" * 9))
                field.textEdited.connect(self.edited)
                field.returnPressed.connect(self.entered)
            field.setAccessibleName(name)
            meaning = ClampedLabel()
            meaning.setForegroundRole(DIM)
            meaning.setAlignment(Qt.AlignmentFlag.AlignVCenter)
            meaning.show_text(size.meaning.partition(";")[0], lines=2)
            self.fields[name], self.error_labels[name] = field, label(role=ERROR_TEXT, wrap=True)
            for place, widget in enumerate((label(name), field, meaning)):
                widget.setToolTip(tip(size.meaning))
                grid.addWidget(widget, 2 * line, place)
            grid.addWidget(self.error_labels[name], 2 * line + 1, 1, 1, 2)

    def fill(self, values: Mapping[str, Value | str]) -> None:
        for name, field in self.fields.items():
            if isinstance(field, QCheckBox):
                field.setChecked(values[name] is True)
            else:
                field.setText(str(values[name]))

    def read(self) -> tuple[dict[str, Value], list[str]]:
        """Returns the valid values and the problems, and shows each problem beneath its field."""
        typed = {
            name: field.isChecked() if isinstance(field, QCheckBox) else field.text()
            for name, field in self.fields.items()
        }
        values, problems = read_sizes(self._sizes, self._requires, typed)
        for name, error_label in self.error_labels.items():
            error_label.setText(problems.get(name, ""))
            error_label.setVisible(name in problems)
        return values, list(problems.values())
