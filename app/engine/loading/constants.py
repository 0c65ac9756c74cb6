"""The integer constants at the top of a file. They are changed in its syntax tree, so derived ones follow."""

import ast
import copy
from collections.abc import Iterator
from typing import NamedTuple

_ARITHMETIC = ast.Constant, ast.BinOp, ast.UnaryOp, ast.operator, ast.unaryop


class Constant(NamedTuple):
    name: str  # `shape[1]` for an element of a tuple
    value: int
    node: ast.expr


def find(tree: ast.Module) -> list[Constant]:
    """Returns a file's constants. Of a name that is given several values, only the last counts."""
    found: list[Constant] = []
    tree.body = [each for statement in tree.body for each in _unchained(statement)]
    for statement in tree.body:
        match statement:
            case ast.Assign(names, value):
                found += _assigned(names[0], value)
            case ast.AnnAssign(name, _, value) if value:
                found += _assigned(name, value)
    last = {each.name: each.value for each in found}
    return [each for each in found if each.value == last[each.name] and not each.name.startswith("__")]


def substitute(tree: ast.Module, values: dict[ast.expr, int]) -> ast.Module:
    class Substitution(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> ast.AST:
            if isinstance(node, ast.expr) and node in values:
                return ast.copy_location(ast.Constant(values[node]), node)
            return self.generic_visit(node)

    Substitution().visit(tree)
    return tree


def _unchained(statement: ast.stmt) -> list[ast.stmt]:
    """Splits `height = width = 32`, so that each name gets a number of its own."""
    match statement:
        case ast.Assign(names, value) if len(names) > 1 and list(_integer("", value)):
            return [ast.copy_location(ast.Assign([name], copy.deepcopy(value)), statement) for name in names]
    return [statement]


def _assigned(target: ast.expr, value: ast.expr) -> Iterator[Constant]:
    match target, value:
        case ast.Tuple(names) | ast.List(names), ast.Tuple(values) | ast.List(values) if len(names) == len(values):
            for name, each in zip(names, values, strict=True):
                yield from _assigned(name, each)
        case ast.Name(name), ast.Tuple(values) | ast.List(values) if len(values) <= 8:  # A longer one is no shape.
            for position, each in enumerate(values):
                yield from _integer(f"{name}[{position}]", each)
        case ast.Name(name), _:
            yield from _integer(name, value)


def _integer(name: str, node: ast.expr) -> Iterator[Constant]:
    """Returns the value of an integer, or of arithmetic on integers alone, such as 2**14."""
    if not all(isinstance(each, _ARITHMETIC) for each in ast.walk(node)):
        return
    try:
        value = eval(ast.unparse(node))
    except (ValueError, ArithmeticError, TypeError):  # It is raised again, with its line, when the file runs.
        return
    if type(value) is int and abs(value) < 2**63:
        yield Constant(name, value, node)
