"""Edits of whole statements: one that is out of place, one too many, or one that should add and not assign."""

import ast
import textwrap
from collections.abc import Iterator

from kernelscope.engine.repair.phrases import OPERATORS
from kernelscope.engine.repair.scope import Scope
from kernelscope.engine.tracing.probes import Probes
from kernelscope.engine.tracing.source import Function, Splice, Syntax, names_in

Alternatives = Iterator[tuple[float, tuple[Splice, ...]]]
_FARTHEST_MOVE = 4  # statements


def statement_alternatives(scope: Scope, probes: Probes, statement: Syntax) -> Alternatives:
    function, file = scope.function, scope.function.file
    parent = function.parents[statement]
    block = next((each for part in ("body", "orelse") if statement in (each := getattr(parent, part, []))), None)
    if block is None or hasattr(statement, "body") or not _stands_alone(function, statement):
        return
    at, removal = block.index(statement), Splice(*_lines(function, statement), "")
    if len(block) > 1 and not isinstance(statement, ast.Return):
        is_update = isinstance(statement, ast.AugAssign | ast.Expr) or _sets(statement) & _reads(statement)
        yield 0.06 if is_update else 0.005, (removal,)
    yield from _assignments(function, statement)
    for distance in range(1, _FARTHEST_MOVE + 1):
        for other, end in ((at + distance, 1), (at - distance, 0)):
            # Exchanging two neighbours is found from the first of them, unless that one is a block.
            is_new = 0 <= other < len(block) and (other != at - 1 or hasattr(block[other], "body"))
            if is_new and _interact(statement, block[other]):
                yield 0.1 / distance, (removal, _inserted(function, statement, block[other], end))
    for loop in (each for each in block[max(at - 2, 0) : at + 3] if isinstance(each, ast.For)):
        end = int(loop.lineno < statement.lineno)
        yield 0.04, (removal, _inserted(function, statement, loop.body[-end], end))
    if isinstance(parent, ast.For | ast.If) and len(block) > 1:
        yield from ((0.03, (removal, _inserted(function, statement, parent, end))) for end in (0, 1))
    if function.is_kernel and isinstance(statement, ast.Assign) and parent is function.tree:
        kind = probes.kinds.get(target := statement.targets[0])
        if kind and kind.category == "int" and not kind.shape and any(each < 0 for each in kind.values):
            indent = " " * statement.col_offset  # A negative index often marks padding.
            yield (
                0.5,
                (Splice(removal.stop, removal.stop, f"{indent}if {file.text(target)} < 0:\n{indent}    return\n"),),
            )


def _assignments(function: Function, statement: Syntax) -> Alternatives:
    file = function.file
    if isinstance(statement, ast.AugAssign):
        target, old = statement.target, f"{OPERATORS[type(statement.op)][0]}="
        others = {"=": 0.03, "+=": 0.04, "-=": 0.03, "*=": 0.02, "/=": 0.02}
    elif isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name | ast.Subscript):
        target, old = statement.targets[0], "="
        earlier = {each.id for each in names_in(function.tree, ast.Store) if each.lineno < statement.lineno}
        others = {"+=": 0.25, "*=": 0.01} if not isinstance(target, ast.Name) or target.id in earlier else {}
    else:
        return
    start, stop = file.span(target)[1], file.span(statement.value)[0]
    for new, p in others.items():
        if new != old:
            yield p, (Splice(start, stop, file.between(start, stop).replace(old, new, 1)),)


def _lines(function: Function, statement: Syntax) -> tuple[int, int]:
    return function.file.line_start(statement.lineno), function.file.line_start(statement.end_lineno + 1)


def _stands_alone(function: Function, statement: Syntax) -> bool:
    return not function.file.between(_lines(function, statement)[0], function.file.span(statement)[0]).strip()


def _inserted(function: Function, statement: Syntax, beside: Syntax, after: int) -> Splice:
    file, at = function.file, _lines(function, beside)[after]
    indent = file.between(_lines(function, beside)[0], file.span(beside)[0])
    return Splice(at, at, textwrap.indent(textwrap.dedent(file.between(*_lines(function, statement))), indent))


def _sets(statement: Syntax) -> set[str]:
    return {each.id for each in names_in(statement, ast.Store)}


def _reads(statement: Syntax) -> set[str]:
    return {each.id for each in names_in(statement)} - {"tl", "torch"}


def _interact(first: Syntax, second: Syntax) -> bool:
    """Says whether the order of two statements can matter."""
    writes = any(isinstance(each, ast.Expr) for each in (first, second)) and _reads(first) & _reads(second)
    return bool(writes or _sets(first) & (_reads(second) | _sets(second)) or _sets(second) & _reads(first))
