"""Cases near a failing one, on which an edit that is right only by coincidence goes wrong."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import NamedTuple

from kernelscope.engine import exceptions
from kernelscope.engine.common.nested import tensors_in
from kernelscope.engine.common.tensors import Inputs, copy_inputs, same_bits
from kernelscope.engine.execution.guards.indices import INDEX_DTYPES, CheckedIndices
from kernelscope.engine.loading import other_inputs, variants
from kernelscope.engine.loading.plan import Plan
from kernelscope.engine.loading.resizing import resized
from kernelscope.engine.loading.shrinking import current_lengths
from kernelscope.engine.repair import neighbours
from kernelscope.engine.tracing.subject import Subject

_MOST_SECONDS = 3.0  # that the programs of one other case may take
_IN_PLACE_OF_A_FLAG = 32  # A size under 1 mostly switches a feature off, so doubling it would show nothing.


class Resizing(NamedTuple):
    name: str
    length: int
    is_ragged: bool = False  # Code that is right may need a multiple of its tile, and not say so.


class OtherCases:
    """Makes each case on demand. It is None if the reference, or the unedited candidate, does not run it."""

    def __init__(self, subject: Subject) -> None:
        self._subject, self._plan = subject, subject.plan
        self._lengths, self._arguments = current_lengths(self._plan)
        if not self._arguments.inputs:
            self._lengths = {name: size for name, size in self._plan.sizes.items() if type(size) is int}
        self.at = cache(self._at)

    def doubled(self) -> list[Resizing]:
        return [Resizing(name, 2 * size if size > 0 else _IN_PLACE_OF_A_FLAG) for name, size in self._lengths.items()]

    def further(self) -> Iterator[Resizing]:
        sizes = [(name, size) for name, size in self._lengths.items() if size > 0]
        yield from (Resizing(name, 3 * size) for name, size in sizes)
        if not self._arguments.inputs:  # Inputs that are cut may hold indices past their new ends.
            yield from (Resizing(name, size // 2) for name, size in sizes if size > 1)
        yield from (Resizing(name, size + 1, is_ragged=True) for name, size in sizes if size > 2)

    def describe(self, resizing: Resizing) -> str:
        return f"{resizing.name}{' of length ' if self._arguments.inputs else '='}{resizing.length}"

    @cached_property
    def other_flags(self) -> dict[str, Subject]:
        return self._surveyed_all(neighbours.with_other_flags(self._subject))

    @cached_property
    def other_integers(self) -> dict[str, Subject]:
        return self._surveyed_all(neighbours.with_other_integers(self._subject))

    @property
    def keeps_integers(self) -> bool:
        """Says whether the edit meets only the old integers, since fresh inputs have those and no others would run."""
        tensors = tensors_in(self._subject.calls.arguments.inputs)
        has_integers = any(each.dtype in INDEX_DTYPES for each in tensors)
        return not self._follows_seed and has_integers and not self.other_integers

    @cached_property
    def reseeded(self) -> Subject | None:
        plan = self._plan
        if plan.arguments or plan.loaded.callers_own or plan.case.inputs:
            return None
        return self._made(lambda: replace(plan, case=plan.case.changed(seed=other_inputs.next_seed(plan))))

    @cached_property
    def _follows_seed(self) -> bool:
        """Says whether another seed gives other inputs, which it does not if their maker sets a seed of its own."""
        if not self.reseeded:
            return False
        old, new = (tensors_in(each.calls.arguments.inputs) for each in (self._subject, self.reseeded))
        return len(old) != len(new) or not all(map(same_bits, old, new))

    @cached_property
    def fresh(self) -> Subject | None:
        if self._follows_seed:
            return self.reseeded
        return self._with_inputs(other_inputs.perturbed(self._subject.calls.arguments.inputs))

    @cached_property
    def large(self) -> Subject | None:
        return self._redrawn("large")

    @cached_property
    def large_mean(self) -> Subject | None:
        return self._redrawn("large-mean")

    @cached_property
    def unnormalised(self) -> Subject | None:
        return self._with_inputs(other_inputs.unnormalised(self._subject.calls.arguments.inputs))

    def _redrawn(self, values: str) -> Subject | None:
        inputs = copy_inputs(self._subject.calls.arguments.inputs)
        return (
            self._with_inputs(inputs) if variants.redraw(inputs, values, other_inputs.next_seed(self._plan)) else None
        )

    def _with_inputs(self, inputs: Inputs | None) -> Subject | None:
        return _surveyed(partial(neighbours.with_inputs, self._subject, inputs)) if inputs else None

    def _at(self, resizing: Resizing) -> Subject | None:
        plan, new = self._plan, {resizing.name: resizing.length}
        if not (self._arguments.inputs or plan.loaded.info.accepts({**plan.sizes, **new})):
            return None
        # Another seed for each, since lengths and indices that are drawn at random make coincidences too.
        plan = replace(plan, case=plan.case.changed(seed=other_inputs.next_seed(plan) // 2 + resizing.length))
        return self._made(partial(resized, plan, self._arguments, self._lengths, new))

    def _made(self, plan: Callable[[], Plan]) -> Subject | None:
        return _surveyed(lambda: Subject(plan(), self._subject.monitor, self._subject.kept_inputs))

    def _surveyed_all(self, cases: neighbours.Neighbours) -> dict[str, Subject]:
        found = {}
        for name, make in cases:
            self._subject.monitor.pause()
            with CheckedIndices():
                subject = _surveyed(make)
            if subject and subject.baseline.strays <= self._subject.baseline.strays:
                found[name] = subject
        return found


def _surveyed(make: Callable[[], Subject]) -> Subject | None:
    try:
        subject = make()
        subject.survey(_MOST_SECONDS)
    except BaseException as error:
        exceptions.raise_if_fatal(error)
        return None
    return subject
