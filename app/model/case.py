"""A case: everything that decides what a run computes."""

import shlex
from collections.abc import Collection
from typing import Any, Self

from msgspec import Struct
from msgspec.structs import replace

from kernelscope.model import targets
from kernelscope.model.dtypes import TORCH_NAMES, short_name
from kernelscope.model.faults import refusal
from kernelscope.model.machine import AUTO, Machine, Place
from kernelscope.model.ops import OpInfo
from kernelscope.model.sizes import Size, Value, read_sizes
from kernelscope.model.variants import AS_GIVEN, LAYOUTS, VALUES

SEED = Size("Fixes the inputs; a seed gives the same ones every time", minimum=0, maximum=2**63 - 1)
DEFAULT_TIMEOUT = 120.0
DEFAULT_BUDGET = 20.0  # seconds of experiments for each failing candidate
HUNT_BUDGET = 120.0
PRECISIONS = ("tf32", "fp16", "bf16")
UNWRITTEN = "unwritten"  # as padding: whatever it leaves unwritten where the reference holds a filler


class Case(Struct, frozen=True):
    """What is left out comes from the preset and the machine; `resolve` fills it in."""

    target: str
    preset: str | None = None
    sizes: dict[str, Value | str] = {}
    dtype: str | None = None
    seed: int | None = None
    device: str = AUTO
    candidates: tuple[str, ...] = ()  # names in the target, FILE or FILE:NAME
    reference: str | None = None  # likewise, or a built-in op
    backward: bool = False
    inputs: str | None = None  # a file of tensors that replace the op's own
    values: str = AS_GIVEN
    layout: str = AS_GIVEN
    precision: str | None = None  # a narrower type that the candidate uses on purpose
    in_place: tuple[str, ...] = ()  # inputs that it may overwrite
    padding: tuple[str, ...] = ()  # slices of outputs that it need not fill, or UNWRITTEN
    config: int | None = None  # the autotune config that every kernel takes, counted from 0
    host: str | None = None  # the worker that runs it; None is this machine

    def changed(self, **fields: Any) -> Self:
        return replace(self, **fields)

    @property
    def place(self) -> Place:
        return Place(self.device, self.host)

    def at(self, place: Place) -> Self:
        return replace(self, device=place.device, host=place.host)

    def files(self) -> list[str]:
        specs = (self.target, self.reference, self.inputs, *self.candidates)
        return [file for spec in specs if spec and (file := targets.split(spec)[0])]

    def anywhere(self) -> Self:
        """With absolute paths."""
        reference, inputs = (spec and targets.absolute(spec) for spec in (self.reference, self.inputs))
        named = tuple(map(targets.absolute, self.candidates))
        return replace(self, target=targets.absolute(self.target), reference=reference, inputs=inputs, candidates=named)

    def sizes_text(self) -> str:
        return " ".join(f"{name}={value}" for name, value in self.sizes.items() if value is not False)

    def command(self) -> str:
        """The command line that runs a resolved case again."""
        if targets.is_tensors(self.target):
            words = ["kernelscope", "diff", self.reference or self.target, *self.candidates]
            options: tuple[str, ...] = ("precision",)
        else:
            words = ["kernelscope", "check", self.target, *["--preset", str(self.preset)] * bool(self.preset)]
            words += [word for name, value in self.sizes.items() for word in ("--set", f"{name}={value}")]
            words += [word for name in self.candidates for word in ("--candidate", name)]
            words += [word for name in self.in_place for word in ("--in-place", name)] + ["--backward"] * self.backward
            words += ["--on", self.host] if self.host else []
            options = (
                "dtype",
                "seed",
                "device",
                "reference",
                "inputs",
                "values",
                "layout",
                "precision",
                "config",
            )
        for option in options:
            if (value := getattr(self, option)) not in (None, AS_GIVEN):
                words += [f"--{option}", str(value)]
        return shlex.join(words + [word for each in self.padding for word in ("--padding", each)])

    def extras_text(self) -> str:
        """What sets it apart, beyond its sizes."""
        extras = [f"{name}: {value}" for name in ("values", "layout") if (value := getattr(self, name)) != AS_GIVEN]
        extras += [f"inputs: {targets.short(self.inputs)}"] if self.inputs else []
        declared = {"precision": self.precision, "in place": " ".join(self.in_place), "padding": " ".join(self.padding)}
        extras += [f"{name}: {value}" for name, value in declared.items() if value]
        extras += [] if self.config is None else [f"autotune config {self.config}"]
        return ", ".join(extras + ["backward"] * self.backward)


def resolve_device(device: str, machine: Machine) -> str:
    known = [each.id for each in machine.devices]
    chosen = {AUTO: known[0], "cuda": "cuda:0"}.get(device, device)
    if chosen.startswith("cuda") and not machine.has_gpu:
        raise refusal(f"There is no device {device!r}: {machine.missing['gpu']}.")
    return _one_of("device", chosen, known, "This machine")


def resolve(case: Case, op: OpInfo, machine: Machine) -> Case:
    """The case with nothing left out, or a refusal that names what is wrong with it."""
    if op.problem:
        raise refusal(op.problem)
    _one_of("values", case.values, VALUES, "Kernelscope")
    _one_of("layout", case.layout, LAYOUTS, "Kernelscope")
    _one_of("precision", case.precision or PRECISIONS[0], PRECISIONS, "Kernelscope")
    if case.config is not None and case.config < 0:
        raise refusal("Autotune configs are counted from 0.")
    device = resolve_device(case.device, machine)
    preset_name = _one_of("preset", case.preset or op.default_preset(device), op.presets, op.name)
    preset = op.presets[preset_name]
    for name in case.sizes:
        _one_of("size", name, op.sizes, op.name)
    seed = preset.seed if case.seed is None else case.seed
    sizes, problems = read_sizes(op.sizes, op.requires, {**preset.sizes, **case.sizes})
    problems |= read_sizes({"The seed": SEED}, (), {"The seed": seed})[1]
    if problems:
        raise refusal(next(iter(problems.values())))
    dtype = short_name(case.dtype or preset.dtype)
    if dtype in TORCH_NAMES and not set(op.dtypes) & set(TORCH_NAMES):  # it has no floats to apply that to
        dtype = preset.dtype
    _one_of("dtype", dtype, op.dtypes, op.name)
    chosen = _candidates(case, op, machine, device)
    return replace(
        case,
        preset=preset_name,
        sizes=dict(sizes),
        dtype=dtype,
        seed=seed,
        device=device,
        candidates=chosen,
        precision=case.precision or op.precision,
    )


def _candidates(case: Case, op: OpInfo, machine: Machine, device: str) -> tuple[str, ...]:
    reasons = {name: machine.why_not(needs, device) for name, needs in op.candidates.items()}
    asked = tuple(dict.fromkeys(_one_of("candidate", name, op.candidates, op.name) for name in case.candidates))
    usual = {name: reason for name, reason in reasons.items() if name not in op.spare}
    if chosen := asked or tuple(name for name, reason in usual.items() if reason is None):
        return chosen
    if not usual:
        raise refusal(op.no_candidate)
    raise refusal("; ".join(f"{name} cannot run here: {reason}" for name, reason in usual.items()) + ".")


def _one_of(what: str, name: str, known: Collection[str], owner: str) -> str:
    if name not in known:
        raise refusal(f"{owner} has no {what} {name!r}. It has: {', '.join(known) or 'none'}.")
    return name
