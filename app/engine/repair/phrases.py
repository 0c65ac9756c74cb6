"""Pieces of source that can be put together without changing how they parse."""

import ast
from typing import Any, NamedTuple

from kernelscope.engine.tracing.source import Function, Splice, Syntax

# Python's levels of precedence, loosest first.
CONDITIONAL, LOGICAL, COMPARISON, OR, XOR, AND, SHIFT, SUM, PRODUCT, UNARY, POWER, ATOM = range(12)
OPERATORS: dict[type, tuple[str, int]] = {
    ast.Add: ("+", SUM),
    ast.Sub: ("-", SUM),
    ast.Mult: ("*", PRODUCT),
    ast.Div: ("/", PRODUCT),
    ast.FloorDiv: ("//", PRODUCT),
    ast.Mod: ("%", PRODUCT),
    ast.MatMult: ("@", PRODUCT),
    ast.Pow: ("**", POWER),
    ast.LShift: ("<<", SHIFT),
    ast.RShift: (">>", SHIFT),
    ast.BitAnd: ("&", AND),
    ast.BitXor: ("^", XOR),
    ast.BitOr: ("|", OR),
    ast.Lt: ("<", COMPARISON),
    ast.LtE: ("<=", COMPARISON),
    ast.Gt: (">", COMPARISON),
    ast.GtE: (">=", COMPARISON),
    ast.Eq: ("==", COMPARISON),
    ast.NotEq: ("!=", COMPARISON),
}
_LEVELS = dict(OPERATORS.values())


class Phrase(NamedTuple):
    text: str
    level: int = ATOM

    def __str__(self) -> str:
        return self.text

    def at(self, level: int) -> str:
        return self.text if self.level >= level else f"({self.text})"

    def op(self, operator: str, other: "Phrase | str") -> "Phrase":
        other, level = Phrase(other) if isinstance(other, str) else other, _LEVELS[operator]
        return Phrase(f"{self.at(level + (level == COMPARISON))} {operator} {other.at(level + 1)}", level)

    def then(self, suffix: str) -> "Phrase":
        return Phrase(self.at(ATOM) + suffix)

    def prefixed(self, operator: str) -> "Phrase":
        return Phrase(operator + self.at(UNARY), UNARY)


def phrase_of(function: Function, node: Syntax) -> Phrase:
    return Phrase(function.file.text(node), _level(node))


def replacing(function: Function, node: Syntax, phrase: Phrase) -> Splice:
    file, (start, stop) = function.file, function.file.span(node)
    is_operand = isinstance(function.parents[node], ast.BinOp | ast.UnaryOp | ast.Compare)
    if is_operand and phrase.level == ATOM and file.between(start - 1, start) + file.between(stop, stop + 1) == "()":
        return Splice(start - 1, stop + 1, phrase.text)  # The brackets are no longer needed.
    return Splice(start, stop, phrase.at(CONDITIONAL if file.is_bracketed(node) else _needed(function, node)))


def _level(node: Syntax) -> int:
    if isinstance(node, ast.BinOp):
        return OPERATORS[type(node.op)][1]
    if isinstance(node, ast.UnaryOp):
        return LOGICAL if isinstance(node.op, ast.Not) else UNARY
    levels: dict[Any, int] = {ast.Compare: COMPARISON, ast.BoolOp: LOGICAL, ast.IfExp: CONDITIONAL}
    return levels.get(type(node), ATOM)


def _needed(function: Function, node: Syntax) -> int:
    """Returns the loosest level that can stand in a node's place without brackets."""
    parent = function.parents[node]
    if isinstance(parent, ast.BinOp):
        return _level(parent) + (node is parent.right or isinstance(parent.op, ast.Pow))
    if isinstance(parent, ast.Attribute | ast.Subscript) and node is parent.value:
        return ATOM
    return _level(parent) + 1 if isinstance(parent, ast.UnaryOp | ast.Compare | ast.BoolOp | ast.IfExp) else CONDITIONAL
