"""Evidence from buffers between launches: a load that brings right values, but those of another element."""

import numpy as np

from kernelscope.engine.backends.virtual_memory import Array
from kernelscope.engine.localisation import weights
from kernelscope.engine.localisation.reference_values import informative
from kernelscope.engine.localisation.slicing import address_of
from kernelscope.engine.localisation.suspicion import Suspicion
from kernelscope.engine.localisation.trace import Target, Trace

_MOST_VALUES = 2**21
_SAME = 1e-11  # relative. Among so many values a wider margin would match by chance


def misplaced_loads(trace: Trace, target: Target, suspicion: Suspicion, everywhere: Array) -> bool:
    """`everywhere` has all the reference's values. Returns whether any load is to blame."""
    needed = [
        op.after[buffer][adjoint != 0] for op, written in target.theirs.ops for buffer, adjoint in written.items()
    ]
    needed += [buffer.initial[adjoint != 0] for buffer, adjoint in target.theirs.initial.items()]
    own, found = informative(np.concatenate([np.zeros(0), *needed])), False
    for used in (each for each in target.own.nodes if each.node.kind == "load" and each.node.site):
        assert used.node.access
        buffer, lanes = used.step.buffers[used.node.access.slot], informative(used.node.value[used.adjoint != 0])
        is_between = buffer.origin == "allocated" and len(lanes)
        if is_between and _among(lanes, everywhere).all() and not _among(lanes, own).any():
            reason = f"It reads values of `{trace.name_of(buffer)}` that are right, but not those that {target} needs."
            weight = weights.MISREAD / len(trace.targets)
            suspicion.blame(f"misplaced {target}", address_of(used.node.site), weight, reason, "the address")
            found = True
    return found


def all_values(trace: Trace) -> Array:
    arrays = [each for step in trace.reference.steps for each in step.after.values() if each.dtype.kind == "f"]
    return informative(np.concatenate([np.zeros(0), *arrays])[-_MOST_VALUES:])


def _among(values: Array, known: Array) -> Array:
    nearest = np.append(known, np.inf)[np.searchsorted(known, values * (1 - _SAME))]
    return np.asarray(np.abs(nearest - values) <= _SAME * values)
