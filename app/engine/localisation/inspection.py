"""Reads the variables of the program behind one element, with each value rounded to its dtype and in float64."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from kernelscope.engine.backends.interpretation import KernelValue
from kernelscope.engine.backends.program_tape import ProgramId, ProgramTape
from kernelscope.engine.backends.shadow_launch import NoFloat64, Roundings
from kernelscope.engine.common.progress import Monitor
from kernelscope.engine.loading.plan import Plan
from kernelscope.engine.localisation.rounding_shares import rounding_shares
from kernelscope.engine.tracing.adjoints import sweep
from kernelscope.engine.tracing.comparison import Element
from kernelscope.engine.tracing.probes import Assignment, Probes
from kernelscope.engine.tracing.small_cases import NotTraceable, changed_sizes, small_subjects
from kernelscope.engine.tracing.subject import Subject
from kernelscope.engine.tracing.tape import LaunchStep, Tape
from kernelscope.schema.arrays import Array
from kernelscope.schema.errors import usage_error
from kernelscope.schema.formatting import number
from kernelscope.schema.program_values import ProgramValues, RoundingShare, Variable

_MOST_BYTES = 2**25  # of tiles in one answer
_MOST_VARIABLES = 20_000
_LEAST_SHARE = 0.005


def program_values(
    plan: Plan, monitor: Monitor, output: str, shape: tuple[int, ...], index: tuple[int, ...], launch: int | None
) -> ProgramValues:
    monitor.note("Reading the values inside the kernel")
    try:
        subject = next(small_subjects(plan, monitor))
        return _read(subject, Element(output, _like(index, shape, subject, output)), launch, plan)
    except (NotTraceable, NoFloat64) as reason:
        raise usage_error(f"The values cannot be read, since {reason}.") from None


def _read(subject: Subject, element: Element, launch: int | None, plan: Plan) -> ProgramValues:
    tape = subject.traced(Probes(subject.sources))
    behind = sweep(tape, tape.outputs[element.output], [element.index])
    programs: dict[LaunchStep, ProgramId] = {}
    for used in behind.nodes:  # These come last first, so each launch gets the last of its programs to have a part.
        programs.setdefault(used.step, used.program.id)
    programs = dict(reversed(programs.items())) or _nearest_programs(tape, element)
    if not programs:
        raise NotTraceable("no Triton kernel has a part in this element")
    shown = len(programs) - 1 if launch is None else min(launch, len(programs) - 1)
    step, program = list(programs.items())[shown]
    earlier = sum(len(each.programs) for each in tape.launches[: tape.launches.index(step)])
    place = earlier + [each.id for each in step.programs].index(program)
    exact, real = (_watched(subject, place, each) for each in (Roundings(), Roundings(everything=True)))
    shares = rounding_shares(subject, element) if behind.nodes else {}
    return ProgramValues(
        index=element.index,
        sizes=changed_sizes(plan, subject.plan),
        launches=tuple(each.launch.function.__name__ for each in programs),
        launch=shown,
        program=program[: max([1, *(axis + 1 for axis, size in enumerate(step.launch.grid) if size > 1)])],
        is_behind=bool(behind.nodes),
        steps=tuple(", ".join(each.values()) for each in real.steps),
        variables=tuple(_variables(subject, step, real.assignments[:_MOST_VARIABLES], exact.assignments)),
        shares=tuple(
            RoundingShare(subject.sources.location(line), each) for line, each in shares.items() if each >= _LEAST_SHARE
        ),
        sources=subject.sources.texts(),
    )


def _like(index: tuple[int, ...], shape: tuple[int, ...], subject: Subject, output: str) -> tuple[int, ...]:
    """Returns the element of a smaller case that is as far from the end of each axis or, failing that, its start."""
    if output not in subject.baseline.outputs or len(own := subject.baseline.outputs[output].shape) != len(index):
        raise NotTraceable(f"the candidate does not compute {output}")
    spans = zip(index, shape, own, strict=True)
    return tuple(at + new - old if old - at <= new // 2 else at % new for at, old, new in spans)


def _nearest_programs(tape: Tape, element: Element) -> dict[LaunchStep, ProgramId]:
    """Returns for an element that nothing wrote the program with a lane that comes nearest, masked or not."""
    view, found = tape.outputs[element.output], {}
    for step in (each for each in tape.launches if view.buffer in each.buffers):

        def distance(program: ProgramTape, step: LaunchStep = step) -> float:
            lanes = (
                each.access.index
                for each in program.writes
                if each.access and step.buffers[each.access.slot] is view.buffer
            )
            return min((float(np.abs(each - view.position(element.index)).min()) for each in lanes), default=np.inf)

        if step.programs:
            found[step] = min(step.programs, key=distance).id
    return found


def _watched(subject: Subject, place: int, roundings: Roundings) -> Probes:
    """Runs the case, and keeps the variables of the program that has this many before it."""
    probes = Probes(subject.sources, place)
    subject.traced(probes, roundings)
    return probes


def _variables(
    subject: Subject, step: LaunchStep, real: list[Assignment], exact: list[Assignment]
) -> Iterator[Variable]:
    twins, room = dict(_numbered(exact)), _MOST_BYTES
    for key, (statement, name, at, value) in _numbered(real):
        twin = twins[key].value if key in twins and twins[key].value.data.shape == value.data.shape else None
        tiles = (
            [Array.of(np.atleast_1d(each.data).astype(np.float64)) for each in (value, twin) if each]
            if room > 0
            else []
        )
        room -= 8 * value.data.size * len(tiles)
        into = step.parameter(step.buffers[value.slot]) if value.slot is not None else ""
        yield Variable(
            *subject.sources.line_of(statement), name, at, value.dtype, value.data.shape, _summary(value, into), *tiles
        )


def _numbered(assignments: list[Assignment]) -> Iterator[tuple[object, Assignment]]:
    """Gives each assignment a key by which it is found in another run."""
    counts = Counter[object]()
    for each in assignments:
        counts[each.statement, each.name] += 1
        yield (each.statement, each.name, counts[each.statement, each.name]), each


def _summary(value: KernelValue, into: str) -> str:
    data = value.data
    if data.dtype == np.bool_:
        return str(bool(data)) if not data.ndim else f"{int(data.sum()):,} of {data.size:,} true"
    finite = data[np.isfinite(data)]
    show = (lambda each: f"{int(each)}") if data.dtype.kind in "iu" else number
    ends = dict.fromkeys([finite.min(), finite.max()]) if finite.size else {}
    parts = [" … ".join(show(each) for each in ends)] if ends else []
    for name, lanes in (("NaN", np.isnan(data)), ("inf", data == np.inf), ("-inf", data == -np.inf)):
        if count := int(lanes.sum()):
            parts.append(name if count == data.size else f"{count:,} {name}")
    return f"{into} + {parts[0]}" if into else ", ".join(parts)
