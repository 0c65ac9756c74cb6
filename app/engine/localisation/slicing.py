"""Follows an expression back to the statements and arguments that it is made from, across kernels and host code."""

import ast
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cache

from kernelscope.engine.tracing.probes import Probes
from kernelscope.engine.tracing.source import Function, Sources, Syntax, argument, callee_name, names_in
from kernelscope.engine.tracing.tape import Buffer, HostOp, Tape

_LOOPS = (ast.For, ast.While)
_METADATA = frozenset(["shape", "size", "numel", "ndim", "dtype", "device"])
_HANDED_ON = 0.25  # of a definition, for a unit that only passes a value on
_ACCESSES = {"load": 1, "store": 2}  # the position of the mask among the arguments; atomics have it as stores do


class Slicer:
    """A slice is made of units: simple statements, the headers of loops and branches, and the arguments of calls."""

    def __init__(self, sources: Sources, probes: Probes, tape: Tape) -> None:
        self._sources, self._probes = sources, probes
        self._callees: dict[Syntax, list[Function]] = {}
        for function, calls in probes.callers.items():
            for call in calls:
                self._callees.setdefault(call, []).append(function)
        self._writers = _writers_by_load(tape)
        self.made_from = cache(self._made_from)

    def slice(
        self, roots: Iterable[Syntax | None], ends_at: Callable[[Syntax], bool] = lambda _: False
    ) -> dict[Syntax, float]:
        """Returns the roots and the units behind them, each with the number of definitions that lie between."""
        depths = dict.fromkeys(filter(None, roots), 0.0)
        waiting = deque(depths)
        while waiting:
            unit = waiting.popleft()
            for each in self.made_from(unit):
                if each not in depths and not ends_at(each):
                    depths[each] = depths[unit] + (1 if _computes(unit) else _HANDED_ON)
                    waiting.append(each)
        return depths

    def unit_of(self, node: Syntax) -> Syntax:
        statement = self._sources.owner(node).statement_of(node)
        return _header(statement) or statement

    def controls(self, node: Syntax) -> list[Syntax]:
        """Returns the headers that decide whether, and how often, a node is evaluated."""
        function = self._sources.owner(node)
        found = [header for each in function.ancestors(node) if (header := _header(each)) and header is not node]
        for each in function.statements:
            if isinstance(each, ast.If) and each.lineno < node.lineno and isinstance(each.body[-1], ast.Return):
                found.append(each.test)
        if function.is_kernel:
            calls = self._probes.callers.get(function, ())
            found += [header for call in calls if self._sources.owner(call).is_kernel for header in self.controls(call)]
        return found

    def definitions(self, name: ast.Name) -> list[Syntax]:
        """Returns the units that may have given a name the value that it has here."""
        function = self._sources.owner(name)
        use, ancestors = function.statement_of(name), [function.tree, *function.ancestors(name)]
        defining = [(each, unit) for each in function.statements if (unit := self._defined(each, name.id))]
        found: list[Syntax] = []
        last: Syntax = function.tree
        for statement, unit in reversed(defining):
            if statement.lineno < use.lineno:
                found.append(unit)
                encloses = isinstance(statement, ast.For) and statement in ancestors
                if encloses or (_replaces(statement, name.id) and function.parents[statement] in ancestors):
                    last = statement
                    break
        else:
            found += self.arguments(function, name.id)
        for loop in (each for each in ancestors if isinstance(each, _LOOPS) and each.lineno > last.lineno):
            found += [unit for each, unit in defining if use.lineno <= each.lineno <= (loop.end_lineno or 0)]
        return found

    def _made_from(self, unit: Syntax) -> list[Syntax]:
        found: list[Syntax] = []
        for node in self._walk(unit):
            if isinstance(node, ast.Name) and (isinstance(node.ctx, ast.Load) or isinstance(unit, ast.AugAssign)):
                found += self.definitions(node)
            elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
                found += self._attribute_definitions(node)
            elif isinstance(node, ast.Call):
                returns = (each for callee in self._callees.get(node, ()) for each in callee.statements)
                found += [each for each in returns if isinstance(each, ast.Return) and each in self._probes.ran]
                found += map(self.unit_of, self._writers.get(node, ()))
        if isinstance(unit, ast.stmt):
            branches = (each for each in self._sources.owner(unit).ancestors(unit) if isinstance(each, ast.If))
            found += [each.test for each in branches]
        return found

    def _walk(self, node: Syntax) -> Iterator[Syntax]:
        """Stops at a tensor's shape and the like, which owe nothing to how its values were made."""
        if isinstance(node, ast.Attribute) and node.attr in _METADATA:
            return
        yield node
        for child in ast.iter_child_nodes(node):
            yield from self._walk(child)

    def _defined(self, statement: Syntax, name: str) -> Syntax | None:
        """Returns the unit by which a statement that has run sets or changes a name."""
        if statement not in self._probes.ran:
            return None
        match statement:
            case ast.For(target, counted):
                return counted if any(each.id == name for each in names_in(target, ast.Store)) else None
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(targets) == len(values):
                return next((value for each, value in zip(targets, values, strict=True) if _base(each) == name), None)
            case ast.Assign(targets):
                parts = (part for each in targets for part in getattr(each, "elts", [each]))
                return statement if name in map(_base, parts) else None
            case ast.AugAssign(target) | ast.AnnAssign(target):
                return statement if _base(target) == name else None
            case ast.Expr(ast.Call(ast.Attribute(owner, method))) if method.endswith("_"):
                return statement if _base(owner) == name else None
        return None

    def arguments(self, function: Function, name: str) -> Iterator[Syntax]:
        """Yields what the callers of a function give for a parameter."""
        names = [each.arg for each in function.parameters]
        if name not in names:
            return
        # The caller of a method, or of an autograd function, does not give the first.
        position = names.index(name) - (not function.is_kernel and names[0] in ("self", "cls", "ctx"))
        for call in self._probes.callers.get(function, ()) if position >= 0 else ():
            starred = [each for each in call.args[: position + 1] if isinstance(each, ast.Starred)]
            if given := argument(call, len(call.args) if starred else position, name):
                yield given
            elif starred:
                yield from call.args[call.args.index(starred[0]) : position + 1]

    def _attribute_definitions(self, node: ast.Attribute) -> Iterator[Syntax]:
        if not isinstance(node.value, ast.Name):
            return
        for statement in (each for function in self._sources for each in function.statements):
            if node.attr == "saved_tensors" and callee_name(getattr(statement, "value", None)) == "save_for_backward":
                yield statement
            elif isinstance(statement, ast.Assign):
                stored = (each for target in statement.targets for each in ast.walk(target))
                if any(isinstance(each, ast.Attribute) and each.attr == node.attr for each in stored):
                    yield statement


def address_of(access: Syntax) -> list[Syntax]:
    """Returns the expressions that say where a load or a store goes."""
    if not isinstance(access, ast.Call):
        return [access]
    if isinstance(access.func, ast.Attribute) and isinstance(access.args[:1] and access.args[0], ast.List):
        return [access.func.value, access.args[0]]  # It goes through a descriptor.
    return [argument(access, 0, "pointer") or access]


def mask_of(access: Syntax) -> Syntax | None:
    return argument(access, _ACCESSES.get(callee_name(access), 2), "mask") if isinstance(access, ast.Call) else None


def grid_of(launch: Syntax | None) -> Syntax | None:
    return launch.func.slice if isinstance(launch, ast.Call) and isinstance(launch.func, ast.Subscript) else None


def _computes(unit: Syntax) -> bool:
    return any(isinstance(each, ast.BinOp | ast.Compare | ast.AugAssign) for each in ast.walk(unit))


def _header(statement: Syntax) -> Syntax | None:
    if isinstance(statement, ast.For):
        return statement.iter
    return statement.test if isinstance(statement, ast.If | ast.While) else None


def _base(target: Syntax) -> str | None:
    """Returns `x` for `x`, `x[i]` and `*x`."""
    while isinstance(target, ast.Subscript | ast.Starred):
        target = target.value
    return target.id if isinstance(target, ast.Name) else None


def _replaces(statement: Syntax, name: str) -> bool:
    is_plain = isinstance(statement, ast.Assign | ast.AnnAssign)
    return is_plain and any(each.id == name for each in names_in(statement, ast.Store))


def _writers_by_load(tape: Tape) -> dict[Syntax, set[Syntax]]:
    """Returns for each load of integers, which may be addresses, where its buffer was written."""
    written: dict[Buffer, set[Syntax]] = {}
    found: dict[Syntax, set[Syntax]] = {}
    for step in tape.steps:
        if isinstance(step, HostOp):
            for buffer in step.after if step.site else ():
                written.setdefault(buffer, set()).add(step.site)
            continue
        accesses = {
            (node.site, node.kind, node.access.slot) for each in step.programs for node in each.nodes if node.access
        }
        for site, kind, slot in sorted(accesses, key=lambda each: each[1] != "load"):
            if site and not (buffer := step.buffers[slot]).dtype.is_floating_point:
                if kind == "load":
                    found.setdefault(site, set()).update(written.get(buffer, ()))
                else:
                    written.setdefault(buffer, set()).add(site)
    return found
