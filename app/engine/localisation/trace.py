"""A failing call on tape, with the few wrong elements from which the search for its fault starts."""

import ast
import operator
import textwrap
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kernelscope.engine.backends.program_tape import Node, ProgramTape
from kernelscope.engine.backends.shadow_launch import Roundings
from kernelscope.engine.backends.virtual_memory import Array
from kernelscope.engine.localisation.slicing import Slicer
from kernelscope.engine.tracing.adjoints import Slice, Used, sweep
from kernelscope.engine.tracing.comparison import Comparison, Element
from kernelscope.engine.tracing.probes import Probes
from kernelscope.engine.tracing.source import Sources, Syntax
from kernelscope.engine.tracing.subject import Subject
from kernelscope.engine.tracing.tape import Buffer, LaunchStep, Tape

_TARGETS, _DRAWN = 3, 24
_LONGEST_LABEL = 48  # characters


class Target(NamedTuple):
    element: Element
    own: Slice
    theirs: Slice  # the reference's

    def loads_of(self, buffer: Buffer) -> list[Used]:
        """Returns the loads of a buffer behind the element, and of what host code has made from it."""
        derived = {buffer}
        for op, _ in reversed(self.own.ops):
            if derived.intersection(op.before):
                derived.update(op.after)
        loads = (each for each in self.own.nodes if each.node.kind == "load" and each.node.site)
        return [each for each in loads if each.node.access and each.step.buffers[each.node.access.slot] in derived]

    def __str__(self) -> str:
        name, index = self.element.output, self.element.index
        return f"{name}[{', '.join(map(str, index))}]" if index else name


class Trace:
    def __init__(self, subject: Subject, failing: Mapping[str, tuple[int, ...] | None], roundings: Roundings) -> None:
        """`failing` has the outputs that fail, in the order in which to look at them, each with its worst element."""
        self._worst = failing
        self.subject, self.sources, self.roundings = subject, subject.sources, roundings
        self.probes = Probes(subject.sources)
        self.tape: Tape = subject.traced(self.probes, roundings)
        self.comparison = Comparison(subject, failing, self.tape.values())
        self.slicer = Slicer(subject.sources, self.probes, self.tape)
        wrong = [name for name in failing if name in self.comparison.wrong and self.comparison.wrong[name].any()]
        self.output = next(iter(wrong), None)

    @cached_property
    def reference(self) -> Tape:
        return self.subject.traced_reference()

    @cached_property
    def targets(self) -> list[Target]:
        if self.output is None:
            return []
        errors = self.comparison.errors(self.output, self.comparison.baseline)
        wrong = self.comparison.wrong[self.output]
        least = np.inf if np.isinf(errors).any() else np.median(np.minimum(errors[wrong], 1))
        places = np.argwhere(wrong & (errors >= least))
        chosen = np.random.default_rng(0).permutation(len(places))[:_DRAWN]
        indices = [tuple(places[each].tolist()) for each in chosen]
        if (worst := self._worst[self.output]) and all(map(operator.lt, worst, wrong.shape)) and wrong[worst]:
            indices = list(dict.fromkeys([worst, *indices]))  # The verdict names this one.
        # Elements of one row share most of what they come from, and so tell less than those of several.
        rows = [each[:-1] for each in indices]
        indices = sorted(indices, key=lambda each: indices[rows.index(each[:-1])] != each)[:_TARGETS]
        elements = [Element(self.output, each) for each in indices]
        return [Target(each, *(_behind(tape, each) for tape in (self.tape, self.reference))) for each in elements]

    def derivatives(self, target: Target) -> Iterator[tuple[Buffer, Array, Array]]:
        """Yields each input that both are given, with the element's derivatives by it: its own, and the reference's."""
        theirs = {each.name or each.identity: each for each in self.reference.given}
        for buffer in self.tape.given if target.own.exact and target.theirs.exact else ():
            if (other := theirs.get(buffer.name or buffer.identity)) and other.identity == buffer.identity:
                none = np.zeros(len(buffer.initial))
                yield buffer, target.own.initial.get(buffer, none), target.theirs.initial.get(other, none)

    def behind_right_outputs(self) -> set[Syntax]:
        """Returns the expressions from which outputs come that are right throughout."""
        sites: set[Syntax] = set()
        for name, truth in self.comparison.truth.items():
            if not self.comparison.wrong[name].any() and len(places := np.argwhere(truth != 0)):
                chosen = places[np.linspace(0, len(places) - 1, _TARGETS).astype(int)].tolist()
                sites |= sweep(self.tape, self.tape.outputs[name], map(tuple, chosen)).sites()
        return sites - {None}

    def accesses(self) -> Iterator[tuple[LaunchStep, ProgramTape, Node]]:
        for step in self.tape.launches:
            for program in step.programs:
                yield from ((step, program, node) for node in program.nodes if node.access and node.site)

    def name_of(self, buffer: Buffer) -> str:
        """Returns what the user calls a buffer."""
        if buffer.name:
            return buffer.name
        match buffer.site and self.sources.owner(buffer.site).statement_of(buffer.site):
            case ast.Assign([ast.Name(name)]):
                return name
            case ast.Assign([ast.Tuple(names)], ast.Tuple(values)) if buffer.site in values:
                return self.sources.text(names[values.index(buffer.site)])
        # A temporary has no name, so it goes by the expression that made it.
        unnamed = f"({label(self.sources, buffer.site)})" if buffer.site else "<temporary>"
        return next((step.parameter(buffer) for step in self.tape.launches if buffer in step.buffers), unnamed)

    def elements(self, buffer: Buffer, positions: Array) -> str:
        """Names some elements of a buffer: as a slice if they fill one, and otherwise by the first."""
        name = self.name_of(buffer)
        if not (buffer.first_view and buffer.first_view.shape):
            return f"`{name}`"
        indices = buffer.first_view.indices(positions)
        low, high = indices.min(0), indices.max(0) + 1
        if (high - low).prod() != len(positions):
            return f"`{name}[{', '.join(map(str, indices[0]))}]` and {len(positions) - 1:,} more"
        spans = zip(low, high, buffer.first_view.shape, strict=True)
        parts = (str(a) if b == a + 1 else ":" if b - a == length else f"{a}:{b}" for a, b, length in spans)
        return f"`{name}[{', '.join(parts)}]`"

    def label(self, site: Syntax) -> str:
        """Names a value: by its variable if it is all that a statement assigns, and otherwise by its expression."""
        return f"`{label(self.sources, site)}`"


def label(sources: Sources, site: Syntax) -> str:
    statement = sources.owner(site).statement_of(site)
    if isinstance(statement, ast.AugAssign) and site is statement:
        return sources.text(statement.target)
    if isinstance(statement, ast.Assign) and site in (statement, statement.value):
        return sources.text(statement.targets[0])
    return textwrap.shorten(sources.text(site), _LONGEST_LABEL, placeholder=" …")


def _behind(tape: Tape, element: Element) -> Slice:
    return sweep(tape, tape.outputs[element.output], [element.index]) if element.output in tape.outputs else Slice()
