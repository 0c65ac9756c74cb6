"""Finds the steps behind some tensors of a recording, and those that only prepare what two operands share."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from kernelscope.engine.assertions.graph import Kind, Memory, Recording, Slot, Step


@dataclass
class Slice:
    steps: list[Step] = field(default_factory=list)  # in order
    needs: set[Slot] = field(default_factory=set)  # the tensors that it is given
    fixed: set[int] = field(default_factory=set)  # lengths of the tensors that its calls hold for themselves


def slice_of(
    recording: Recording,
    steps: Sequence[Step],
    wanted: Iterable[Slot],
    prepared: Collection[Step] = (),
    whole: Collection[Kind] = (),
) -> Slice:
    """Leaves out what is `prepared`. A step of a `whole` kind stands for its parts wherever it can."""
    slicer = _Slicer(recording, set(wanted), prepared, whole)
    slicer.walk(steps)
    slicer.found.steps.reverse()
    return slicer.found


def preparation(
    recording: Recording, first: Sequence[Step], second: Sequence[Step], kept: Collection[Step]
) -> set[Step]:
    """Returns the constants of two slices, and those of their common steps that can be made before all others."""
    common, prepared = set(first) & set(second), set[Step]()
    read, written = set[Memory](), set[Memory]()
    for step in sorted({*first, *second}, key=lambda each: each.start):
        is_free = step.reads.isdisjoint(written) and step.writes.isdisjoint(read) and step.writes.isdisjoint(written)
        is_ready = all(recording.makers[each] in prepared for each in step.needs)
        if step.kind == "constant" or (step in common and step not in kept and is_free and is_ready):
            prepared.add(step)
        else:
            read |= step.reads
            written |= step.writes
    return prepared


class _Slicer:
    def __init__(
        self, recording: Recording, slots: set[Slot], prepared: Collection[Step], whole: Collection[Kind]
    ) -> None:
        self._recording, self._prepared, self._whole = recording, prepared, whole
        self._memories = {each.memory for each in slots}
        self.found = Slice(needs=slots)

    def walk(self, steps: Sequence[Step]) -> None:
        found = self.found
        for step in reversed(steps):
            parts = self._recording.steps[step.start : step.end] if step.parts else [step]
            parts = [each for each in parts if each not in self._prepared]
            if not any(map(self._is_needed, parts)):
                continue
            if step.parts and not (step.kind in self._whole and self._can_stand_for(step, parts)):
                self.walk(step.parts)
                continue
            found.steps.append(step)
            found.needs -= self._first_made(parts)
            if step.kind == "backward":  # Its results take the place of the gradients that it added to.
                found.needs -= step.made
                self._memories -= {each.memory for each in step.made}
            elif step.kind == "call":
                held = self._held_by(step, parts)
                found.fixed |= {
                    size for part in parts for each in part.needs if each.memory in held for size in each.shape
                }
            found.needs |= step.needs
            self._memories |= {each.memory for each in step.needs}

    def _first_made(self, steps: Sequence[Step]) -> set[Slot]:
        return {each for step in steps for each in step.made if self._recording.makers[each] is step}

    def _is_needed(self, step: Step) -> bool:
        return not (step.writes.isdisjoint(self._memories) and self._first_made([step]).isdisjoint(self.found.needs))

    def _held_by(self, call: Step, parts: Sequence[Step]) -> set[Memory]:
        """Returns what a call finds for itself, as a module does its weights."""
        touched = {memory for each in parts if each.kind != "constant" for memory in each.reads | each.writes}
        older = {
            each for each in touched if each.born < call.start or self._recording.steps[each.born].kind == "constant"
        }
        return older - {each.memory for each in call.needs}

    def _can_stand_for(self, call: Step, parts: Sequence[Step]) -> bool:
        """Says whether making the call again gives all that is needed of its parts, and changes nothing else."""
        written = {memory for each in parts for memory in each.writes} & self._memories
        gives_all = self._first_made(parts) & self.found.needs <= call.made
        if not (call.is_repeatable and gives_all and written <= {each.memory for each in call.needs | call.made}):
            return False
        # What else a backward pass touches was saved by the forward pass, which is made again too.
        held = set() if call.kind == "backward" else self._held_by(call, parts)
        return all(each.last_written <= max(each.born, call.start - 1) and not each.from_launch for each in held)
