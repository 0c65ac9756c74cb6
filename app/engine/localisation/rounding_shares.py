"""How much of the rounding error each line causes, found by rounding in one line at a time."""

import numpy as np

from kernelscope.engine.backends.shadow_launch import NO_LINE, Line, Roundings
from kernelscope.engine.tracing.adjoints import sweep
from kernelscope.engine.tracing.comparison import Element
from kernelscope.engine.tracing.probes import Probes
from kernelscope.engine.tracing.rerun import Rerun
from kernelscope.engine.tracing.subject import Subject


def rounding_shares(subject: Subject, element: Element) -> dict[Line, float]:
    """Returns each line's share of the squared error in all that the programs behind an element compute."""
    tape = subject.traced(Probes(subject.sources))
    chosen = sweep(tape, tape.outputs[element.output], [element.index]).programs()
    rerun, exact = Rerun(subject, tape, chosen or None), tape.values()[element.output].astype(np.float64)
    # Host code rounds every element, and is to be weighed on those that the programs do.
    in_kernels = frozenset((each.file.path, line) for each in subject.sources if each.is_kernel for line in each.lines)
    where = rerun.run({}, Roundings(lines=in_kernels))
    counted = np.isfinite(exact) & (where.values[element.output] != exact)
    counted = counted if counted.any() else np.isfinite(exact)
    errors = {}
    for line in sorted(where.lines.keys() - {NO_LINE}):
        values = rerun.run({}, Roundings(lines=frozenset([line]))).values[element.output]
        with np.errstate(all="ignore"):
            errors[line] = float(np.nan_to_num(np.square(values - exact)[counted], nan=np.inf, posinf=np.inf).sum())
    if overflows := [line for line, error in errors.items() if error == np.inf]:
        return dict.fromkeys(overflows, 1 / len(overflows))
    total = sum(errors.values())
    return {line: error / total for line, error in errors.items() if error}
