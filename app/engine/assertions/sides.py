"""Makes the two operands of an assertion into functions of the inputs that they share."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from kernelscope.engine import exceptions
from kernelscope.engine.assertions.graph import Kind, Recording, Slot, Step
from kernelscope.engine.assertions.operands import Operand, Operands
from kernelscope.engine.assertions.replaying import Replay, Values
from kernelscope.engine.assertions.slicing import Slice, preparation, slice_of
from kernelscope.engine.common.conversion import Tensors, comparable
from kernelscope.engine.execution.guards.memory import GuardedMemory

Form = tuple[Kind, ...]  # the kinds of step that stand for their parts
# Host code that runs again can be blamed and edited. Each form here leaves less to it, and so is surer to work.
FORMS: tuple[Form, ...] = (("call", "backward"), ("call",), ())
_SPREADS = 4  # A result that differs from call to call is reproduced if it is within so many of those differences.


class Side(NamedTuple):
    replay: Callable[..., Tensors] | None = None  # None if the operand cannot be computed again
    steps: Sequence[Step] = ()


@dataclass
class Sides:
    candidate: Side
    reference: Side
    inputs: Tensors = field(default_factory=dict)
    are_gradients: bool = False
    changed_by: str | None = None  # the kernel under test, if the reference has read what it had changed


class _Option(NamedTuple):
    operand: Operand
    part: Slice
    given: Values

    def replay(self, inputs: list[Slot]) -> Callable[..., Tensors]:
        slots, values = self.operand.slots, self.operand.values
        replay = Replay(
            self.part, inputs, {slot: each for slot, each in self.given.items() if slot not in inputs}, slots
        )
        # An array or a number may have another shape than the tensor that it was taken from.
        shapes = {name: values[name].shape for name, each in slots.items() if not each.dtype.is_complex}
        shapes = {name: each for name, each in shapes.items() if each != slots[name].shape}
        return lambda *given: {
            name: each.reshape(shapes[name]) if name in shapes else each for name, each in replay(*given).items()
        }


def sides_of(recording: Recording, operands: Operands, forms: Sequence[Form] = FORMS) -> Sides:
    """Each side takes the first form in which it gives its operand's values again."""
    pair = operands.ordered()
    own, theirs = (slice_of(recording, operands.steps, each.slots.values()).steps for each in pair)
    if not any(each.computes for each in theirs):
        theirs = [*theirs, *_behind_exports(recording, operands, own)]
    launches = [each for each in own if each.kind == "launch"]
    # The kernel under test never counts as preparation, though the reference may have read what it had changed.
    kept = launches[-1:] if set(launches) <= set(theirs) else []
    passes = [each for each in _nested(operands.steps) if each.kind == "backward"]
    are_gradients = any(each.start <= step.start < (each.end or 0) for each in passes for step in own)

    def options(operand: Operand) -> Iterator[_Option]:
        for form in forms if operand.slots else ():
            tracked = [each for each in own if each.is_tracked] if are_gradients and "backward" in form else []
            prepared = preparation(recording, own, theirs, {*kept, *tracked})
            part = slice_of(recording, operands.steps, operand.slots.values(), prepared, form)
            if (given := _prepared_values(recording, prepared, part.needs)) is not None:
                yield _Option(operand, part, given)

    chosen = [next(filter(_reproduces, options(each)), None) for each in pair]
    inputs = _shared([each.given for each in chosen if each])
    candidate, reference = (Side(each.replay(list(inputs)), each.part.steps) if each else Side() for each in chosen)
    named = dict(zip(_names(inputs, operands.variables), inputs.values(), strict=True))
    return Sides(
        candidate,
        reference,
        named,
        are_gradients,
        kept[0].name if kept and kept[0].writes & _read_by(theirs, own) else None,
    )


def _read_by(steps: Sequence[Step], others: Sequence[Step]) -> set[object]:
    """Returns the memory that goes into arithmetic which only the first steps do."""
    return {memory for each in {*steps} - {*others} if each.computes for memory in each.reads}


def _prepared_values(recording: Recording, prepared: Collection[Step], slots: Collection[Slot]) -> Values | None:
    steps = [each for each in recording.steps if each in prepared or each.kind == "constant"]
    named = {str(position): slot for position, slot in enumerate(slots)}
    try:
        made = Replay(slice_of(recording, steps, slots), [], {}, named)()
    except BaseException as error:
        exceptions.raise_if_fatal(error)
        return None
    return {slot: made[name] for name, slot in named.items()}


def _shared(given: list[Values]) -> Values:
    """What only one side is given may be a copy of what the other holds, and must not be changed on its own."""
    memories = [{slot.memory for slot in each} for each in given if each] or [set()]
    common = set.intersection(*memories) or set.union(*memories)
    found = {slot: each for values in given for slot, each in values.items() if slot.memory in common}
    return dict(sorted(found.items(), key=lambda item: (item[0].memory.born, item[0].offset, item[0].shape)))


def _nested(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        yield from _nested(step.parts) if step.kind == "call" else ()


def _behind_exports(recording: Recording, operands: Operands, own: list[Step]) -> list[Step]:
    """Returns the steps behind what NumPy was given, from which it may have computed the expected values."""
    last = next((each for each in reversed(own) if each.computes), None)
    slices = (
        slice_of(recording, recording.steps[: each.position], [each.slot]).steps
        for each in operands.exports
        if not (each.as_numbers or each.slot.memory.from_launch)
    )
    return [step for steps in slices if last not in steps for step in steps]


def _reproduces(option: _Option) -> bool:
    values = option.operand.values

    def again() -> Tensors:
        with GuardedMemory(0, 0, bands=False):
            found = option.replay([])()
        return {name: comparable(each, values[name].device) for name, each in found.items()}

    try:
        error = _distance(first := again(), values)
        return not error or error <= _SPREADS * max(_distance(first, again()) for _ in range(2))
    except BaseException as error:
        exceptions.raise_if_fatal(error)
        return False


def _distance(first: Tensors, second: Tensors) -> float:
    """Leaves out what either has not written. If the first has written nothing at all, the distance is infinite."""
    total = 0.0
    for name, values in first.items():
        one, other = values.double(), second[name].double()
        if one.shape != other.shape or (one.isnan().all() and not other.isnan().all()):
            return torch.inf
        total += (one - other).nan_to_num(0, 0, 0).square().sum().item()
    return float(total**0.5)


def _names(slots: Collection[Slot], variables: dict[Slot, str]) -> list[str]:
    names: list[str] = []
    for slot in slots:
        name = variables.get(slot, "")
        names.append(name if name and name not in names else f"input {len(names)}")
    return names
