"""The source of the functions that a call runs, as syntax trees and as text that can be edited."""

import ast
import itertools
import linecache
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from types import CodeType
from typing import Any, NamedTuple

from kernelscope.engine.backends.definitions import FunctionKey, key_of
from kernelscope.engine.backends.shadow_launch import Line
from kernelscope.schema.errors import Location

Syntax = Any  # a node of a syntax tree that has a position
_CLOSING = re.compile(rb"\s*\)")


class Splice(NamedTuple):
    """New text for a range of a file, which counts bytes of UTF-8 as syntax trees do."""

    start: int
    stop: int
    text: str


class SourceFile:
    def __init__(self, path: str) -> None:
        self.path = path
        self.lines = linecache.getlines(path)
        self._data = "".join(self.lines).encode()
        self._starts = [0, *itertools.accumulate(len(each.encode()) for each in self.lines)]
        self.tree = ast.parse("".join(self.lines))

    def span(self, node: Syntax) -> tuple[int, int]:
        return self.line_start(node.lineno) + node.col_offset, self.line_start(node.end_lineno) + node.end_col_offset

    def line_start(self, line: int) -> int:
        return self._starts[line - 1]

    def text(self, node: Syntax) -> str:
        return self.between(*self.span(node))

    def is_bracketed(self, node: Syntax) -> bool:
        start, stop = self.span(node)
        return (
            self._data[max(0, start - 200) : start].rstrip().endswith(b"(")
            and _CLOSING.match(self._data, stop) is not None
        )

    def between(self, start: int, stop: int) -> str:
        return self._data[start:stop].decode(errors="ignore")

    def spliced(self, splices: Iterable[Splice], start: int = 0, stop: int | None = None) -> str:
        parts = []
        for splice in sorted(splices):
            parts += [self.between(start, splice.start), splice.text]
            start = splice.stop
        return "".join([*parts, self.between(start, len(self._data) if stop is None else stop)])


class Function:
    def __init__(self, file: SourceFile, tree: ast.FunctionDef, code: CodeType, is_kernel: bool) -> None:
        self.file, self.tree, self.code, self.is_kernel = file, tree, code, is_kernel
        self.key: FunctionKey = key_of(code)
        self.lines = range(tree.lineno, (tree.end_lineno or 0) + 1)
        arguments = tree.args
        self.parameters = [*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs]
        self.parents: dict[Syntax, Syntax] = {
            child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node) if hasattr(child, "lineno")
        }
        self.parents |= {  # Arguments and comprehensions have no position, and so are no one's parent.
            grandchild: node
            for node in ast.walk(tree)
            for child in ast.iter_child_nodes(node)
            if not hasattr(child, "lineno")
            for grandchild in ast.iter_child_nodes(child)
            if hasattr(grandchild, "lineno")
        }
        self.statements: list[ast.stmt] = list(statements_in(tree))

    def ancestors(self, node: Syntax) -> Iterator[Syntax]:
        while (node := self.parents.get(node)) not in (None, self.tree):
            yield node

    def statement_of(self, node: Syntax) -> Syntax:
        return next((each for each in (node, *self.ancestors(node)) if isinstance(each, ast.stmt)), node)

    def left_to_default(self, call: Syntax) -> list[str]:
        """Returns the parameters for which a call gives no argument."""
        given = self.tree.args
        if not isinstance(call, ast.Call) or any(each.arg is None for each in call.keywords):
            return []
        names = [each.arg for each in given.args]
        is_bound = not self.is_kernel and names[:1] in (["self"], ["cls"], ["ctx"])
        # What is unpacked is taken to fill the parameters that have no default, which it must.
        left = names[max(len(call.args) + is_bound, len(names) - len(given.defaults)) :]
        left += [each.arg for each, default in zip(given.kwonlyargs, given.kw_defaults, strict=True) if default]
        return [name for name in left if name not in {each.arg for each in call.keywords}]

    def edited(self, splices: Iterable[Splice]) -> ast.FunctionDef:
        """Returns the tree after these edits. It shares with the original the statements that they leave alone."""
        file = self.file
        text = file.spliced(splices, file.line_start(self.tree.lineno), file.line_start(self.lines.stop))
        nested = bool(self.tree.col_offset)
        text = ("if 1:" if nested else "") + "\n" * (self.tree.lineno - 1) + text
        parsed: Any = ast.parse(text).body[0]
        tree: ast.FunctionDef = parsed.body[0] if nested else parsed
        self._share(tree, text.split("\n"))
        return tree

    @cached_property
    def _simple_statements(self) -> dict[Any, ast.stmt]:
        lines = [each.removesuffix("\n") for each in self.file.lines]
        return {_as_written(each, lines): each for each in self.statements if not hasattr(each, "body")}

    def _share(self, block: Any, lines: list[str]) -> None:
        for statements in (getattr(block, "body", []), getattr(block, "orelse", [])):
            for at, statement in enumerate(statements):
                if hasattr(statement, "body"):
                    self._share(statement, lines)
                else:
                    statements[at] = self._simple_statements.get(_as_written(statement, lines), statement)


class Sources:
    """The functions of one implementation."""

    def __init__(self) -> None:
        self.functions: dict[FunctionKey, Function] = {}
        self._files: dict[str, SourceFile] = {}
        self._owners: dict[Syntax, Function] = {}

    def add(self, code: CodeType, is_kernel: bool) -> None:
        """Leaves out lambdas, and what is defined within a function that is here already."""
        path, first = key_of(code)
        if any(each.key[0] == path and (first == each.key[1] or first in each.lines) for each in self):
            return
        if path not in self._files:
            self._files[path] = SourceFile(path)
        for tree in ast.walk(self._files[path].tree):
            if isinstance(tree, ast.FunctionDef) and (tree.name, _first_line(tree)) == (code.co_name, first):
                function = self.functions[path, first] = Function(self._files[path], tree, code, is_kernel)
                self._owners |= dict.fromkeys([tree, *function.parents], function)

    def __iter__(self) -> Iterator[Function]:
        return iter(self.functions.values())

    def owner(self, node: Syntax) -> Function:
        return self._owners[node]

    def text(self, node: Syntax) -> str:
        """Returns an expression as it is written, on one line."""
        return " ".join(self.owner(node).file.text(node).split())

    def line_of(self, node: Syntax) -> Line:
        return self.owner(node).file.path, node.lineno

    def texts(self) -> dict[str, str]:
        return {path: "".join(file.lines) for path, file in self._files.items()}

    def location(self, line: Line) -> Location:
        return Location(*line, self._files[line[0]].lines[line[1] - 1].strip())


def statements_in(block: ast.AST) -> Iterator[ast.stmt]:
    """Yields the statements within a block, in the order of the file."""
    for child in ast.iter_child_nodes(block):
        if isinstance(child, ast.stmt):
            yield child
        if not isinstance(child, ast.expr):
            yield from statements_in(child)


def names_in(node: Syntax, context: type = ast.Load) -> list[ast.Name]:
    return [each for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, context)]


def callee_name(node: Syntax) -> str:
    """Returns `load` for `tl.load(...)`, and nothing for what is no call."""
    callee = node.func if isinstance(node, ast.Call) else None
    return str(getattr(callee, "attr", getattr(callee, "id", "")))


def argument(call: Syntax, position: int, name: str) -> Syntax | None:
    named = next((each.value for each in call.keywords if each.arg == name), None)
    return call.args[position] if position < len(call.args) else named


def _first_line(tree: ast.FunctionDef) -> int:
    return min([tree.lineno, *(each.lineno for each in tree.decorator_list)])


def _as_written(statement: Any, lines: list[str]) -> Any:
    return statement.lineno, statement.col_offset, *lines[statement.lineno - 1 : statement.end_lineno]
