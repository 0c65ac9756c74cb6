"""Evidence from an element's derivatives, which two right algorithms share however they order their steps."""

import numpy as np

from kernelscope.engine.backends.program_tape import Node
from kernelscope.engine.localisation import weights
from kernelscope.engine.localisation.suspicion import Suspicion
from kernelscope.engine.localisation.trace import Target, Trace
from kernelscope.engine.tracing.source import Syntax
from kernelscope.engine.tracing.tape import Buffer


def wrong_derivatives(trace: Trace, target: Target, suspicion: Suspicion) -> set[Syntax]:
    """Blames the few inputs that differ from the rest. Returns the expressions that the derivatives show right."""
    right, wrong = list[Buffer](), list[Buffer]()
    for buffer, own, needed in trace.derivatives(target):
        if (largest := np.abs(needed).max(initial=0)) > weights.SIGNIFICANT and own.any():
            is_right = np.abs(own - needed).max() <= weights.SAME_DERIVATIVE * largest
            (right if is_right else wrong).append(buffer)
    weight, kind = weights.DERIVATIVE / len(trace.targets), f"derivatives {target}"
    if right and len(wrong) <= len(right):
        for buffer in wrong:
            reason = f"{target} takes `{trace.name_of(buffer)}` with another factor than the reference does."
            alone, meetings = own_branch(target, {buffer})
            suspicion.blame(kind, map(trace.slicer.unit_of, meetings), weight, reason)
            suspicion.blame(kind, map(trace.slicer.unit_of, alone), weight * weights.ALTERNATIVE, reason)
        return set(own_branch(target, set(right))[0]) if wrong else set()
    for buffer in right:  # In a product, the one factor whose derivative is right is the one whose value is wrong.
        reason = f"All that `{trace.name_of(buffer)}` is multiplied by is right, so what is made of it here may not be."
        suspicion.blame(kind, map(trace.slicer.unit_of, own_branch(target, {buffer})[0]), weight / len(right), reason)
    return set()


def own_branch(target: Target, buffers: set[Buffer]) -> tuple[list[Syntax], list[Syntax]]:
    """Returns what kernels compute from these inputs alone, and where that first meets other values."""
    own: set[Node] = {each.node for buffer in buffers for each in target.loads_of(buffer)}
    alone, meetings = [], []
    for node in (each.node for each in reversed(target.own.nodes)):
        mine = [each in own for each in node.operands if each]
        if mine and all(mine):
            own.add(node)
            alone += [node.site] if node.kind in ("compute", "select") else []
        elif any(mine):
            meetings.append(node.site)
    return list(filter(None, alone)), list(filter(None, meetings))
