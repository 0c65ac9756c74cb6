"""Builds the form for a case from the op's description."""

from collections.abc import Sequence
from itertools import pairwise

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QScrollArea, QSizePolicy, QToolButton, QWidget

from kernelscope.gui.form.implementation_fields import ImplementationFields
from kernelscope.gui.form.option_fields import OptionFields
from kernelscope.gui.form.size_fields import SizeFields, named_row
from kernelscope.gui.widgets import dialogs
from kernelscope.gui.widgets.basic import DIM, ERROR_TEXT, Dropdown, clear, column, label
from kernelscope.schema import targets
from kernelscope.schema.case import SEED, Case
from kernelscope.schema.machine import AUTO, CPU, Machine, Place
from kernelscope.schema.ops import OpInfo, PresetInfo


class CaseForm(QScrollArea):
    changed = Signal()
    entered = Signal()
    reload_requested = Signal(object)  # a case whose op must be loaded again

    def __init__(self, op: OpInfo, built_in: Sequence[str]) -> None:
        super().__init__(widgetResizable=True)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setFrameShape(self.Shape.NoFrame)
        self.draft = Case(op.target)  # the valid part of the form
        self.problem = ""
        self._machines: dict[str | None, Machine | None] = {None: None}  # by host; None until the host answers
        self._device_id = AUTO  # DEVICE, or DEVICE@HOST on a worker
        self._about, self._preset_note = label(wrap=True), label(role=DIM, wrap=True)
        self._error_label = label(role=ERROR_TEXT, wrap=True)
        self.preset, self.dtype = Dropdown("Preset"), Dropdown("The dtype of the inputs")
        self.device = Dropdown("Where to run", {AUTO: "looking for a GPU…"})
        self.implementations, self.seed = ImplementationFields(built_in), SizeFields({"seed": SEED})
        self.inputs = Dropdown("Random inputs, or tensors that were captured from a model")
        self.options = OptionFields()
        self._sizes_box = column()
        self._lay_out()
        self.preset.activated.connect(lambda: self._load_preset(self.preset.value))
        self.device.activated.connect(lambda: self._set_device(self.device.value))
        self.inputs.activated.connect(self._inputs_picked)
        self.implementations.reload_requested.connect(
            lambda reference, named: self._reload(reference=reference, candidates=named)
        )
        for signal in (self.dtype.activated, self.implementations.edited, self.options.edited):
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
        """Fills the form with the op's defaults, or with as much of an earlier case as still applies."""
        self.op, case = op, case or Case(op.target).at(self.place)
        self._about.setText("\n".join(filter(None, (op.summary, op.formula))))
        self._about.setVisible(bool(self._about.text()))
        all_cases: dict[str | None, str] = {None: f"all {len(op.presets)} cases"} if op.every_preset else {}
        self.preset.set_options(all_cases | {name: name for name in op.presets})
        self.dtype.set_options(op.dtypes)
        clear(self._sizes_box)
        self.sizes = SizeFields(op.sizes, op.requires)
        self._sizes_box.addWidget(self.sizes)
        self._listen_to(self.sizes)
        self.implementations.show_op(op, case)
        replayed = {case.inputs: targets.short(case.inputs)} if case.inputs else {}
        self.inputs.set_options({None: "random"} | replayed | {dialogs.FROM_FILE: dialogs.FROM_FILE}, case.inputs)
        self.options.fill(case.changed(precision=case.precision or op.precision))
        has_code = bool(op.files or not op.problem)  # A saved run comes without its code.
        for widget in self._for_runs:
            widget.setVisible(has_code and not targets.is_tensors(op.target))
        for widget in self._for_comparing:
            widget.setVisible(has_code)
        self._error_label.setForegroundRole(ERROR_TEXT if has_code else DIM)
        self._preset_row.setVisible(len(op.presets) > 1)
        self.more.setVisible(has_code)
        fields: list[QWidget] = [
            *self.sizes.fields.values(),
            self.dtype,
            *self.seed.fields.values(),
            self.more,
            self.device,
            self.implementations.reference,
            *self.implementations.candidates.values(),
            self.implementations.add,
        ]
        for before, after in pairwise([self.preset, *fields, self.inputs]):
            self.setTabOrder(before, after)

        self._device_id = self._list_devices(case.place)
        self._load_preset(case.preset if case.preset in op.presets else self._default_preset(), case)

    def set_machines(self, machines: dict[str | None, Machine | None]) -> None:
        place = self.place if self.place.host in machines or self._machines.get(self.place.host) is None else Place()
        self._machines = machines
        self._set_device(self._list_devices(place))

    def _list_devices(self, wanted: Place) -> str:
        """Lists all devices, and returns the chosen one: the wanted device, or else the first of its host."""
        names: dict[str, str] = {}
        on_wanted_host: list[str] = []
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
            if host == wanted.host:
                on_wanted_host = list(found)
        chosen = next((each for each in on_wanted_host if each.partition("@")[0] == wanted.device), on_wanted_host[0])
        self.device.set_options(names, chosen)
        return chosen

    def _lay_out(self) -> None:
        for choice in (self.preset, self.dtype, self.device, self.inputs):
            choice.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self._preset_row, dtype = named_row("preset", self.preset), named_row("dtype", self.dtype)
        inputs, rows = named_row("inputs", self.inputs), self.options.rows
        extras = [inputs, *rows.values()]
        device = named_row("device", self.device)
        self._for_runs = [dtype, self.seed, inputs, *(row for option, row in rows.items() if not option.for_tensors)]
        self._for_comparing = [
            device,
            self.implementations,
            *(row for option, row in rows.items() if option.for_tensors),
        ]
        self.more = QToolButton(autoRaise=True)
        self.more.setText("More options")
        self.more.setCheckable(True)
        self.more.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
        self.more.toggled.connect(self._unfold)
        self._in_force, self._folded = label(role=DIM, wrap=True), QWidget()
        self._folded.setLayout(column(device, self.implementations, *extras))
        self._unfold(False)
        top = self._about, self._error_label, self._preset_row, self._preset_note, self._sizes_box, dtype, self.seed
        content = QWidget()
        content.setLayout(column(*top, self.more, self._in_force, self._folded, None, margin=6))
        self.setWidget(content)

    def _unfold(self, is_open: bool) -> None:
        self._folded.setVisible(is_open)
        self._in_force.setVisible(not is_open)
        self.more.setArrowType(Qt.ArrowType.DownArrow if is_open else Qt.ArrowType.RightArrow)

    def _listen_to(self, fields: SizeFields) -> None:
        fields.edited.connect(self._read)
        fields.entered.connect(self.entered)

    def _default_preset(self) -> str | None:
        device = CPU if self.place.device == AUTO else self.place.device
        return None if self.op.every_preset else self.op.default_preset(device)

    def _preset(self, name: str | None) -> PresetInfo:
        return self.op.presets[name or next(iter(self.op.presets))]

    def _set_device(self, device: str) -> None:
        """Changes the device. Unedited default sizes are replaced by the new device's defaults."""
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
        if self.inputs.value == dialogs.FROM_FILE:
            self.inputs.choose(self.draft.inputs)
            dialogs.ask_for_files(
                self, "Inputs to replay", dialogs.TENSORS, lambda files: self._reload(inputs=files[0])
            )
        else:
            self._reload(inputs=self.inputs.value)

    def _reload(self, **changes: object) -> None:
        self.reload_requested.emit(self.draft.changed(**changes))

    def _read(self) -> None:
        (sizes, problems), (seed, seed_problems) = self.sizes.read(), self.seed.read()
        reference, candidates, any_ticked = self.implementations.read(
            self._machines.get(self.place.host), self.place.device
        )
        problem = self.op.problem or ("" if any_ticked else "Tick a candidate, or add one.")
        self._error_label.setText(problem)
        self._error_label.setVisible(bool(problem))
        self.problem = next(iter([*problems, *seed_problems]), problem)
        preset = self._preset(self.preset.value)
        # The case holds only the edited sizes, so that the others follow changes to the user's file.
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
        # No option may act unseen, and a missing candidate is chosen among the folded fields.
        self._in_force.setText(", ".join(filter(None, (self.place.host, self.draft.options_text()))))
        if not any_ticked and (self.op.files or not self.op.problem):
            self.more.setChecked(True)
        self.changed.emit()
