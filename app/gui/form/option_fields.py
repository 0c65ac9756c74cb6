"""Builds a field for each option of a case from the option's declaration."""

from typing import Any

from PySide6.QtCore import QObject, QSignalBlocker, Qt, Signal
from PySide6.QtWidgets import QCheckBox, QLineEdit, QSizePolicy, QSpinBox, QWidget

from kernelscope.gui.form.size_fields import named_row
from kernelscope.gui.widgets.basic import Dropdown, tip
from kernelscope.schema.case import OPTIONS, Case
from kernelscope.schema.options import Option

_LARGEST_NUMBER = 9999


class OptionFields(QObject):
    """Holds a field, and a row with its name, for each option that the form has no field of its own for."""

    edited = Signal()

    def __init__(self) -> None:
        super().__init__()
        # Drop-downs come first, next to the one for the inputs. Options that also apply to saved tensors come last.
        options = [option for option in OPTIONS.values() if not option.own_field]
        options.sort(key=lambda option: (option.for_tensors, not option.choices))
        self.fields = {option.name: self._field(option) for option in options}
        self.rows = {option: named_row(option.label or option.name, self.fields[option.name]) for option in options}

    def fill(self, case: Case) -> None:
        for name, field in self.fields.items():
            option, value = OPTIONS[name], getattr(case, name)
            with QSignalBlocker(field):
                if isinstance(field, Dropdown):
                    field.choose(value)
                elif isinstance(field, QCheckBox):
                    field.setChecked(value)
                elif isinstance(field, QSpinBox):
                    field.setValue(field.minimum() if value is None else value)
                elif isinstance(field, QLineEdit):
                    field.setText(option.separator.join(option.items(value)) if value else "")

    def read(self) -> dict[str, Any]:
        return {name: _value(OPTIONS[name], field) for name, field in self.fields.items()}

    def _field(self, option: Option) -> QWidget:
        field: QWidget
        if option.choices:
            meanings: dict[str | None, str] = {None: ""} if option.default is None else {}
            meanings.update(option.choices.items())
            field = Dropdown(option.help, {name: name or option.unset for name in meanings})
            for place, meaning in enumerate(meanings.values()):
                field.setItemData(place, tip(meaning), Qt.ItemDataRole.ToolTipRole)
            field.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
            field.activated.connect(self.edited)
        elif option.kind == "flag":
            field = QCheckBox(option.unset)
            field.clicked.connect(self.edited)
        elif option.kind == "integer":
            # One step below its minimum, the field shows that it has no value.
            field = QSpinBox(minimum=(option.minimum or 0) - 1, maximum=_LARGEST_NUMBER)
            field.setSpecialValueText(option.unset)
            field.valueChanged.connect(self.edited)
        else:
            field = QLineEdit(placeholderText=option.unset)
            field.textEdited.connect(self.edited)
        field.setToolTip(tip(option.help))
        field.setAccessibleName(option.help)
        return field


def _value(option: Option, field: QWidget) -> Any:
    if isinstance(field, Dropdown):
        return field.value
    if isinstance(field, QCheckBox):
        return field.isChecked()
    if isinstance(field, QSpinBox):
        return option.default if field.value() == field.minimum() else field.value()
    assert isinstance(field, QLineEdit)
    if option.kind != "list":
        return field.text().strip() or option.default
    mark = option.separator.strip()
    items = field.text().split(mark) if mark else field.text().replace(",", " ").split()
    return tuple(filter(None, map(str.strip, items)))
