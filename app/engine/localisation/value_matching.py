"""Evidence from values: one that the reference computes too is right, and so is all that it was made from."""

import ast
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from kernelscope.engine.backends.virtual_memory import Array
from kernelscope.engine.localisation import weights
from kernelscope.engine.localisation.reference_values import ReferenceValues, informative
from kernelscope.engine.localisation.suspicion import Suspicion
from kernelscope.engine.localisation.trace import Target, Trace, label
from kernelscope.engine.tracing.source import Syntax, argument, callee_name
from kernelscope.engine.tracing.tape import Buffer, HostOp

_MATCHING_SHARE = 0.9  # of a value's lanes
_SAMPLES = 4  # from which a factor is told
_POWERS, _POWER_MARGIN = (1, -1, 0.5, -0.5, 2), 1e-3  # The margin allows for an epsilon.
_REDUCTIONS = ("dot", "sum", "max", "min")
_NEAR_STEPS = 5  # of arithmetic, between a condition and a reduction
_USUAL_FACTORS = (math.log2(math.e), math.log(2))  # which go with exp2 and log2


class _Value(NamedTuple):
    """A result of a kernel's op, or of the host's."""

    key: Any
    site: Syntax | None
    lanes: Array  # the informative ones on which the element depends
    operands: list[Any]
    computes: bool


class _Multiple(NamedTuple):
    factor: float
    of: Syntax | None  # in the reference
    steady: bool  # The factor is the same for every element.
    is_inner: bool  # The value may be one within that expression, as the variance is of a layer norm.


def mismatches(trace: Trace, suspicion: Suspicion, strength: float) -> None:
    inner: dict[HostOp, list[Array]] = {}
    known = [ReferenceValues(each.theirs, inner) for each in trace.targets]
    graphs = [_values(trace, each) for each in trace.targets]
    right = [_right(graph, each) for graph, each in zip(graphs, known, strict=True)]
    last = [
        {each.site: each for each in graph if each.key not in found and len(each.lanes)}
        for graph, found in zip(graphs, right, strict=True)
    ]
    multiples = {
        site: multiple for site in last[0] if site and (multiple := _multiple([each.get(site) for each in last], known))
    }
    on_tape = {trace.slicer.unit_of(each.site) for graph in graphs for each in graph if each.site}
    # Arithmetic on small integers tells nothing either way, so the blame is passed on to it.
    on_tape -= {
        trace.slicer.unit_of(each.site)
        for graph in graphs
        for each in graph
        if each.site and each.computes and not len(each.lanes)
    }
    incidental = _incidental(trace)
    for target, graph, found in zip(trace.targets, graphs, right, strict=True):
        weight = strength * weights.FIRST_MISMATCH / len(trace.targets)
        for site, (share, reason) in _blamed(trace, target, graph, found, multiples).items():
            unit = trace.slicer.unit_of(site)
            is_store = isinstance(unit, ast.Expr)  # Its address has no part in the value.
            is_store |= getattr(trace.probes.kinds.get(site), "category", "") == "bool"
            unit = site if is_store or unit.lineno != site.lineno else unit
            suspicion.blame(
                f"values {target}", [unit], weight * share, reason, "the value", incidental, on_tape.__contains__
            )


def _incidental(trace: Trace) -> set[Syntax]:
    """Returns the units that give pointers, tensors and sizes, which go into every value and say little of it."""
    found = set()
    for node, kind in trace.probes.kinds.items():
        is_size = kind.category == "int" and (kind.constant or not trace.sources.owner(node).is_kernel)
        if is_size or kind.category in ("pointer", "tensor"):
            found.add(trace.slicer.unit_of(node) if isinstance(getattr(node, "ctx", None), ast.Store) else node)
    return found


def _blamed(
    trace: Trace, target: Target, graph: list[_Value], right: set[Any], multiples: dict[Syntax, _Multiple]
) -> dict[Syntax, tuple[float, str]]:
    # What a multiple of a right value was made from is right too, but for a factor.
    nearly = _with_ancestors(graph, {each.key for each in graph if each.site in multiples and each.key not in right})
    passed: dict[Any, frozenset[Syntax]] = {}  # the statements since the first mismatch
    found: dict[Syntax, tuple[float, str]] = {}
    factors: dict[Any, Syntax] = {}  # for each value, where the last steady factor came in
    sites: dict[Any, Syntax | None] = {}  # for each value, where it was last computed
    for value in graph:
        sites[value.key] = value.site if value.computes else next((sites.get(each) for each in value.operands), None)
        earlier = max((passed.get(each, frozenset()) for each in value.operands), key=len, default=frozenset())
        passed[value.key] = earlier
        scaled = next((factors[each] for each in value.operands if each in factors), None)
        multiple = multiples.get(value.site)
        if multiple and multiple.steady and not (scaled and _follows(multiple.factor, multiples[scaled].factor)):
            scaled = value.site
        if scaled and value.key in nearly and value.key not in right:
            factors[value.key] = scaled
        if value.key in right or not (value.site and value.computes):
            continue
        name, unit = trace.label(value.site), trace.slicer.unit_of(value.site)
        # A step that is missing could as well be put where the last right value is set.
        for before in (sites[each] for each in value.operands if each in right and not earlier and sites.get(each)):
            reason = f"{trace.label(before)} is still right, but {name} on line {value.site.lineno} is not."
            found.setdefault(before, (weights.LAST_RIGHT * (weights.MULTIPLE if value.key in nearly else 1), reason))
        if value.key in nearly or not len(value.lanes):
            found.setdefault(
                value.site, (weights.MULTIPLE, f"{name} is not among the reference's values for {target}.")
            )
            continue
        passed[value.key] = earlier | {unit}
        share = weights.EACH_LATER_MISMATCH ** len(earlier - {unit})
        first = "the first value" if not earlier - {unit} else "a value"
        reason = f"{name} is {first} on the way to {target} that matches none of the reference's."
        found[value.site] = max(found.get(value.site, (0, "")), (share, reason))
        if not earlier and callee_name(value.site) in _REDUCTIONS and right.issuperset(value.operands):
            for condition in _conditions_before(value.key):
                reason = f"It chooses the lanes that go into {name} on line {value.site.lineno}, which is wrong."
                found.setdefault(condition, (weights.LOST_LANES, reason))
        if scaled and not earlier:
            _blame_factor(trace, scaled, multiples[scaled], found)
    if graph and (scaled := factors.get(graph[-1].key)):
        _blame_factor(trace, scaled, multiples[scaled], found)
    if graph and (last := graph[-1]).site and not last.computes and right.issuperset(last.operands):
        found[last.site] = 1, f"It stores a value that the reference has only on its way to {target}."
    return found


def _conditions_before(node: Any, steps: int = _NEAR_STEPS) -> Iterator[Syntax]:
    for each in filter(None, getattr(node, "operands", ()) if steps else ()):
        if each.kind == "select" and isinstance(each.site, ast.Call):
            yield from filter(None, [argument(each.site, 0, "condition")])
        elif callee_name(each.site) not in _REDUCTIONS:
            yield from _conditions_before(each, steps - (each.kind == "compute"))


def _follows(factor: float, earlier: float) -> bool:
    """Says whether a factor is only an earlier one, carried on through a product, a quotient or a root."""
    return any(math.isclose(math.log(factor), power * math.log(earlier), rel_tol=_POWER_MARGIN) for power in _POWERS)


def _blame_factor(trace: Trace, site: Syntax, multiple: _Multiple, found: dict[Syntax, tuple[float, str]]) -> None:
    theirs = f"`{label(trace.subject.reference_sources, multiple.of)}`" if multiple.of else "input"
    theirs = f"a value in the reference's {theirs}" if multiple.is_inner else f"the reference's {theirs}"
    reason = f"{trace.label(site)} is {theirs} times {multiple.factor:.6g}, and all before it is right."
    is_usual = any(math.isclose(multiple.factor, each, rel_tol=1e-5) for each in _USUAL_FACTORS)
    found[site] = weights.ALTERNATIVE if is_usual or not multiple.of else 1 / weights.EACH_LATER_MISMATCH, reason


def _values(trace: Trace, target: Target) -> list[_Value]:
    """Returns the values behind an element, earliest first, each with those that it was made from."""
    by_step: dict[Any, list[Any]] = {}
    for used in reversed(target.own.nodes):
        by_step.setdefault(used.step, []).append(used)
    ops, writers, values = dict(target.own.ops), dict[Buffer, list[Any]](), []
    for step in trace.tape.steps:
        if isinstance(step, HostOp) and step in ops:
            lanes = np.concatenate(
                [step.after[each][adjoint != 0].astype(np.float64) for each, adjoint in ops[step].items()]
            )
            operands = [key for each in step.before for key in writers.get(each, ())]
            values.append(_Value(step, step.site, informative(lanes), operands, bool(step.before)))
            writers |= {each: [step] for each in step.after}
        for used in by_step.get(step, ()):
            node, operands = used.node, [each for each in used.node.operands if each]
            if node.access and node.kind == "load":
                operands += writers.get(used.step.buffers[node.access.slot], [])
            elif node.access:
                writers.setdefault(used.step.buffers[node.access.slot], []).append(node)
            computes = node.kind in ("compute", "select", "atomic") or (node.kind == "move" and _truncates(node))
            values.append(_Value(node, node.site, informative(node.value[used.adjoint != 0]), operands, computes))
    return values


def _truncates(cast: Any) -> bool:
    return bool(cast.value.dtype.kind in "iu" and cast.operands[0].value.dtype.kind == "f")


def _right(graph: list[_Value], known: ReferenceValues) -> set[Any]:
    matching = {
        each.key for each in graph[:-1] if len(each.lanes) and known.contain(each.lanes).mean() >= _MATCHING_SHARE
    }
    return _with_ancestors(graph, matching)


def _with_ancestors(graph: list[_Value], keys: set[Any]) -> set[Any]:
    found = set(keys)
    for value in reversed(graph):
        if value.key in found:
            found.update(value.operands)
    return found


def _multiple(values: list[_Value | None], known: list[ReferenceValues]) -> _Multiple | None:
    """Finds a factor between one expression's values and some of the reference's."""
    samples = [
        (lane, each) for value, each in zip(values, known, strict=True) if value for lane in _spread(value.lanes)
    ]
    first = [each for each in samples if each[1] is known[0]]
    for chosen, steady in ((samples, len(samples) > len(first)), (first, False)):
        if len({lane for lane, _ in chosen}) < _SAMPLES - 1 or not len(known[0].sorted):
            continue
        factors = chosen[0][0] / known[0].sorted
        for lane, each in chosen[1:]:
            factors = factors[each.contain(lane / factors)]
        if len(factors):
            factor = float(factors[np.abs(np.log(factors)).argmin()])
            if not math.isclose(factor, 1, rel_tol=4 * weights.MATCH):
                site = known[0].site_of(chosen[0][0] / factor)
                return _Multiple(factor, site, steady, site in known[0].composite)
    return None


def _spread(lanes: Array) -> list[float]:
    return [float(each) for each in lanes[np.unique(np.linspace(0, len(lanes) - 1, _SAMPLES).astype(int))]]
