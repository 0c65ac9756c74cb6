"""Evidence from which elements of the inputs a wrong element depends on, against those that the reference's does."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kernelscope.engine.backends.program_tape import Node
from kernelscope.engine.backends.virtual_memory import Array
from kernelscope.engine.localisation import weights
from kernelscope.engine.localisation.derivatives import own_branch
from kernelscope.engine.localisation.memory_faults import is_masked_out
from kernelscope.engine.localisation.slicing import address_of, grid_of, mask_of
from kernelscope.engine.localisation.suspicion import Suspicion
from kernelscope.engine.localisation.trace import Target, Trace
from kernelscope.engine.tracing.adjoints import Used
from kernelscope.engine.tracing.source import Syntax, argument, names_in
from kernelscope.engine.tracing.tape import Buffer


class Difference(NamedTuple):
    buffer: Buffer
    extra: Array  # positions that only the candidate's element depends on
    missing: Array  # and those that only the reference's does
    shared: int
    is_loaded: bool = False  # All that is missing is loaded, so that no address is to blame.

    @property
    def is_ignored(self) -> bool:
        return bool(len(self.missing) and not (self.shared or len(self.extra)))

    @property
    def weight(self) -> float:
        if not (len(self.extra) and len(self.missing)):
            return weights.ONE_SIDED if len(self.extra) or len(self.missing) else 0.0
        differing = max(len(self.extra), len(self.missing))
        share = (differing / (differing + self.shared)) ** 0.5
        return float(weights.MISREAD * share * (weights.CONSEQUENCE if self.is_loaded else 1))


def wrong_reads(trace: Trace, target: Target, suspicion: Suspicion, strength: float) -> float:
    """Blames the loads, masks and bounds that differ from the reference's. Returns the weight of a misread."""
    differences = [_difference(*each) for each in trace.derivatives(target)]
    loads = {each.buffer: target.loads_of(each.buffer) for each in differences}
    differences = [each._replace(is_loaded=_is_loaded(each, loads[each.buffer])) for each in differences]
    right = {used.node.site for each in differences if not each.weight and each.shared for used in loads[each.buffer]}
    right -= {used.node.site for each in differences if each.weight for used in loads[each.buffer]}
    clean = trace.slicer.slice(part for site in right for part in (*address_of(site), mask_of(site)))
    differing = [each for each in differences if each.weight]
    # An input that is ignored altogether changes the weights of others, down to nothing where a softmax saturates.
    ignores = any(each.is_ignored for each in differing)
    for each in differing:
        share = weights.CONSEQUENCE if ignores and each.is_loaded and not each.is_ignored else 1
        weight = strength * each.weight * share / len(trace.targets) / len(differing) ** weights.OVER_INPUTS
        _Blamer(trace, target, suspicion, each, loads[each.buffer], set(clean), weight).blame()
    misread = (each for each in differing if each.shared or (len(each.extra) and len(each.missing)))
    return max((each.weight for each in misread), default=0.0)


def unused_names(trace: Trace, suspicion: Suspicion) -> None:
    for function in trace.sources:
        read = {each.id for each in names_in(function.tree)}
        defined: list[Syntax] = [*function.parameters, *names_in(function.tree, ast.Store)]
        for name in defined:
            text = name.id if isinstance(name, ast.Name) else name.arg
            if text not in read and not text.startswith("_") and name in trace.probes.kinds:
                suspicion.hints.add(text)
                statement = function.statement_of(name)
                if isinstance(statement, ast.Assign) and name in statement.targets:
                    suspicion.blame("unused", [statement], weights.UNUSED, f"`{text}` is set here, and never read.")


def omitted_arguments(trace: Trace, suspicion: Suspicion) -> None:
    for function, calls in trace.probes.callers.items():
        for call, name in ((each, name) for each in calls for name in function.left_to_default(each)):
            if name not in {each.id for each in names_in(function.tree)}:
                continue
            reason = f"It leaves `{name}` of `{function.tree.name}` at its default."
            caller = trace.sources.owner(call)
            known = {getattr(each, "attr", None) or getattr(each, "arg", None) for each in ast.walk(caller.tree)}
            is_given_elsewhere = any(name not in function.left_to_default(each) for each in calls)
            weight = weights.OMITTED * (1 if is_given_elsewhere or name in known else weights.ALTERNATIVE)
            suspicion.blame("omitted", [trace.slicer.unit_of(call)], weight, reason)


class _Blamer(NamedTuple):
    trace: Trace
    target: Target
    suspicion: Suspicion
    difference: Difference
    loads: list[Used]
    clean: set[Syntax]
    weight: float

    def blame(self) -> None:
        trace, (buffer, extra, missing, shared, _) = self.trace, self.difference
        sites = list({each.node.site: None for each in self.loads})
        addresses, masks = [part for each in sites for part in address_of(each)], [mask_of(each) for each in sites]
        bounds = [header for each in sites for header in trace.slicer.controls(each)]
        selects = self._selects()
        conditions = [argument(each, 0, "condition") if isinstance(each, ast.Call) else each for each in selects]
        on_host = [op.site for op, _ in self.target.own.ops if buffer in op.before]
        if len(extra) and len(missing):
            reads, needs = (trace.elements(buffer, each) for each in (extra, missing))
            reason = f"For {self.target} it reads {reads}, where the reference needs {needs}."
            self._add(addresses + on_host, 1, reason, "the address")
            self._add(
                conditions + bounds,
                1 if self.difference.is_loaded else weights.LONG_SHOT,
                reason,
                "the choice of elements",
            )
        elif len(extra):
            reason = f"{self.target} depends on {trace.elements(buffer, extra)}, and the reference's does not."
            self._add(conditions, 1, reason, "the condition")
            self._add(masks, weights.ALTERNATIVE if conditions else 1, reason, "the mask")
            self._add(bounds, weights.ALTERNATIVE, reason, "the bounds")
            self._add(sites, weights.LONG_SHOT, reason, "")
            self._add(self._whole_reductions(), 1, reason, "")
            if shared and not (conditions or any(masks)):  # Nothing leaves any lane out, so a mask may be missing.
                meetings = own_branch(self.target, {buffer})[1]
                self._add(list(map(trace.slicer.unit_of, meetings)), weights.ALTERNATIVE, reason, "")
            self._add(addresses + on_host, weights.LONG_SHOT, reason, "the address")
            if not shared:  # The input has no part in the right result at all.
                self._add(own_branch(self.target, {buffer})[1], 1, reason, "")
        elif not shared:
            self._blame_ignored()
        else:
            reason = f"For {self.target} the reference also needs {trace.elements(buffer, missing)}"
            self._blame_missing(reason, addresses + on_host, conditions, bounds)

    def _blame_missing(
        self, reason: str, addresses: list[Syntax], conditions: list[Syntax], bounds: list[Syntax]
    ) -> None:
        buffer, missing = self.difference.buffer, self.difference.missing
        if self.difference.is_loaded:
            reason += ", which is loaded but has no effect."
            self._add(conditions, 1, reason, "the condition")
            self._add(
                [mask_of(each.node.site) for each in self.target.own.nodes if each.node.access],
                weights.LONG_SHOT,
                reason,
                "the mask",
            )
            self._add(self._accumulations(), weights.ALTERNATIVE, reason, "")
            self._add(bounds + addresses, weights.LONG_SHOT, reason, "the choice of elements")
        elif masked := [each.site for each in _all_loads(buffer, self.loads) if is_masked_out(each, missing)]:
            self._add([mask_of(each) for each in masked], 1, f"{reason}, which the mask leaves out.", "the mask")
        else:
            reason += ", which is never loaded."
            used = [each.node.access.index[each.adjoint != 0] for each in self.loads if each.node.access]
            positions = np.concatenate([np.zeros(0, np.int64), *used])
            repeats = len(np.unique(positions)) < len(positions)
            self._add(addresses, 1 if repeats or not bounds else weights.ALTERNATIVE, reason, "the address")
            self._add(bounds, weights.ALTERNATIVE if repeats else 1, reason, "the bounds")
            self._add([grid_of(each.step.site) for each in self.loads], weights.LONG_SHOT, reason, "the grid")

    def _selects(self) -> set[Syntax]:
        return {each.node.site for each in self.target.own.nodes if each.node.kind == "select" and each.node.site}

    def _whole_reductions(self) -> list[Syntax]:
        """Returns the reductions that make one number of a whole matrix, and so mix its rows."""
        nodes = (each.node for each in self.target.own.nodes if each.node.value.size == 1 and each.node.operands)
        return [each.site for each in nodes if each.operands[0] and np.squeeze(each.operands[0].value).ndim > 1]

    def _blame_ignored(self) -> None:
        """Blames the lines near an input that the result should depend on, and does not."""
        trace, buffer = self.trace, self.difference.buffer
        reason = f"The reference's {self.target} depends on `{trace.name_of(buffer)}`, and this one does not."
        loads = {
            node.site for step, _, node in trace.accesses() if node.access and step.buffers[node.access.slot] is buffer
        }
        self._add(list(loads), weights.LONG_SHOT, reason, "")
        self._add([mask_of(each) for each in loads], weights.LONG_SHOT, reason, "the mask")
        self._add(
            [header for each in loads for header in trace.slicer.controls(each)],
            weights.LONG_SHOT,
            reason,
            "the bounds",
        )
        self._add(
            [argument(each, 0, "condition") for each in self._selects() if isinstance(each, ast.Call)],
            weights.ALTERNATIVE,
            reason,
            "the condition",
        )
        self._add(self._instead_of_loading(), 1, reason, "")
        for statement in (trace.sources.owner(each).statement_of(each) for each in loads):
            self.suspicion.hints |= {each.id for each in names_in(statement, ast.Store)}

    def _instead_of_loading(self) -> list[Syntax]:
        """Returns the statements that ran in place of a branch which reads the input."""
        trace, found = self.trace, []
        for function in (each for each in trace.sources if each.is_kernel):
            kinds = ((each.arg, trace.probes.kinds.get(each)) for each in function.parameters)
            unread = {name for name, kind in kinds if kind and kind.category == "pointer"}
            unread -= {each.id for each in names_in(function.tree) if each in trace.probes.kinds}
            for branch in (each for each in function.statements if isinstance(each, ast.If)):
                if unread.intersection(each.id for each in names_in(branch)) and branch in trace.probes.ran:
                    found += [each for each in (*branch.body, *branch.orelse) if each in trace.probes.ran] or [branch]
        return [trace.slicer.unit_of(each) for each in found]

    def _accumulations(self) -> list[Syntax]:
        """Returns the assignments in loops, one of which may drop what earlier iterations found."""
        slicer = self.trace.slicer
        units = {
            slicer.unit_of(each.node.site) for each in self.target.own.nodes if each.node.site and not each.node.access
        }
        return [each for each in units if isinstance(each, ast.Assign) and slicer.controls(each)]

    def _add(self, roots: list[Syntax | None], share: float, reason: str, role: str) -> None:
        kind = f"dependence of {self.target} on {id(self.difference.buffer)}"
        self.suspicion.blame(kind, roots, self.weight * share, reason, role, self.clean)


def _difference(buffer: Buffer, own: Array, needed: Array) -> Difference:
    own, needed = np.abs(own), np.abs(needed)
    largest = max(own.max(initial=0), needed.max(initial=0), weights.SIGNIFICANT)
    extra, missing = (
        np.flatnonzero((one > weights.SIGNIFICANT * largest) & (other <= weights.NEGLIGIBLE * one))
        for one, other in ((own, needed), (needed, own))
    )
    return Difference(buffer, extra, missing, int((np.minimum(own, needed) > weights.NEGLIGIBLE * largest).sum()))


def _all_loads(buffer: Buffer, used: list[Used]) -> Iterator[Node]:
    """Yields every load of a buffer by the programs that these are from."""
    for step, program in dict.fromkeys((each.step, each.program) for each in used):
        loads = (each for each in program.nodes if each.kind == "load" and each.site)
        yield from (each for each in loads if each.access and step.buffers[each.access.slot] is buffer)


def _is_loaded(difference: Difference, used: list[Used]) -> bool:
    """Says whether the missing elements are loaded beside those that are used: for an address, in the same tiles."""
    nodes = [each.node for each in used] if len(difference.extra) else _all_loads(difference.buffer, used)
    loaded = [each.access.index[each.access.active] for each in nodes if each.access]
    is_whole = len(difference.extra) and not difference.shared
    return bool(loaded and not is_whole and np.isin(difference.missing, np.concatenate(loaded)).all())
