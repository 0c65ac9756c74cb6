"""Builds a recording step by step, and knows which of its tensors each live one is."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch

from kernelscope.engine.assertions.graph import Kind, Memory, Recording, Slot, Step, Use
from kernelscope.engine.common.templates import Template
from kernelscope.engine.common.tensors import copy_inputs
from kernelscope.engine.float64.shadow_memory import has_shadow


class Builder:
    def __init__(self) -> None:
        self.recording = Recording()
        self.open_calls: list[Step] = []
        self._memories: WeakKeyDictionary[torch.UntypedStorage, Memory] = WeakKeyDictionary()

    @property
    def position(self) -> int:
        return len(self.recording.steps)

    def known_slot(self, tensor: torch.Tensor) -> Slot | None:
        memory = self._memories.get(tensor.untyped_storage()) if has_shadow(tensor) else None
        form = (tuple(tensor.shape), tuple(tensor.stride()), int(tensor.storage_offset())) if memory else None
        return Slot(memory, tensor.dtype, *form, tensor.device) if memory and form else None

    def slot_of(self, tensor: torch.Tensor) -> Slot | None:
        """Takes a tensor that no recorded op has made for a constant, or for a view of memory that is known."""
        if has_shadow(tensor) and not self.known_slot(tensor):
            self.add_constant(tensor)
        if (slot := self.known_slot(tensor)) and slot not in self.recording.makers:
            base = next(each for each in self.recording.steps[slot.memory.born].made if each.memory is slot.memory)
            arguments, _ = Template.of(((tensor,), {}))
            self.add(Step("op", "view", partial(_viewed, slot), arguments, [Use(base)], 0), [tensor])
        return slot

    def step(self, kind: Kind, name: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Step:
        """Returns a step that is about to be made."""
        arguments, tensors = Template.of((args, kwargs))
        uses = [self._use(each) for each in tensors.values()]
        step = Step(kind, name, function, arguments, uses, self.position, torch.is_grad_enabled())
        step.is_tracked = step.grad_enabled and any(each.requires_grad for each in tensors.values())
        step.is_tracked |= any(each.is_tracked or each.kind == "backward" for each in self.open_calls[-1:])
        return step

    def add(self, step: Step, made: Sequence[torch.Tensor], written: Iterable[torch.Tensor] = ()) -> None:
        """Adds a step that has been made. One that gave only views has read nothing."""
        step.start = self.position
        step.writes = {slot.memory for each in written if (slot := self.known_slot(each))}
        for storage in (each.untyped_storage() for each in made if has_shadow(each)):
            if storage not in self._memories:
                step.writes.add(self._memories.setdefault(storage, Memory(step.start, step.start)))
        step.reads = {each.memory for each in step.needs} if step.writes else set()
        from_launch = step.kind == "launch" or any(each.from_launch for each in step.reads)
        for memory in step.reads | step.writes:
            memory.untouched = False
        for memory in step.writes:
            memory.last_written, memory.from_launch = step.start, memory.from_launch or from_launch
        step.results = [self.known_slot(each) for each in made]
        self.recording.makers.update({each: step for each in step.made if each not in self.recording.makers})
        self.recording.steps.append(step)
        self._siblings().append(step)

    def add_constant(self, tensor: torch.Tensor) -> None:
        self.forget(tensor)
        step = Step("constant", "constant", partial(copy_inputs, copy_inputs(tensor)), Template.of(((), {}))[0], [], 0)
        self.add(step, [tensor])

    def forget(self, tensor: torch.Tensor) -> None:
        """Notes that what a tensor's storage held is no part of what follows."""
        if memory := self._memories.pop(tensor.untyped_storage(), None):
            memory.last_written = self.position

    def begin(self, call: Step) -> None:
        self.open_calls.append(call)

    def end(self, call: Step, results: Iterable[torch.Tensor | None]) -> None:
        self.open_calls.remove(call)
        if call.parts:
            call.results = [None if each is None else self.known_slot(each) for each in results]
            call.end = self.position
            self._siblings().append(call)

    def so_far(self) -> list[Step]:
        """Returns the outermost steps that have ended."""
        return [*self.recording.outermost, *(part for call in self.open_calls for part in call.parts)]

    def _siblings(self) -> list[Step]:
        return self.open_calls[-1].parts if self.open_calls else self.recording.outermost

    def _use(self, tensor: torch.Tensor) -> Use | torch.Tensor:
        if (slot := self.slot_of(tensor)) is None:
            return tensor
        return Use(slot, "none" if not tensor.requires_grad else "leaf" if tensor.is_leaf else "tracked")


def _viewed(slot: Slot, base: torch.Tensor) -> torch.Tensor:
    view = torch.empty(0, dtype=slot.dtype, device=slot.device)
    return view.set_(base.untyped_storage(), slot.offset, slot.shape, slot.strides)
