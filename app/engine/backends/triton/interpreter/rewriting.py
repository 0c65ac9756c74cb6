"""Turns the source of a kernel, or a replacement for it, into a function that the interpreter can run."""

import ast
import copy
import inspect
import textwrap
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any
from weakref import WeakKeyDictionary

from triton.runtime import interpreter

from kernelscope.engine.backends.definitions import Replacement

_NEEDED = ("interpreter_semantic", "_InterpreterComparison")  # by the rewritten source
_trees: WeakKeyDictionary[FunctionType, ast.FunctionDef] = WeakKeyDictionary()


def tree_of(function: FunctionType) -> ast.FunctionDef:
    """Parses a function once, since its file may change while it is in use."""
    if function not in _trees:
        lines, first = inspect.getsourcelines(function)
        tree = ast.increment_lineno(ast.parse(textwrap.dedent("".join(lines))), first - 1).body[0]
        assert isinstance(tree, ast.FunctionDef)
        _trees[function] = tree
    return _trees[function]


def names_of(function: FunctionType) -> dict[str, Any]:
    """Returns what the globals and the free variables that a kernel names hold now."""
    code, known = function.__code__, function.__globals__
    names = {name: known[name] for name in ("tl", *_global_names(code)) if name in known}
    return names | dict(zip(code.co_freevars, (each.cell_contents for each in function.__closure__ or ()), strict=True))


def compiled(function: FunctionType, replacement: Replacement, names: dict[str, Any]) -> Callable[..., Any]:
    """`names` become its globals."""
    tree = _rewritten(replacement.tree)
    tree.decorator_list, tree.returns, tree.args = [], None, _bare(tree.args)
    names |= {name: getattr(interpreter, name, None) for name in _NEEDED} | dict(replacement.names)
    made: dict[str, Any] = {}
    exec(compile(ast.Module([tree], []), function.__code__.co_filename, "exec", dont_inherit=True), names, made)
    result: FunctionType = made[tree.name]
    result.__defaults__, result.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
    result.__annotations__ = function.__annotations__
    return result


def _global_names(code: CodeType) -> list[str]:
    inner = (name for each in code.co_consts if isinstance(each, CodeType) for name in _global_names(each))
    return [*code.co_names, *inner]


def _bare(arguments: ast.arguments) -> ast.arguments:
    """Leaves out annotations and defaults, which were evaluated where the function was defined."""
    positional, plain, named = (
        [ast.copy_location(ast.arg(each.arg), each) for each in group]
        for group in (arguments.posonlyargs, arguments.args, arguments.kwonlyargs)
    )
    return ast.arguments(positional, plain, arguments.vararg, named, [None] * len(named), arguments.kwarg, [])


def _rewritten(statement: Any) -> Any:
    """Returns a copy as the interpreter needs it. A statement that many edits of a function share is done once."""
    if not hasattr(statement, "body"):
        if not hasattr(statement, "rewritten"):
            statement.rewritten = _transformed(statement)
        return statement.rewritten
    block = copy.copy(statement)
    for part in ("body", "orelse"):
        if hasattr(block, part):
            setattr(block, part, [_rewritten(each) for each in getattr(statement, part)])
    if hasattr(block, "test"):
        block.test = _transformed(block.test)
    return block


def _transformed(node: ast.AST) -> Any:
    return ast.fix_missing_locations(interpreter.ASTTransformer().visit(copy.deepcopy(node)))
