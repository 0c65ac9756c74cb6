"""Evidence from memory: stray accesses, elements that nothing wrote, overwritten inputs and the origin of a NaN."""

from collections.abc import Iterator

import numpy as np

from kernelscope.engine.backends.program_tape import Node, ProgramTape
from kernelscope.engine.backends.virtual_memory import Array
from kernelscope.engine.localisation import weights
from kernelscope.engine.localisation.slicing import address_of, grid_of, mask_of
from kernelscope.engine.localisation.suspicion import Suspicion
from kernelscope.engine.localisation.trace import Target, Trace
from kernelscope.engine.tracing.adjoints import Used
from kernelscope.engine.tracing.source import Syntax, callee_name
from kernelscope.engine.tracing.tape import Buffer, HostOp, LaunchStep

MEMORY = "memory"
Write = tuple[LaunchStep, ProgramTape, Node]


def stray_accesses(trace: Trace, suspicion: Suspicion) -> None:
    used = (each for target in trace.targets for each in target.own.nodes if each.node.access)
    harmful = {each.node.site for each in used if each.adjoint[_astray(each.node)].any()}
    strays = {node.site: (step, node) for step, _, node in trace.accesses() if _astray(node).any()}
    right = {node.site for _, _, node in trace.accesses()} - strays.keys()
    clean = trace.slicer.slice(part for site in right for part in (*address_of(site), mask_of(site)))
    for site, (step, node) in strays.items():
        assert node.access
        buffer, first = step.buffers[node.access.slot], int(node.access.index[_astray(node)][0])
        where = f"element {first:,} of `{trace.name_of(buffer)}`, which has {len(buffer.values):,}"
        reason = f"It {'reads' if node.kind == 'load' else 'writes'} {where}."
        is_index = node.value.dtype in (np.int32, np.int64)  # It has no derivative to show that it is harmless.
        is_harmless = node.kind == "load" and not (site in harmful or is_index)
        weight = weights.HARMLESS_STRAY if is_harmless else weights.STRAY
        # What several stray accesses have in common is more suspect than any one of them.
        kind, weight = f"stray {id(site)}", weight / len(strays) ** weights.OVER_INPUTS
        suspicion.blame(kind, address_of(site), weight, reason, "the address", clean)
        mask = mask_of(site)
        suspicion.blame(kind, [mask or site], weight * weights.ALTERNATIVE, reason, "the mask" if mask else "", clean)


def overwritten_inputs(trace: Trace, suspicion: Suspicion) -> None:
    """Blames a write to an input that must stay, or to a gradient that PyTorch's own backward pass reads again."""
    kept = {
        trace.tape.outputs[name].buffer
        for name in trace.tape.outputs
        if trace.tape.outputs[name].buffer.name in trace.subject.kept_inputs
    }
    later = {buffer: op for each in trace.targets for op, _ in each.own.ops if not op.site for buffer in op.before}
    order = {step: at for at, step in enumerate(trace.tape.steps)}
    for step, _, node in (each for each in trace.accesses() if each[2].kind != "load"):
        assert node.access
        buffer = step.buffers[node.access.slot]
        if buffer in kept:
            reason = f"It writes to the input `{buffer.name}`, which the reference leaves alone."
        elif buffer in later and not (buffer.site or buffer.origin == "given") and order[later[buffer]] > order[step]:
            reason = "It writes to the incoming gradient, which autograd hands to another branch too."
        else:
            continue
        suspicion.blame(
            MEMORY,
            address_of(node.site),
            weights.SEEN,
            reason,
            "the address",
            ends_at=lambda unit: not _has_pointer(trace, unit),
        )
    for op in (each for each in trace.tape.steps if isinstance(each, HostOp) and each.site):
        for name in (each.buffer.name for each in op.changed if each.buffer in kept):
            suspicion.blame(MEMORY, [op.site], weights.SEEN, f"It changes the input `{name}` in place.")


def conflicting_stores(trace: Trace, suspicion: Suspicion) -> None:
    """Blames a store to the same element by two programs, which the interpreter runs one by one."""
    for step in trace.tape.launches:
        stores: dict[Syntax, list[Node]] = {}
        for program in step.programs:
            last = {each.site: each for each in program.writes if each.kind == "store" and each.site}
            for site, node in last.items():
                stores.setdefault(site, []).append(node)
        for site, nodes in stores.items():
            positions, counts = np.unique(
                np.concatenate([np.unique(_written(each)) for each in nodes]), return_counts=True
            )
            if (counts > 1).any() and (access := nodes[0].access):
                element = trace.elements(step.buffers[access.slot], positions[counts > 1][:1])
                reason = f"{counts[counts > 1][0]} programs store to {element} here, in no fixed order."
                suspicion.blame("race", [site], weights.STRAY, reason)
                suspicion.blame("race", [*address_of(site), mask_of(site)], weights.HARMLESS_STRAY, reason, "the store")


def negative_indices(trace: Trace, suspicion: Suspicion) -> None:
    for op in (each for each in trace.tape.steps if isinstance(each, HostOp) and each.site and each.name == "index"):
        for view in filter(None, op.arguments["indices"]):
            if (values := op.before[view.buffer]).dtype.kind == "i" and (least := values.min(initial=0)) < 0:
                reason = f"It looks up the index {least}, which PyTorch counts from the end."
                suspicion.blame("negative", [trace.slicer.unit_of(op.site)], weights.NEGATIVE_INDEX, reason)


def unwritten(trace: Trace, target: Target, suspicion: Suspicion) -> bool:
    """Blames what should have written an element that the target depends on. Returns whether there is one."""
    found = list(never_written(trace, target))
    for buffer, position in found:
        read = {node.site for _, _, node in trace.accesses() if node.kind == "load" and not _astray(node).any()}
        clean = trace.slicer.slice(part for site in read for part in address_of(site))
        for roots, share, reason, role in _should_have_written(trace, target, buffer, position):
            weight = weights.UNWRITTEN * share / len(trace.targets)
            suspicion.blame(f"{MEMORY} {target}", roots, weight, reason, role, clean)
    return bool(found)


def _should_have_written(
    trace: Trace, target: Target, buffer: Buffer, position: int
) -> Iterator[tuple[list[Syntax | None], float, str, str]]:
    """Yields expressions, each with its share of the blame, the reason, and its role."""
    element, writes = trace.elements(buffer, np.array([position])), [node for _, _, node in writes_to(trace, buffer)]
    is_added_to = any(position in _written(each) for each in writes)
    if buffer.origin == "allocated":
        is_zero = not trace.comparison.truth[target.element.output][target.element.index]
        what = "is added to, but was never set" if is_added_to else "keeps what this allocation happened to hold"
        yield [buffer.site], weights.UNSET if is_added_to or is_zero else weights.LONG_SHOT, f"{element} {what}.", ""
    if is_added_to:
        return
    stored = np.concatenate([np.zeros(0, np.int64), *(_written(each) for each in writes if each.kind == "store")])
    # The lanes past the end of one row lie over the next, but seldom over the whole of a gap.
    ends = stored[stored < position].max(initial=-1) + 1, stored[stored > position].min(initial=len(buffer.values)) - 1
    is_covered = all(any(is_masked_out(each, end) for each in writes) for end in ends)
    if masks := list(dict.fromkeys(mask_of(each.site) for each in writes if is_masked_out(each, position))):
        reason = f"The mask leaves out {element}, and nothing else writes it."
        yield masks, 1 if is_covered else weights.LONG_SHOT, reason, "the mask"
    repeats = len(np.unique(stored)) < len(stored)
    reason = f"No program writes {element}{', while other elements are written twice' if repeats else ''}."
    is_misplaced, share = repeats or any(_astray(each).any() for each in writes), weights.LONG_SHOT if is_covered else 1
    sites = list(dict.fromkeys(each.site for each in writes))
    addresses = [part for each in sites for part in address_of(each)]
    yield addresses, share * (1 if is_misplaced else weights.ALTERNATIVE), reason, "the address"
    share *= weights.LONG_SHOT if is_misplaced else 1
    launches = (each for each in trace.tape.launches if buffer in (each.after if writes else each.buffers))
    yield [grid_of(each.site) for each in launches], share, reason, "the grid"
    yield [header for each in sites for header in trace.slicer.controls(each)], share, reason, "the bounds"
    for site in {each.node.site for each in target.own.nodes if each.node.kind == "load" and _buffer(each) is buffer}:
        reason = f"It reads {element}, which nothing has written."
        yield [*address_of(site), mask_of(site)], weights.ALTERNATIVE, reason, "the load"


def never_written(trace: Trace, target: Target) -> Iterator[tuple[Buffer, int]]:
    fresh = [(each, adjoint) for each, adjoint in target.own.initial.items() if each.origin == "allocated"]
    if not (fresh or target.own.nodes):  # No kernel had a part in it, so it holds what the host code put there.
        filled = [pair for _, written in target.own.ops for pair in written.items()] + list(target.own.initial.items())
        fresh = [pair for pair in filled if any(pair[0] in step.after for step in trace.tape.launches)][:1]
    for buffer, adjoint in fresh:
        yield buffer, int(np.flatnonzero(adjoint)[0])


def writes_to(trace: Trace, buffer: Buffer) -> list[Write]:
    every = (
        (step, program, node) for step in trace.tape.launches for program in step.programs for node in program.writes
    )
    return [
        each for each in every if each[2].site and each[2].access and each[0].buffers[each[2].access.slot] is buffer
    ]


def is_masked_out(node: Node, positions: Array | int) -> bool:
    return bool(node.access and np.isin(node.access.index[~node.access.active & ~_astray(node)], positions).any())


def nan_origin(trace: Trace, target: Target, suspicion: Suspicion) -> bool:
    """Blames where a result that is not finite first became so. Returns whether the target is one."""
    value = trace.comparison.baseline[target.element.output][target.element.index]
    if np.isfinite(value):
        return False
    is_bad = np.isnan if np.isnan(value) else np.isinf
    used = [each for each in target.own.nodes if each.node.site and each.node.value.dtype.kind == "f"]
    if not (first := next((each for each in reversed(used) if is_bad(each.node.value[each.adjoint != 0]).any()), None)):
        return True
    node, word = first.node, "NaN" if np.isnan(value) else "infinite"
    # Zero times NaN is NaN, so it may come from lanes on which the result was not meant to depend.
    while source := next((each for each in node.operands if each and each.site and is_bad(each.value).any()), None):
        if source.kind == "select" or node.kind == "select":
            break
        node = source
    weight, kind = weights.SEEN / len(trace.targets), f"{MEMORY} {target}"
    if not (node.access and node.kind == "load"):
        lanes = first.adjoint != 0 if node is first.node else is_bad(node.value)
        given = [each.value for each in node.operands if each and each.value.shape == lanes.shape]
        operands = " and ".join(f"{each[lanes & is_bad(node.value)][0]:.3g}" for each in given)
        reason = f"{trace.label(node.site)} is the first value behind {target} that is {word}"
        reason += f"; it is made from {operands}." if operands else "."
        suspicion.blame(kind, [trace.slicer.unit_of(node.site)], weight, reason, "the value")
        maxima = [each.site for each in node.operands if each and _is_infinite_maximum(each)]
        if not maxima:
            suspicion.blame(f"origin {target}", [trace.slicer.unit_of(node.site)], weight * weights.ALTERNATIVE, reason)
        for maximum in maxima:
            reason = f"{trace.label(maximum)} is -inf where all is masked, and line {node.site.lineno} subtracts it."
            suspicion.blame("maximum", [trace.slicer.unit_of(maximum)], weight * weights.LONG_SHOT, reason)
    elif len(positions := np.unique(node.access.index[is_bad(node.value) & node.access.active])):
        held = trace.elements(first.step.buffers[node.access.slot], positions)
        reason = f"It loads {held}, which is {word} and reaches {target}."
        suspicion.blame(kind, [node.site], weight, reason)
        suspicion.blame(kind, [mask_of(node.site)], weight * weights.ALTERNATIVE, reason, "the mask")
        suspicion.blame(kind, address_of(node.site), weight * weights.LONG_SHOT, reason, "the address")
    elif not _astray(node).any():
        suspicion.blame(kind, [node.site], weight, f"Its masked lanes are {word}, and reach {target}.")
    return True


def _is_infinite_maximum(node: Node) -> bool:
    return bool(node.site and callee_name(node.site) in ("max", "maximum") and np.isneginf(node.value).any())


def _has_pointer(trace: Trace, unit: Syntax) -> bool:
    kind = trace.probes.kinds.get(getattr(unit, "value", unit) if hasattr(unit, "targets") else unit)
    return kind is None or kind.category in ("pointer", "tensor")


def _buffer(used: Used) -> Buffer | None:
    return used.step.buffers[used.node.access.slot] if used.node.access else None


def _astray(node: Node) -> Array:
    return np.zeros(node.value.shape, np.bool_) if not node.access or node.access.astray is None else node.access.astray


def _written(node: Node) -> Array:
    assert node.access
    written: Array = node.access.index[node.access.active]
    return written
