"""The form for a case, built from the op's description."""

from collections.abc import Sequence
from itertools import pairwise

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QScrollArea, QSizePolicy, QWidget

from kernelscope.gui.form.implementation_fields import PartFields
from kernelscope.gui.form.option_fields import OptionFields
from kernelscope.gui.form.size_fields import SizeFields, named_row
from kernelscope.gui.widgets import dialogs
from kernelscope.gui.widgets.basic import COMPLAINT, DIM, Choice, clear, column, label
from kernelscope.schema import targets
from kernelscope.schema.case import SEED, Case
from kernelscope.schema.machine import AUTO, CPU, Machine, Place
from kernelscope.schema.ops import OpInfo, PresetInfo

_FROM_FILE = "from a file…"


class CaseForm(QScrollArea):
    changed = Signal()
    entered = Signal()
    parts_changed = Signal(object)  # a case for which the op must be loaded anew

    def __init__(self, op: OpInfo, built_in: Sequence[str]) -> None:
        super().__init__(widgetResizable=True)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setFrameShape(self.Shape.NoFrame)
        self.draft = Case(op.target)  # all that is valid in the form
        self.problem = ""
        self._machines: dict[str | None, Machine | None] = {None: None}  # by host; None until it has answered
        self._device_id = AUTO  # with "@" and the host, for a worker's
        self._about, self._preset_note = label(wrap=True), label(role=DIM, wrap=True)
        self._complaint = label(role=COMPLAINT, wrap=True)
        self.preset, self.dtype = Choice("Preset"), Choice("The dtype of the inputs")
        self.device = Choice("Where to run", {AUTO: "looking for a GPU…"})
        self.parts, self.seed = PartFields(built_in), SizeFields({"seed": SEED})
        self.inputs = Choice("Random inputs, or tensors that were captured from a model")
        self.options = OptionFields()
        self._sizes_box = column()
        self._lay_out()
        self.preset.activated.connect(lambda: self._load_preset(self.preset.value))
        self.device.activated.connect(lambda: self._move_to(self.device.value))
        self.inputs.activated.connect(self._inputs_picked)
        self.parts.recast.connect(lambda reference, named: self._recast(reference=reference, candidates=named))
        for signal in (self.dtype.activated, self.parts.edited, self.options.edited):
            signal.connect(self._read)
        self._listen_to(self.seed)
        self.show_op(op)

    @property
    def case(self) -> Case | None:
        return None if self.problem else self.draft

    @property
    def place(self) -> Place:
        device, _, host = self._device_id.partition("@")
        return Place(device, host or None)

    def show_op(self, op: OpInfo, case: Case | None = None) -> None:
        """With the op's defaults, or with as much of an earlier case as still applies."""
        self.op, case = op, case or Case(op.target).at(self.place)
        self._about.setText("\n".join(filter(None, (op.summary or op.name, op.formula))))
        every: dict[str | None, str] = {None: f"all {len(op.presets)} cases"} if op.every_preset else {}
        self.preset.offer(every | {name: name for name in op.presets})
        self.dtype.offer(op.dtypes)
        clear(self._sizes_box)
        self.sizes = SizeFields(op.sizes, op.requires)
        self._sizes_box.addWidget(self.sizes)
        self._listen_to(self.sizes)
        self.parts.show_op(op, case)
        replayed = {case.inputs: targets.short(case.inputs)} if case.inputs else {}
        self.inputs.offer({None: "random"} | replayed | {_FROM_FILE: _FROM_FILE}, case.inputs)
        self.options.fill(case.changed(precision=case.precision or op.precision))
        at_hand = bool(op.files or not op.problem)  # a saved run's code is not
        for widget in self._for_runs:
            widget.setVisible(at_hand and not targets.is_tensors(op.target))
        for widget in self._for_comparing:
            widget.setVisible(at_hand)
        self._complaint.setForegroundRole(COMPLAINT if at_hand else DIM)
        self._preset_row.setVisible(len(op.presets) > 1)
        fields = [*self.parts.candidates.values(), *self.seed.fields.values(), *self.sizes.fields.values()]
        for before, after in pairwise([self.device, self.parts.reference, *fields, self.inputs]):
            self.setTabOrder(before, after)

        self._device_id = self._offer_devices(case.place)
        self._load_preset(case.preset if case.preset in op.presets else self._default_preset(), case)

    def set_machines(self, machines: dict[str | None, Machine | None]) -> None:
        place = self.place if self.place.host in machines or self._machines.get(self.place.host) is None else Place()
        self._machines = machines
        self._move_to(self._offer_devices(place))

    def _offer_devices(self, wanted: Place) -> str:
        """Returns the one that is chosen: the host's first, if it has not got the wanted one."""
        names: dict[str, str] = {}
        own: list[str] = []
        for host, machine in (self._machines | {wanted.host: self._machines.get(wanted.host)}).items():
            devices = (
                {each.id: f"{each.name} ({'interpreter' if each.id == CPU else each.id})" for each in machine.devices}
                if machine
                else {}
            )
            unknown = {
                wanted.device if host == wanted.host else AUTO: "not reached yet" if host else "looking for a GPU…"
            }
            found = {
                (f"{id}@{host}" if host else id): f"{host}: {name}" if host else name
                for id, name in (devices or unknown).items()
            }
            names |= found
            own = list(found) if host == wanted.host else own
        chosen = next((each for each in own if each.partition("@")[0] == wanted.device), own[0])
        self.device.offer(names, chosen)
        return chosen

    def _lay_out(self) -> None:
        for choice in (self.preset, self.dtype, self.device, self.inputs):
            choice.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self._preset_row, dtype = named_row("preset", self.preset), named_row("dtype", self.dtype)
        inputs, rows = named_row("inputs", self.inputs), self.options.rows
        extras = [inputs, *rows.values()]
        top = self._about, self._preset_row, self._preset_note, dtype, named_row("device", self.device)
        self._for_runs = [dtype, self.seed, inputs, *(row for option, row in rows.items() if not option.for_tensors)]
        self._for_comparing = [top[-1], self.parts, *(row for option, row in rows.items() if option.for_tensors)]
        content = QWidget()
        content.setLayout(
            column(*top, self.parts, self._complaint, self.seed, self._sizes_box, *extras, None, margin=6)
        )
        self.setWidget(content)

    def _listen_to(self, fields: SizeFields) -> None:
        fields.edited.connect(self._read)
        fields.entered.connect(self.entered)

    def _default_preset(self) -> str | None:
        device = CPU if self.place.device == AUTO else self.place.device
        return None if self.op.every_preset else self.op.default_preset(device)

    def _preset(self, name: str | None) -> PresetInfo:
        return self.op.presets[name or next(iter(self.op.presets))]

    def _move_to(self, device: str) -> None:
        """Sizes that are only the old device's default give way to the new one's."""
        before = self._default_preset()
        untouched = self.preset.value == before and self.sizes.read()[0] == self._preset(before).sizes
        self._device_id = device
        if untouched and self._default_preset() != before:
            seed = self.draft.seed if self.draft.seed != self._preset(before).seed else None
            self._load_preset(self._default_preset(), Case(self.op.target, dtype=self.dtype.value, seed=seed))
        else:
            self._read()

    def _load_preset(self, name: str | None, case: Case | None = None) -> None:
        preset = self._preset(name)
        case = case or (self.draft if self.op.every_preset else Case(self.op.target))
        self.preset.choose(name)
        self.dtype.choose(case.dtype if case.dtype in self.op.dtypes else preset.dtype)
        self.sizes.fill({**preset.sizes, **case.sizes})
        self.seed.fill({"seed": preset.seed if case.seed is None else case.seed})
        self._read()

    def _inputs_picked(self) -> None:
        if self.inputs.value == _FROM_FILE:
            self.inputs.choose(self.draft.inputs)
            dialogs.ask_for_files(
                self, "Inputs to replay", dialogs.TENSORS, lambda files: self._recast(inputs=files[0])
            )
        else:
            self._recast(inputs=self.inputs.value)

    def _recast(self, **changes: object) -> None:
        self.parts_changed.emit(self.draft.changed(**changes))

    def _read(self) -> None:
        (sizes, problems), (seed, seed_problems) = self.sizes.read(), self.seed.read()
        reference, candidates, any_ticked = self.parts.read(self._machines.get(self.place.host), self.place.device)
        complaint = self.op.problem or ("" if any_ticked else "Tick a candidate, or add one.")
        self._complaint.setText(complaint)
        self._complaint.setVisible(bool(complaint))
        self.problem = next(iter([*problems, *seed_problems]), complaint)
        preset = self._preset(self.preset.value)
        # Only what differs from the preset, so that the rest follows a file when that is edited.
        edited = {name: value for name, value in sizes.items() if value != preset.sizes[name]}
        about = preset.about if self.preset.value else ""
        self._preset_note.setText("Sizes changed from the preset" if edited and preset.about else about)
        self._preset_note.setVisible(bool(self._preset_note.text()))
        self.draft = Case(
            target=self.op.target,
            preset=self.preset.value,
            sizes=dict(edited),
            dtype=self.dtype.value,
            seed=int(seed.get("seed", preset.seed)),
            device=self.place.device,
            host=self.place.host,
            candidates=candidates,
            reference=reference,
            inputs=self.inputs.value,
            **self.options.read(),
        )
        self.changed.emit()
