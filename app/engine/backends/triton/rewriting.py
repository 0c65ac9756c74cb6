"""Turns the source of a kernel, or a replacement for it, into a function that the interpreter can run."""

import ast
import copy
import inspect
import textwrap
from collections.abc import Callable
from types import FunctionType
from typing import Any

from triton.runtime import interpreter

from kernelscope.engine.backends.definitions import Replacement


def tree_of(function: FunctionType) -> ast.FunctionDef:
    lines, first = inspect.getsourcelines(function)
    tree = ast.increment_lineno(ast.parse(textwrap.dedent("".join(lines))), first - 1).body[0]
    assert isinstance(tree, ast.FunctionDef)
    return tree


def names_of(function: FunctionType) -> dict[str, Any]:
    """Returns a copy of all that a kernel can name, with what the rewritten source needs besides."""
    needed = ("interpreter_semantic", "_InterpreterComparison")
    names = {name: getattr(interpreter, name, None) for name in needed}
    return function.__globals__ | dict(inspect.getclosurevars(function).nonlocals) | names


def compiled(function: FunctionType, replacement: Replacement, names: dict[str, Any]) -> Callable[..., Any]:
    tree = _rewritten(replacement.tree)
    tree.decorator_list = []
    names.update(replacement.names)
    made: dict[str, Callable[..., Any]] = {}
    exec(compile(ast.Module([tree], []), function.__code__.co_filename, "exec", dont_inherit=True), names, made)
    return made[tree.name]


def _rewritten(statement: Any) -> Any:
    """Returns a copy as the interpreter needs it. A statement that many edits of a function share is done once."""
    if not hasattr(statement, "body"):
        if not hasattr(statement, "rewritten"):
            statement.rewritten = ast.fix_missing_locations(
                interpreter.ASTTransformer().visit(copy.deepcopy(statement))
            )
        return statement.rewritten
    block = copy.copy(statement)
    for part in ("body", "orelse"):
        if hasattr(block, part):
            setattr(block, part, [_rewritten(each) for each in getattr(statement, part)])
    return block
