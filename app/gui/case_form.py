"""The form for a case, built from the op's description."""

from itertools import pairwise

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QCheckBox, QHBoxLayout, QScrollArea, QSizePolicy, QWidget

from kernelscope.gui.size_fields import NAME_WIDTH, SizeFields
from kernelscope.gui.widgets import COMPLAINT, DIM, Choice, clear, column, label, row, tip
from kernelscope.model.case import SEED, Case
from kernelscope.model.machine import AUTO, CPU, Machine
from kernelscope.model.ops import OpInfo


class CaseForm(QScrollArea):
    changed = Signal()
    entered = Signal()

    def __init__(self, op: OpInfo) -> None:
        super().__init__(widgetResizable=True)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setFrameShape(self.Shape.NoFrame)
        self.case: Case | None = None  # None while anything is invalid
        self.problem = ""
        self._machine: Machine | None = None
        self._device_id = AUTO
        self._left_out: set[str] = set()
        self._about, self._preset_note = label(wrap=True), label(role=DIM, wrap=True)
        self.preset, self.dtype = Choice("Preset"), Choice("The dtype of the inputs")
        self.device = Choice("Where to run", {AUTO: "looking for a GPU…"})
        self.seed = SizeFields({"seed": SEED})
        self.candidates: dict[str, QCheckBox] = {}
        self._candidates_row, self._sizes_box = row(), column()
        self.unavailable, self._no_candidate = label(role=DIM, wrap=True), label(role=COMPLAINT, wrap=True)
        for choice in (self.preset, self.dtype, self.device):
            choice.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        content = QWidget()
        content.setLayout(
            column(
                self._about,
                _named("preset", self.preset),
                self._preset_note,
                _named("dtype", self.dtype),
                _named("device", self.device),
                _named("candidates", self._candidates_row),
                self.unavailable,
                self._no_candidate,
                self.seed,
                self._sizes_box,
                None,
                margin=6,
            )
        )
        self.setWidget(content)
        self.preset.activated.connect(lambda: self._load_preset(self.preset.value))
        self.device.activated.connect(lambda: self._move_to(self.device.value))
        self.dtype.activated.connect(self._read)
        self._listen_to(self.seed)
        self.show_op(op)

    def show_op(self, op: OpInfo, case: Case | None = None) -> None:
        """With the op's defaults, or with as much of an earlier case as still applies."""
        self.op = op
        self._about.setText("\n".join(filter(None, (op.summary or op.name, op.formula))))
        self.preset.offer(list(op.presets))
        self.dtype.offer(op.dtypes)
        clear(self._sizes_box)
        self.sizes = SizeFields(op.sizes, op.requires)
        self._sizes_box.addWidget(self.sizes)
        self._listen_to(self.sizes)
        clear(self._candidates_row)
        self.candidates = {name: QCheckBox(name.replace("&", "&&")) for name in op.candidates}
        # Side by side while they fit.
        wide = sum(box.sizeHint().width() for box in self.candidates.values()) > 3 * NAME_WIDTH
        self._candidates_row.setDirection(
            QHBoxLayout.Direction.TopToBottom if wide else QHBoxLayout.Direction.LeftToRight
        )
        for name, box in self.candidates.items():
            self._candidates_row.addWidget(box)
            box.clicked.connect(lambda _, name=name: self._toggle(name))
        chain = [self.device, *self.candidates.values(), *self.seed.fields.values(), *self.sizes.fields.values()]
        for before, after in pairwise(chain):
            self.setTabOrder(before, after)

        case = case or Case(op.target, device=self._device_id)
        known = [device.id for device in self._machine.devices] if self._machine else [case.device]
        self._device_id = case.device if case.device in known else known[0]
        self.device.choose(self._device_id)
        self._left_out = {name for name in op.candidates if case.candidates and name not in case.candidates}
        self._load_preset(case.preset if case.preset in op.presets else self._default_preset(), case)

    def set_machine(self, machine: Machine) -> None:
        self._machine = machine
        names = {each.id: f"{each.name} ({'interpreter' if each.id == CPU else each.id})" for each in machine.devices}
        self.device.offer(names, self._device_id)
        self._move_to(self.device.value)

    def _listen_to(self, fields: SizeFields) -> None:
        fields.edited.connect(self._read)
        fields.entered.connect(self.entered)

    def _default_preset(self) -> str:
        return self.op.default_preset(CPU if self._device_id == AUTO else self._device_id)

    def _move_to(self, device: str) -> None:
        """Sizes that are only the old device's default give way to the new one's."""
        before = self._default_preset()
        untouched = self.preset.value == before and self.sizes.read()[0] == self.op.presets[before].sizes
        self._device_id = device
        if untouched and self._default_preset() != before:
            seed = self.case.seed if self.case and self.case.seed != self.op.presets[before].seed else None
            self._load_preset(self._default_preset(), Case(self.op.target, dtype=self.dtype.value, seed=seed))
        else:
            self._read()

    def _load_preset(self, name: str, case: Case | None = None) -> None:
        preset, case = self.op.presets[name], case or Case(self.op.target)
        self.preset.choose(name)
        self.dtype.choose(case.dtype if case.dtype in self.op.dtypes else preset.dtype)
        self.sizes.fill({**preset.sizes, **case.sizes})
        self.seed.fill({"seed": preset.seed if case.seed is None else case.seed})
        self._read()

    def _toggle(self, candidate: str) -> None:
        self._left_out ^= {candidate}
        self._read()

    def _read(self) -> None:
        (sizes, problems), (seed, seed_problems) = self.sizes.read(), self.seed.read()
        chosen = self._show_candidates()
        self._no_candidate.setText("Choose at least one candidate.")
        self._no_candidate.setVisible(not chosen)
        preset = self.op.presets[self.preset.value]
        self._preset_note.setText(preset.about if sizes == preset.sizes else "Sizes changed from the preset")
        self._preset_note.setVisible(bool(self._preset_note.text()))
        self.problem = next(iter([*problems, *seed_problems]), "" if chosen else self._no_candidate.text())
        self.case = None
        if not self.problem:
            named = chosen if self._left_out else ()  # none named means all that can run
            self.case = Case(
                self.op.target,
                self.preset.value,
                dict(sizes),
                self.dtype.value,
                int(seed["seed"]),
                self._device_id,
                named,
            )
        self.changed.emit()

    def _show_candidates(self) -> tuple[str, ...]:
        notes = []
        for name, box in self.candidates.items():
            reason = self._machine and self._machine.why_not(self.op.candidates[name], self._device_id)
            box.setEnabled(not reason)
            box.setChecked(not reason and name not in self._left_out)
            box.setToolTip(tip(reason or ""))
            notes += [f"{name} is unavailable, {reason}."] if reason else []
        self.unavailable.setText("\n".join(notes))
        self.unavailable.setVisible(bool(notes))
        return tuple(name for name, box in self.candidates.items() if box.isChecked())


def _named(name: str, field: QWidget | QHBoxLayout) -> QHBoxLayout:
    title = label(name)
    title.setFixedWidth(NAME_WIDTH)
    return row(title, field, grow=field if isinstance(field, QWidget) else None)
