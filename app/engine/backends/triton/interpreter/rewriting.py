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
from kernelscope.engine.backends.triton.interpreter import statements

_STATEMENTS = "_kernelscope_statements"
_COMPARISON = "_InterpreterComparison"  # Triton's own rewriting of `a < b < c` names it.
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
    names |= {_STATEMENTS: statements, _COMPARISON: getattr(interpreter, _COMPARISON, None), **replacement.names}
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
        block.test = ast.fix_missing_locations(_call("condition", _transformed(block.test)))
    if hasattr(block, "iter"):
        block.iter = _transformed(block.iter)
    return block


def _transformed(node: ast.AST) -> Any:
    return ast.fix_missing_locations(_Transformer().visit(copy.deepcopy(node)))


def _call(name: str, *arguments: ast.expr) -> ast.expr:
    function = ast.Attribute(ast.Name(_STATEMENTS, ast.Load()), name, ast.Load())
    return ast.copy_location(ast.Call(function, list(arguments), []), arguments[0])


def _deferred(node: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Lambda(ast.arguments([], [], None, [], [], None, []), node), node)


class _Transformer(interpreter.ASTTransformer):
    """Hands to `statements` whatever Python would decide in another way than Triton's code generator."""

    def visit_Assign(self, node: ast.Assign) -> Any:
        if len(node.targets) > 1:
            raise ValueError("Multiple assignments are not supported")
        node.value = _call("unpacked" if isinstance(node.targets[0], ast.Tuple) else "assigned", self.visit(node.value))
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        if node.value and "constexpr" not in ast.unparse(node.annotation):
            node.value = _call("assigned", self.visit(node.value))
            return node
        return self.generic_visit(node)

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        if not isinstance(node.target, ast.Name):
            return self.generic_visit(node)
        value = ast.copy_location(ast.BinOp(ast.Name(node.target.id, ast.Load()), node.op, node.value), node)
        return self.visit_Assign(ast.copy_location(ast.Assign([node.target], value), node))

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        operands = (_deferred(self.visit(each)) for each in node.values)
        return _call("all_of" if isinstance(node.op, ast.And) else "any_of", *operands)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        return _call("negated", self.visit(node.operand)) if isinstance(node.op, ast.Not) else self.generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        return _call(
            "chosen", self.visit(node.test), *(_deferred(self.visit(each)) for each in (node.body, node.orelse))
        )

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        is_read = node.attr == "value" and isinstance(node.ctx, ast.Load)
        return _call("value_of", self.visit(node.value)) if is_read else self.generic_visit(node)
