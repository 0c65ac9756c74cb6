"""All the edits of a candidate, likeliest first: by how suspect the place is, and how usual the slip."""

import ast
import heapq
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

from kernelscope.engine.backends.definitions import Replacement, Replacements, key_of
from kernelscope.engine.localisation.suspicion import Suspicion
from kernelscope.engine.localisation.trace import Trace
from kernelscope.engine.repair.expression_edits import Expressions
from kernelscope.engine.repair.phrases import Phrase, replacing
from kernelscope.engine.repair.precision_edits import integer_alternatives, precision_alternatives
from kernelscope.engine.repair.scope import Scope
from kernelscope.engine.repair.statement_edits import statement_alternatives
from kernelscope.engine.tracing.probes import Probes
from kernelscope.engine.tracing.source import Function, Splice, Syntax, names_in

_MOST_USUAL = 0.5  # the highest probability of any one edit
_EVERYWHERE = 0.3  # the factor for an edit that is made wherever the same text stands
_EXCHANGED = 0.06  # the probability that two neighbours in a tuple are swapped
_AT_ONLY_USE = 0.4  # the factor for an edit of a local variable at its only use
_MOST_REPEATS = 4  # places that one edit may change
_LOOKUP = r"[A-Za-z_][\w.]*([(\[]-?\d+[)\]])?"  # a name, or a size or stride of one
_TOKEN = r"\w+|\S"


class Change(NamedTuple):
    function: Function
    node: Syntax
    splices: tuple[Splice, ...]

    @property
    def is_substitution(self) -> bool:
        return isinstance(self.node, ast.Name) and bool(re.fullmatch(_LOOKUP, self.splices[0].text))

    @property
    def added(self) -> str:
        """Returns the tokens that it brings in, by which the same slip is known at another place."""
        old = re.findall(_TOKEN, self.function.file.between(*self.splices[0][:2]))
        return " ".join(sorted((Counter(re.findall(_TOKEN, self.splices[0].text)) - Counter(old)).elements()))


class Edit(NamedTuple):
    changes: tuple[Change, ...]  # all in one file

    @property
    def splices(self) -> list[Splice]:
        return sorted(each for change in self.changes for each in change.splices)

    def replacements(self) -> Replacements:
        functions: dict[Function, list[Splice]] = {}
        for change in self.changes:
            functions.setdefault(change.function, []).extend(change.splices)
        return {function.key: Replacement(function.edited(splices)) for function, splices in functions.items()}

    def together_with(self, other: "Edit") -> "Edit | None":
        both = Edit(self.changes + other.changes)
        apart = all(
            first.stop <= second.start and first.start != second.start
            for first, second in itertools.pairwise(both.splices)
        )
        return both if apart and len({each.function.file for each in both.changes}) == 1 else None


def edits_of(trace: Trace, suspicion: Suspicion) -> Iterator[Edit]:
    weights, order, seen = suspicion.weights(), itertools.count(), set[tuple[Splice, ...]]()

    written = _written_tensors(trace)

    @cache
    def scope(function: Function, statement: Syntax) -> Scope:
        return Scope(function, statement, trace.probes, suspicion.hints, set() if function.is_kernel else written)

    # A node is queued at an upper bound of its edits' priorities, so that few nodes have their edits generated.
    waiting: list[tuple[float, int, Syntax | Callable[[], Edit]]] = []
    for function in (each for each in trace.sources if _is_safe_to_edit(each, trace.probes)):
        for node in function.parents:
            if weight := sum(weights.get(each, 0) for each in (node, *_within_statement(function, node))):
                waiting.append((-weight * _MOST_USUAL, next(order), node))
    heapq.heapify(waiting)
    while waiting:
        priority, _, item = heapq.heappop(waiting)
        if isinstance(item, ast.AST):
            function = trace.sources.owner(item)
            for p, make in _edits_at(trace, scope(function, function.statement_of(item)), item):
                heapq.heappush(waiting, (priority * p / _MOST_USUAL, next(order), make))
        elif (key := tuple((edit := item()).splices)) not in seen:
            seen.add(key)
            yield edit


def _written_tensors(trace: Trace) -> set[str]:
    """Returns the names that host code has for what its kernels write."""
    given: list[Syntax] = []
    for step in trace.tape.launches:
        if kernel := trace.sources.functions.get(key_of(step.launch.function.__code__)):
            names = (
                name for name, view in zip(step.launch.names, step.views, strict=True) if view.buffer in step.after
            )
            given += [each for name in names for each in trace.slicer.arguments(kernel, name)]
    found = {name.id for each in given for name in names_in(each)}
    aliases = (each for function in trace.sources for each in function.statements if isinstance(each, ast.Assign))
    return found | {
        each.value.id for each in aliases if isinstance(each.value, ast.Name) and ast.unparse(each.targets[0]) in found
    }


def _within_statement(function: Function, node: Syntax) -> list[Syntax]:
    statement = function.statement_of(node)
    return (
        []
        if statement is node
        else [*itertools.takewhile(lambda each: each is not statement, function.ancestors(node)), statement]
    )


def _edits_at(trace: Trace, scope: Scope, node: Syntax) -> Iterator[tuple[float, Callable[[], Edit]]]:
    """Yields what makes each edit, since few of them are ever tried."""
    function, probes = scope.function, trace.probes
    if isinstance(node, ast.stmt):
        found = () if trace.roundings.by_line else statement_alternatives(scope, probes, node)
        yield from ((p, partial(Edit, (Change(function, node, splices),))) for p, splices in found)
        return
    is_index = isinstance(function.parents[node], ast.Subscript) and function.is_kernel
    if isinstance(node, ast.Tuple | ast.List) and not (trace.roundings.by_line or is_index):
        for first, second in itertools.pairwise(node.elts):
            pairs = ((first, second), (second, first))
            splices = tuple(Splice(*function.file.span(old), function.file.text(new)) for old, new in pairs)
            yield _EXCHANGED, partial(Edit, (Change(function, node, splices),))
    if not _is_value(node, probes):
        return
    if trace.roundings.by_line:
        alternatives = precision_alternatives(scope, probes, node)
    else:
        logic = Expressions(scope, probes, node).alternatives()
        alternatives = itertools.chain(logic, integer_alternatives(scope, probes, node))
    same = _repeats(function, node, probes)
    # A variable that is read only here is better put right where it is set.
    is_local = isinstance(node, ast.Name) and any(each.id == node.id for each in names_in(function.tree, ast.Store))
    alone = _AT_ONLY_USE if is_local and len(same) == 1 else 1.0
    is_repeated = 1 < len(same) <= _MOST_REPEATS and not probes.kinds[node].constant
    everywhere = _EVERYWHERE if isinstance(node, ast.Name) or node is not same[0] else 1.0
    for p, phrase in alternatives:
        yield p * alone, partial(_replaced, function, [node], phrase)
        adds_stride = "stride" in phrase.text and "stride" not in function.file.text(node)
        if is_repeated and not adds_stride:
            yield p * everywhere, partial(_replaced, function, same, phrase)


def _replaced(function: Function, nodes: list[Syntax], phrase: Phrase) -> Edit:
    return Edit(tuple(Change(function, each, (replacing(function, each, phrase),)) for each in nodes))


def _is_value(node: Syntax, probes: Probes) -> bool:
    """Says whether a node was evaluated. Another target for an assignment could outlive the call."""
    return (
        node in probes.kinds and isinstance(node, ast.expr) and isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
    )


def _repeats(function: Function, node: Syntax, probes: Probes) -> list[Syntax]:
    text, parents = function.file.text, function.parents
    same = [
        each for each in parents if type(each) is type(node) and _is_value(each, probes) and text(each) == text(node)
    ]
    if len(same) > _MOST_REPEATS:  # A name that is used throughout is more likely wrong in one phrase that recurs.
        return [each for each in same if text(parents[each]) == text(parents[node])]
    return same


def _is_safe_to_edit(function: Function, probes: Probes) -> bool:
    """Host code runs in this process, so it must keep nothing between calls, and have no loop that could go on."""
    if function.is_kernel:
        return True
    for node in function.parents:
        if isinstance(node, ast.While | ast.Global | ast.Nonlocal):
            return False
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            kind = probes.kinds.get(node.value)
            if kind and not (kind.category == "tensor" or getattr(node.value, "id", "") == "ctx"):
                return False
    return True
