"""How much of the rounding error each line causes, found by rounding in one line at a time."""

from collections.abc import Iterable

import numpy as np

from kernelscope.engine.backends.shadow_launch import Line, Roundings
from kernelscope.engine.backends.virtual_memory import Array
from kernelscope.engine.tracing.adjoints import sweep
from kernelscope.engine.tracing.comparison import Element
from kernelscope.engine.tracing.probes import Probes
from kernelscope.engine.tracing.rerun import Rerun
from kernelscope.engine.tracing.subject import Subject


def rounding_shares(subject: Subject, element: Element) -> dict[Line, float]:
    """Returns each statement's share of the squared error in all that the programs behind an element compute."""
    sources, tape = subject.sources, subject.traced(Probes(subject.sources))
    behind = sweep(tape, tape.outputs[element.output], [element.index])
    rerun, exact = Rerun(subject, tape, behind.programs() or None), tape.values()[element.output].astype(np.float64)

    def squared_errors(lines: Iterable[Line]) -> Array:
        values = rerun.run({}, Roundings(lines=frozenset(lines))).values[element.output]
        with np.errstate(all="ignore"):
            return np.where(np.isfinite(exact), np.nan_to_num(np.square(values - exact), nan=np.inf, posinf=np.inf), 0)

    # Host code rounds every element, and is to be weighed on those that the programs do.
    counted = squared_errors((each.file.path, line) for each in sources if each.is_kernel for line in each.lines) > 0
    errors = {}
    for statement in {sources.owner(each).statement_of(each) for each in behind.sites() if each}:
        file, first = sources.line_of(statement)
        last = first if hasattr(statement, "body") else statement.end_lineno
        squares = squared_errors((file, line) for line in range(first, last + 1))
        errors[file, first] = float((squares[counted] if counted.any() else squares).sum())
    if overflows := [line for line, error in errors.items() if error == np.inf]:
        return dict.fromkeys(overflows, 1 / len(overflows))
    total = sum(errors.values())
    return {line: error / total for line, error in errors.items() if error}
