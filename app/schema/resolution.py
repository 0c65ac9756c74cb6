"""Fills in what a case leaves out, and refuses what makes no sense."""

from collections.abc import Collection

from msgspec.structs import replace

from kernelscope.schema.case import SEED, Case
from kernelscope.schema.dtypes import TORCH_NAMES, short_name
from kernelscope.schema.errors import usage_error
from kernelscope.schema.machine import AUTO, Machine
from kernelscope.schema.ops import OpInfo
from kernelscope.schema.sizes import read_sizes


def resolve_device(device: str, machine: Machine) -> str:
    known = [each.id for each in machine.devices]
    chosen = {AUTO: known[0], "cuda": "cuda:0"}.get(device, device)
    if chosen.startswith("cuda") and not machine.has_gpu:
        raise usage_error(f"There is no device {device!r}: {machine.missing['gpu']}.")
    return _one_of("device", chosen, known, "This machine")


def resolve(case: Case, op: OpInfo, machine: Machine) -> Case:
    """Returns the case with nothing left out, or raises a usage error that names what is wrong with it."""
    if op.problem:
        raise usage_error(op.problem)
    for option, value in case.given().items():
        if option.choices:
            _one_of(option.name, value, option.choices, "Kernelscope")
        if option.minimum is not None and value < option.minimum:
            raise usage_error(f"{option.name} must be at least {option.minimum}.")
    device = resolve_device(case.device, machine)
    preset_name = _one_of("preset", case.preset or op.default_preset(device), op.presets, op.name)
    preset = op.presets[preset_name]
    for name in case.sizes:
        _one_of("size", name, op.sizes, op.name)
    seed = preset.seed if case.seed is None else case.seed
    sizes, problems = read_sizes(op.sizes, op.requires, {**preset.sizes, **case.sizes})
    problems |= read_sizes({"The seed": SEED}, (), {"The seed": seed})[1]
    if problems:
        raise usage_error(next(iter(problems.values())))
    dtype = short_name(case.dtype or preset.dtype)
    if dtype in TORCH_NAMES and not set(op.dtypes) & set(TORCH_NAMES):  # The op has no floats to cast.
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
        raise usage_error(op.no_candidate)
    raise usage_error("; ".join(f"{name} cannot run here: {reason}" for name, reason in usual.items()) + ".")


def _one_of(what: str, name: str, known: Collection[str], owner: str) -> str:
    if name not in known:
        raise usage_error(f"{owner} has no {what} {name!r}. It has: {', '.join(known) or 'none'}.")
    return name
