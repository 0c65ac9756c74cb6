"""Weighs all the evidence on a trace."""

import ast
from collections.abc import Sequence

import numpy as np

from kernelscope.engine.backends.shadow_launch import Line
from kernelscope.engine.localisation import (
    dependence,
    derivatives,
    intermediates,
    memory_faults,
    value_matching,
    weights,
)
from kernelscope.engine.localisation.rounding_shares import rounding_shares
from kernelscope.engine.localisation.suspicion import Suspicion
from kernelscope.engine.localisation.trace import Target, Trace
from kernelscope.engine.tracing.source import Syntax
from kernelscope.schema.dtypes import short_name
from kernelscope.schema.findings import Finding
from kernelscope.schema.formatting import percent

_LEAST_SHARE = 0.02  # of the rounding error


def weigh(trace: Trace, findings: Sequence[Finding]) -> Suspicion:
    """`findings` are those of the guards and of the float64 run, which may know a line already."""
    suspicion = Suspicion(trace)
    for finding in findings:
        if finding.location and (unit := _unit_at(trace, (finding.location.file, finding.location.line))):
            share = weights.LONG_SHOT if finding.cause == "out-of-bounds" else 1  # That is weighed in more detail.
            suspicion.blame("finding", [unit], weights.SEEN * share, finding.summary)
    if any(each.cause == "race" for each in findings) or not (trace.targets or trace.tape.strays):
        memory_faults.conflicting_stores(trace, suspicion)
    memory_faults.stray_accesses(trace, suspicion)
    memory_faults.overwritten_inputs(trace, suspicion)
    if trace.roundings.by_line:
        _weigh_rounding(trace, suspicion)
    else:
        _weigh_logic(trace, suspicion)
    _blame_wrong_forms(trace, suspicion)
    for target in trace.targets:
        reason = f"{target} is computed from it."
        stores = {each.node.site for each in target.own.nodes if each.node.kind == "store"}
        units = dict.fromkeys(trace.slicer.unit_of(each) for each in target.own.sites() - stores if each)
        suspicion.blame("behind", stores, weights.BEHIND * weights.ALTERNATIVE, reason, "the store")
        suspicion.blame("behind", units, weights.BEHIND, reason, "the value")
    ran = [trace.slicer.unit_of(each) for each in trace.probes.ran if not isinstance(each, ast.FunctionDef)]
    suspicion.blame("ran", ran, weights.RAN, "")
    return suspicion


def _weigh_logic(trace: Trace, suspicion: Suspicion) -> None:
    computed = [each for each in trace.targets if not _blame_if_lost(trace, each, suspicion)]
    if trace.subject.plan.loaded.takes_expected_values and not any(
        each.theirs.ops or each.theirs.nodes for each in computed
    ):
        computed = []  # The expected values were only handed over, so nothing shows what they depend on.
    everywhere, misread = intermediates.all_values(trace), []
    right = [set[Syntax]() for _ in computed]
    for target, shown in zip(computed, right, strict=True):
        is_misplaced = intermediates.misplaced_loads(trace, target, suspicion, everywhere)
        weight = dependence.wrong_reads(trace, target, suspicion, weights.CONSEQUENCE if is_misplaced else 1)
        misread.append(is_misplaced or weight >= weights.ONE_SIDED * weights.ALTERNATIVE)
        if not misread[-1]:
            shown |= derivatives.wrong_derivatives(trace, target, suspicion)
    if computed:
        value_matching.mismatches(trace, suspicion, weights.WITH_WRONG_READS if np.mean(misread) >= 0.5 else 1.0)
        suspicion.discount(map(trace.slicer.unit_of, set.intersection(*right)), weights.SHARED_WITH_RIGHT)
    dependence.unused_names(trace, suspicion)
    dependence.omitted_arguments(trace, suspicion)
    memory_faults.negative_indices(trace, suspicion)
    behind_right = trace.slicer.slice(map(trace.slicer.unit_of, trace.behind_right_outputs()))
    suspicion.discount(behind_right, weights.SHARED_WITH_RIGHT)


def _blame_if_lost(trace: Trace, target: Target, suspicion: Suspicion) -> bool:
    """An element that is unwritten or not finite has no derivatives or values to compare."""
    return memory_faults.unwritten(trace, target, suspicion) or memory_faults.nan_origin(trace, target, suspicion)


def _weigh_rounding(trace: Trace, suspicion: Suspicion) -> None:
    if not trace.output:
        return
    if sum(memory_faults.nan_origin(trace, each, suspicion) for each in trace.targets):
        return
    for line, share in rounding_shares(trace.subject, trace.targets[0].element).items():
        if share >= _LEAST_SHARE and (unit := _unit_at(trace, line)):
            reason = f"It causes {percent(share)} of the rounding error in {trace.output}."
            suspicion.blame("rounding", [unit], weights.SEEN * share, reason)
            dtypes = [
                each for each in ast.walk(unit) if getattr(trace.probes.kinds.get(each), "category", "") == "dtype"
            ]
            suspicion.blame("dtype", dtypes, weights.SEEN * share * weights.ALTERNATIVE, reason, "the dtype")


def _blame_wrong_forms(trace: Trace, suspicion: Suspicion) -> None:
    for name, view in trace.tape.outputs.items():
        if right := trace.subject.truth.outputs.get(name):
            own, theirs = (f"{short_name(each.buffer.dtype)} {list(each.shape)}" for each in (view, right))
            if view.shape != right.shape or (own != theirs and not trace.subject.plan.case.any_dtype):
                reason = f"It makes {name} as {own}, where the reference gives {theirs}."
                suspicion.blame("form", [view.buffer.site], weights.SEEN, reason, "the tensor")


def _unit_at(trace: Trace, line: Line) -> Syntax | None:
    statements = (each for function in trace.sources if function.file.path == line[0] for each in function.statements)
    within = [each for each in statements if each.lineno <= line[1] <= (each.end_lineno or 0)]
    return trace.slicer.unit_of(within[-1]) if within else None
