"""Adds up the evidence against each part of the source, and ranks the lines."""

import ast
from collections.abc import Callable, Iterable
from typing import NamedTuple

from kernelscope.engine.backends.shadow_launch import Line
from kernelscope.engine.localisation import weights
from kernelscope.engine.localisation.trace import Trace
from kernelscope.engine.tracing.source import Syntax, callee_name

# What nearly every kernel has, and nearly none gets wrong.
_BOILERPLATE = "program_id num_programs arange range static_range to zeros float len contiguous empty empty_like"


class Blame(NamedTuple):
    weight: float
    reason: str


class Suspicion:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._blames: dict[Syntax, dict[str, Blame]] = {}  # for each unit, the most that each kind of evidence says
        self._discounts: dict[Syntax, float] = {}
        self.hints: set[str] = set()  # names that a fix is likely to use

    def blame(
        self,
        kind: str,
        roots: Iterable[Syntax | None],
        weight: float,
        reason: str,
        role: str = "",
        clean: Iterable[Syntax] = (),
        ends_at: Callable[[Syntax], bool] = lambda _: False,
    ) -> None:
        """Blames expressions and, given their `role`, what they are made from. `clean` units serve right ones too."""
        trace, clean = self._trace, set(clean)
        for root in filter(None, roots):
            depths = trace.slicer.slice([root], ends_at) if role else {root: 0}
            for unit, depth in depths.items():
                share = weights.EACH_DEFINITION**depth * (weights.SHARED_WITH_RIGHT if depth and unit in clean else 1)
                text = self._passed_on(unit, root, role, reason) if depth else reason
                known = self._blames.setdefault(unit, {})
                known[kind] = max(known.get(kind, Blame(0, "")), Blame(weight * share, text))

    def discount(self, units: Iterable[Syntax], factor: float) -> None:
        for unit in units:
            self._discounts[unit] = min(self._discounts.get(unit, 1.0), factor)

    def strongest(self, kind: str) -> float:
        return max((each[kind].weight for each in self._blames.values() if kind in each), default=0.0)

    def weights(self) -> dict[Syntax, float]:
        """Returns a weight for each unit, which holds for all the expressions within it."""
        unit_of = self._trace.slicer.unit_of
        return {
            unit: sum(each.weight for each in blames.values())
            * self._discounts.get(unit, self._discounts.get(unit_of(unit), 1.0) if unit_of(unit) is unit else 1.0)
            for unit, blames in self._blames.items()
        }

    def lines(self) -> dict[Line, Blame]:
        """Returns the lines, most suspect first."""
        found: dict[Line, list[Blame]] = {}
        for unit, weight in self.weights().items():
            # Of equal evidence the first is told, which is that of the worst element.
            reason = max(self._blames[unit].values(), key=lambda each: round(each.weight, 3)).reason
            blame = Blame(weight * _prior(unit), reason)
            found.setdefault(self._trace.sources.line_of(unit), []).append(blame)
        totals = {line: _together(blames) for line, blames in found.items()}
        return dict(sorted(totals.items(), key=lambda each: (-each[1].weight, each[0])))

    def _passed_on(self, unit: Syntax, root: Syntax, role: str, reason: str) -> str:
        trace = self._trace
        what = trace.label(unit.value if isinstance(unit, ast.Assign) else unit)
        what = "What it returns" if isinstance(unit, ast.Return) else what
        return f"{what} goes into {role} on line {root.lineno}. {reason}"


def _together(blames: list[Blame]) -> Blame:
    first, *rest = sorted(blames, reverse=True)
    return Blame(first.weight + weights.FURTHER_ON_LINE * sum(each.weight for each in rest[:1]), first.reason)


def _prior(unit: Syntax) -> float:
    """Returns how much there is to get wrong in a unit, from nothing but a name to a few operators."""
    halves = 2 if isinstance(unit, ast.AugAssign) else 0
    for node in ast.walk(unit):
        name = callee_name(node)
        if isinstance(getattr(node, "op", None), ast.Add) or name in ("load", "store", "stride"):
            halves += 1
        elif isinstance(node, ast.Compare) and not isinstance(node.comparators[0], ast.Name | ast.Constant):
            halves += 5  # Two indices are easier to misalign than an index and its bound.
        elif isinstance(node, ast.BinOp | ast.Compare | ast.BoolOp | ast.IfExp | ast.Call):
            halves += 0 if name in _BOILERPLATE.split() else 2
    return weights.BY_OPERATORS[min(halves, len(weights.BY_OPERATORS) - 1)]
