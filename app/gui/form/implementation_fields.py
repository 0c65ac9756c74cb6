"""These fields select the reference and the candidates."""

from collections.abc import Sequence
from functools import partial

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QCheckBox, QHBoxLayout, QMenu, QSizePolicy, QToolButton, QWidget

from kernelscope.gui.form.size_fields import NAME_WIDTH, named_row
from kernelscope.gui.widgets import dialogs
from kernelscope.gui.widgets.basic import DIM, Dropdown, clear, column, label, row, tip
from kernelscope.schema import targets
from kernelscope.schema.case import Case
from kernelscope.schema.machine import Machine
from kernelscope.schema.ops import OpInfo


class ImplementationFields(QWidget):
    edited = Signal()
    reload_requested = Signal(object, object)  # the reference and the candidates to load the op with

    def __init__(self, built_in: Sequence[str]) -> None:
        super().__init__()
        self._built_in = built_in
        self._wanted: list[str] = []
        self.reference = Dropdown("What the candidates are compared with")
        self.reference.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.candidates: dict[str, QCheckBox] = {}
        self.menu = QMenu(self)
        self.add = QToolButton(popupMode=QToolButton.ToolButtonPopupMode.InstantPopup)
        self.add.setText("add ")
        self.add.setToolTip("Add a candidate")
        self.add.setAccessibleName("Add a candidate")
        self.add.setMenu(self.menu)
        self.unavailable = label(role=DIM, wrap=True)
        self._boxes = row()
        self._reference_row = named_row("reference", self.reference)
        self.setLayout(
            column(self._reference_row, named_row("candidates", row(self._boxes, None, self.add)), self.unavailable)
        )
        self.reference.activated.connect(self._reference_picked)

    def show_op(self, op: OpInfo, case: Case) -> None:
        self._op, self._reference = op, case.reference
        self._defaults = [name for name in op.candidates if name not in op.spare]
        self._wanted = [name for name in case.candidates if name in op.candidates] or list(self._defaults)
        self._list_references()
        clear(self._boxes)
        shown = [name for name in op.candidates if name in (*self._defaults, *self._wanted)]
        self.candidates = {name: QCheckBox(targets.short(name).replace("&", "&&")) for name in shown}
        # The boxes share one row while they fit.
        too_wide = sum(box.sizeHint().width() for box in self.candidates.values()) > 2.1 * NAME_WIDTH
        self._boxes.setDirection(QHBoxLayout.Direction.TopToBottom if too_wide else QHBoxLayout.Direction.LeftToRight)
        for name, box in self.candidates.items():
            self._boxes.addWidget(box)
            box.clicked.connect(partial(self._toggle, name))
        self.menu.clear()
        for name in (name for name in op.offered_candidates if name not in shown):
            self.menu.addAction(name.replace("&", "&&"), partial(self._add, [name]))
        self.menu.addAction(
            "From a file…", partial(dialogs.ask_for_files, self, "A candidate", self._name_filter, self._add)
        )

    def read(self, machine: Machine | None, device: str) -> tuple[str | None, tuple[str, ...], bool]:
        """Returns the reference and the candidates as a case names them, and whether any candidate is ticked."""
        notes = []
        for name, box in self.candidates.items():
            reason = machine and machine.why_not(self._op.candidates[name], device)
            box.setEnabled(not reason)
            box.setChecked(not reason and name in self._wanted)
            box.setToolTip(tip(reason or name))
            if reason:
                notes.append(f"{name} is unavailable, {reason}.")
        self.unavailable.setText("\n".join(notes))
        self.unavailable.setVisible(bool(notes))
        ticked = tuple(name for name, box in self.candidates.items() if box.isChecked())
        # Naming none means all default candidates that can run. A file must be named to be loaded at all.
        is_default = set(self._wanted) == set(self._defaults) and not any(targets.split(name)[0] for name in ticked)
        return self._reference, () if is_default else ticked, bool(ticked)

    @property
    def _name_filter(self) -> str:
        return dialogs.TENSORS if targets.is_tensors(self._op.target) else dialogs.CODE

    def _list_references(self) -> None:
        op = self._op
        options: dict[str | None, str] = {op.reference: targets.short(op.reference or "the op's own")}
        options |= {name: name for name in op.references}
        if targets.is_code(op.target):
            options |= {name: f"{name} (built in)" for name in self._built_in if name not in op.references}
        self.reference.set_options(options | {dialogs.FROM_FILE: dialogs.FROM_FILE}, op.reference)
        self._reference_row.setVisible(bool(targets.split(op.target)[0] or op.reference))

    def _reference_picked(self) -> None:
        picked = self.reference.value
        self.reference.choose(self._op.reference)  # The field changes once the op has loaded.
        if picked == dialogs.FROM_FILE:
            dialogs.ask_for_files(self, "The reference", self._name_filter, lambda files: self._set_reference(files[0]))
        elif picked != self._op.reference:
            self._set_reference(picked)

    def _set_reference(self, spec: str) -> None:
        # The default candidates depend on the reference, so only the user's own choices carry over.
        chosen = (name for name in self._wanted if name not in self._defaults or targets.split(name)[0])
        self.reload_requested.emit(spec, tuple(name for name in chosen if name not in (spec, self._op.target)))

    def _add(self, names: list[str]) -> None:
        ticked = [name for name, box in self.candidates.items() if box.isChecked()]
        self.reload_requested.emit(self._reference, (*ticked, *names))

    def _toggle(self, name: str, *_: object) -> None:
        self._wanted = [each for each in self.candidates if (each in self._wanted) != (each == name)]
        self.edited.emit()
