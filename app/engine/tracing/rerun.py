"""Runs a recorded call again under edits, but only the programs behind a few elements."""

import math
import time
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from kernelscope.engine.backends.definitions import FunctionKey, Replacements, key_of
from kernelscope.engine.backends.interpretation import Interpretation
from kernelscope.engine.backends.program_tape import ProgramId
from kernelscope.engine.backends.shadow_launch import NoFloat64, Roundings
from kernelscope.engine.backends.virtual_memory import Abandoned, Array
from kernelscope.engine.tracing.subject import Subject, run_programs, run_whole
from kernelscope.engine.tracing.tape import Buffer, HostOp, LaunchStep, Memory, Tape

Chosen = Mapping[LaunchStep, Collection[ProgramId]]
_MOST_OPERATIONS = 4  # times those of the longest program, after which an edited one is taken to loop for ever
_LEAST_OPERATIONS = 2048
_MOST_TIME = 16  # times that of the whole call, which rounding by line can take
_LEAST_SECONDS = 0.5


class Outcome(NamedTuple):
    values: dict[str, Array]
    strays: int


class _Writes(NamedTuple):
    """All that the programs which are not run leave in one buffer."""

    stored: Array  # a mask
    values: Array  # where nothing is stored, what is added


class Rerun:
    def __init__(self, subject: Subject, tape: Tape, chosen: Chosen | None, roundings: Roundings | None = None) -> None:
        """Without `chosen`, every program is run."""
        self._subject, self._tape, self._chosen, self._roundings = subject, tape, chosen, roundings or Roundings()
        self._launches = tape.launches
        programs = [program for step in self._launches for program in step.programs]
        self._most = _LEAST_OPERATIONS + _MOST_OPERATIONS * max(
            (each.operations for each in programs), default=math.inf
        )
        self._others = {step: _writes_of_others(step, each) for step, each in (chosen or {}).items()}
        self._kernels = {key for step in self._launches for key in step.functions}

    def run(self, replacements: Replacements, roundings: Roundings | None = None) -> Outcome:
        deadline = time.thread_time() + _LEAST_SECONDS + _MOST_TIME * self._subject.seconds

        def tick() -> None:
            self._subject.monitor.tick()
            if replacements and time.thread_time() > deadline:  # An edit may have made the grid or the tiles vast.
                raise Abandoned

        how = Interpretation(replacements, roundings or self._roundings, None, tick, self._most)
        if replacements.keys() <= self._kernels and not how.roundings.by_line and self._chosen and self._can_replay:
            return self._replay(how, replacements.keys())
        earlier = iter(self._launches)
        tape = self._subject.record(
            self._subject.call, how, lambda step, how: self._launch(step, next(earlier, None), how, replacements.keys())
        )
        return Outcome(tape.values(), tape.strays)

    @cached_property
    def _can_replay(self) -> bool:
        """Says whether the tape alone, without the host code, gives the results again."""
        try:
            again = self._replay(Interpretation(tick=self._subject.monitor.tick), self._kernels).values
        except (Exception, NoFloat64):
            return False
        return all(np.allclose(again[name], each, 1e-9, 1e-12, True) for name, each in self._tape.values().items())

    def _replay(self, how: Interpretation, edited: Collection[FunctionKey]) -> Outcome:
        changed: dict[Buffer, Array] = {}
        strays = 0
        for step in self._tape.steps:
            is_edited = isinstance(step, LaunchStep) and not step.functions.isdisjoint(edited)
            if not (is_edited or any(each in changed for each in step.before)):
                strays += step.strays if isinstance(step, LaunchStep) else 0
                continue
            before = {buffer: changed.get(buffer, values) for buffer, values in step.before.items()}
            if isinstance(step, HostOp):
                changed |= _done_again(step, before)
            else:
                self._launch(again := replace(step, before=before, after={}, strays=0), step, how, edited)
                changed |= {each: again.after.get(each, before[each]) for each in (*step.after, *again.after)}
                strays += again.strays
        return Outcome(self._tape.values(changed), strays)

    def _launch(
        self, step: LaunchStep, earlier: LaunchStep | None, how: Interpretation, edited: Collection[FunctionKey]
    ) -> None:
        strict = bool(how.replacements) and not self._tape.strays
        if not (earlier and _is_alike(step, earlier)):
            run_whole(step, how, strict)
            return
        pairs = list(zip(step.buffers, earlier.buffers, strict=True))
        is_edited = not earlier.functions.isdisjoint(edited) or step.launch.scalars != earlier.launch.scalars
        is_edited |= step.addresses != earlier.addresses
        is_same = not (is_edited or how.roundings.by_line) and all(
            _same(step.before[new], earlier.before[old]) for new, old in pairs
        )
        # Floats that the elements do not depend on can stay as they were, while integers may be their addresses.
        is_aside = self._chosen is not None and earlier not in self._chosen and not is_edited
        if is_same or (is_aside and all(each.dtype.is_floating_point for each in earlier.after)):
            step.after = {new: earlier.after[old] for new, old in pairs if old in earlier.after}
            step.strays = earlier.strays
        elif self._chosen and (others := self._others.get(earlier)) is not None:
            start = {new: _with_writes(step.before[new], others.get(old)) for new, old in pairs}
            run_programs(step, start, iter(sorted(self._chosen[earlier])), how, strict)
        else:
            run_whole(step, how, strict)


def _is_alike(step: LaunchStep, earlier: LaunchStep) -> bool:
    forms = [
        (
            key_of(each.launch.function.__code__),
            each.launch.grid,
            [(len(b.values), b.values.dtype) for b in each.buffers],
        )
        for each in (step, earlier)
    ]
    return forms[0] == forms[1]


def _same(first: Array, second: Array) -> bool:
    return first is second or first.tobytes() == second.tobytes()


def _writes_of_others(step: LaunchStep, chosen: Collection[ProgramId]) -> dict[Buffer, _Writes] | None:
    """Returns None if the programs depend on their order, as those do that count with atomics."""
    found: dict[Buffer, _Writes] = {}
    for program in step.programs:
        for node in program.writes:
            assert node.access
            buffer = step.buffers[node.access.slot]
            is_sum = node.combine is np.add and node.value.dtype.kind == "f"
            if not (node.kind == "store" or is_sum) or node.value.itemsize != buffer.values.itemsize:
                return None
            if program.id in chosen:
                continue
            if buffer not in found:
                found[buffer] = _Writes(np.zeros(len(buffer.values), np.bool_), np.zeros_like(buffer.values))
            at, values = node.access.index[node.access.active], node.value[node.access.active]
            if is_sum:
                np.add.at(found[buffer].values, at, values)
            else:
                found[buffer].stored[at], found[buffer].values[at] = True, values
    return found


def _with_writes(values: Array, writes: _Writes | None) -> Array:
    return values if writes is None else np.where(writes.stored, writes.values, values + writes.values)


def _done_again(step: HostOp, before: Memory) -> Memory:
    changed = {each.buffer for each in step.changed}
    storages = {each: torch.from_numpy(values.copy() if each in changed else values) for each, values in before.items()}
    results = step.call(storages)
    after = {buffer: storages[buffer].numpy() for buffer in changed}
    for result, view in zip(results, step.results, strict=True):
        if view and view.buffer not in storages:
            after[view.buffer] = np.zeros_like(step.after[view.buffer])
            # Quantising is part of the contract.
            view.of(after[view.buffer])[...] = (
                result.to(view.buffer.dtype).to(result.dtype) if view.buffer.dtype.itemsize == 1 else result
            ).numpy()
    return after
