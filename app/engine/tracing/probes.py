"""Instruments functions, to learn each op's expression, and the values that each expression takes."""

import ast
import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from kernelscope.engine.backends.definitions import Replacement, Replacements
from kernelscope.engine.backends.interpretation import KernelValue
from kernelscope.engine.backends.program_tape import ProgramTape
from kernelscope.engine.common.torch_internals import without_function_modes
from kernelscope.engine.tracing.source import Function, Sources, Syntax, names_in

_NAME = "_kernelscope_probe"
_COMPUTING = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.BoolOp, ast.Call, ast.Subscript, ast.Attribute, ast.IfExp)
_ASSIGNING = (ast.Assign, ast.AugAssign, ast.AnnAssign)
_LEFT_ALONE = (ast.JoinedStr, ast.arguments, ast.pattern, ast.ClassDef)
_ALWAYS_READ = 4  # of an expression's evaluations. Later ones are read ever more rarely


@dataclass
class Kind:
    """What an expression was seen to be."""

    category: str  # "int", "float", "bool", "pointer", "tensor" in host code, "dtype" or "other"
    shape: tuple[int, ...] = ()
    dtype: str = ""
    constant: bool = False  # It is known when a kernel is compiled.
    values: set[Any] = field(default_factory=set)  # some that a scalar took
    count: int = 0


class Assignment(NamedTuple):
    statement: Syntax
    name: str
    step: int
    value: KernelValue


class Probes:
    def __init__(self, sources: Sources, watched: int = -1) -> None:
        """Keeps the variables of the program that has `watched` others before it, in all the launches of the call."""
        self.kinds: dict[Syntax, Kind] = {}
        self.ran: set[Syntax] = set()  # statements
        self.callers: dict[Function, dict[ast.Call, None]] = {}
        self.programs: list[ProgramTape] = []  # since it was last cleared
        self.assignments: list[Assignment] = []
        self.steps: list[dict[Syntax, str]] = [{}]  # for each iteration, what the loops that are open have counted to
        self._sources, self._watched = sources, watched
        self._nodes: list[Syntax] = []
        self._stack: list[int] = []
        self._describe: Callable[[Any], KernelValue | None] | None = None
        self._watching = False
        self._loops: dict[Syntax, str] = {}
        self._names: dict[int, list[Any]] = {}
        self.replacements: Replacements = {
            each.key: Replacement(self._instrumented(each.tree), {_NAME: self}) for each in sources
        }

    def site(self) -> Syntax | None:
        return self._nodes[self._stack[-1]] if self._stack else None

    def begin(self, program: ProgramTape, describe: Callable[[Any], KernelValue | None]) -> None:
        self.programs.append(program)
        self._describe, self._watching = describe, self._watched == 0
        self._watched -= 1

    def end(self) -> None:
        self._describe, self._watching = None, False

    # The instrumented code calls the rest.

    def enter(self, number: int) -> int:
        self._stack.append(number)
        return number

    def leave(self, number: int, value: Any) -> Any:
        while self._stack and self._stack.pop() != number:  # An exception may have left others behind.
            pass
        return self.read(number, value)

    def read(self, number: int, value: Any) -> Any:
        self._note(self._nodes[number], value)
        return value

    def bound(self, number: int, *values: Any) -> None:
        """Is called after an assignment, and at the top of a loop's or a function's body."""
        statement = self._nodes[number]
        self.ran.add(statement)
        if isinstance(statement, ast.FunctionDef):
            calls = (self._nodes[each] for each in reversed(self._stack))
            if call := next((each for each in calls if isinstance(each, ast.Call)), None):
                self.callers.setdefault(self._sources.owner(statement), {})[call] = None
        elif isinstance(statement, ast.For | ast.While):
            self._iterate(statement, values)
        else:
            while self._stack and self._stack.pop() != number:
                pass
        for name, value in zip(self._names[number], values, strict=True):
            self._note(name, value)
            if self._watching and self._describe and (described := self._describe(value)):
                text = name.arg if isinstance(name, ast.arg) else name.id
                where = name if isinstance(name, ast.arg) else statement
                self.assignments.append(Assignment(where, text, len(self.steps) - 1, described))

    def reach(self, number: int) -> None:
        self.ran.add(self._nodes[number])

    def finish(self, number: int) -> None:
        self._loops.pop(self._nodes[number], None)

    def _iterate(self, loop: Syntax, values: tuple[Any, ...]) -> None:
        if not (self._watching and self._describe):
            return
        counted = self._describe(values[0]) if values else None
        # An inner loop's first iteration belongs to the step that the outer one has just begun.
        is_new = loop in self._loops or not self._loops or self.steps[-1] != self._loops
        self._loops[loop] = f"{ast.unparse(loop.target)} = {counted.data}" if counted else f"line {loop.lineno}"
        self.steps[len(self.steps) - (not is_new) :] = [dict(self._loops)]

    def _note(self, node: Syntax, value: Any) -> None:
        kind = self.kinds.get(node)
        if kind and (count := kind.count + 1) > _ALWAYS_READ and count & (count + 1):
            kind.count = count
            return
        seen = _kernel_kind(self._describe(value), value) if self._describe else _host_kind(value)
        kind = self.kinds.setdefault(node, seen)
        kind.values |= seen.values
        kind.count += 1

    def _number(self, node: Syntax) -> ast.expr:
        self._nodes.append(node)
        return ast.Constant(len(self._nodes) - 1)

    def _instrumented(self, tree: ast.FunctionDef) -> ast.FunctionDef:
        made: ast.FunctionDef = ast.fix_missing_locations(self._statement(tree)[0])
        return made

    def _statement(self, node: Syntax) -> list[Syntax]:
        made, number = self._copy(node), self._number(node)
        names: list[Any] = []
        if isinstance(node, ast.FunctionDef):
            names = [*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs]
        elif isinstance(node, (*_ASSIGNING, ast.For)) and getattr(node, "value", True):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            names = [name for each in targets for name in names_in(each, ast.Store)]
        self._names[len(self._nodes) - 1] = names
        values = [ast.Name(getattr(each, "id", None) or each.arg, ast.Load()) for each in names]
        bound = ast.copy_location(ast.Expr(_call("bound", number, *values)), node)

        def told(method: str) -> Syntax:
            return ast.copy_location(ast.Expr(_call(method, number)), node)

        if isinstance(node, _ASSIGNING):
            return [told("enter"), made, bound]
        if isinstance(node, ast.FunctionDef | ast.For | ast.While):
            made.body = [bound, *made.body]
            return [made] if isinstance(node, ast.FunctionDef) else [told("reach"), made, told("finish")]
        return [made] if isinstance(node, ast.Global | ast.Nonlocal) else [told("reach"), made]

    def _expression(self, node: Syntax, is_callee: bool = False) -> Syntax:
        made = self._copy(node)
        if is_callee or not isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
            return made
        if isinstance(node, _COMPUTING):
            return ast.copy_location(_call("leave", _call("enter", self._number(node)), made), node)
        if isinstance(node, ast.Name | ast.Constant) and not isinstance(getattr(node, "value", 0), str):
            return ast.copy_location(_call("read", self._number(node), made), node)
        return made

    def _copy(self, node: Syntax) -> Syntax:
        if isinstance(node, _LEFT_ALONE):
            return copy.deepcopy(node)
        fields = {}
        for name, value in ast.iter_fields(node):
            if name in ("annotation", "returns", "decorator_list"):
                fields[name] = value
            elif isinstance(value, list):
                fields[name] = [made for each in value for made in self._children(each)]
            else:
                fields[name] = self._expression(value, True) if name == "func" else self._children(value)[0]
        return ast.copy_location(type(node)(**fields), node)

    def _children(self, node: Any) -> list[Any]:
        if isinstance(node, ast.stmt):
            return self._statement(node)
        return [self._expression(node) if isinstance(node, ast.AST) else node]


def _call(method: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(ast.Attribute(ast.Name(_NAME, ast.Load()), method, ast.Load()), list(arguments), [])


def _kernel_kind(described: KernelValue | None, value: Any) -> Kind:
    if described is None:
        return Kind("dtype" if type(value).__name__ == "dtype" else "other")
    data, dtype = described.data, described.dtype
    category = "pointer" if dtype[0] == "*" else "bool" if dtype == "int1" else "int" if "int" in dtype else "float"
    values = {data.item()} if not data.ndim and category != "pointer" else set()
    return Kind(category, data.shape, dtype, described.constant, values)


def _host_kind(value: Any) -> Kind:
    # isinstance would call the user's __getattribute__, which has probes in it too.
    if issubclass(type(value), torch.Tensor):
        with without_function_modes():
            return Kind("tensor", tuple(value.shape), str(value.dtype), values={value.is_contiguous()})
    if type(value) in (bool, int, float):
        return Kind(type(value).__name__, values={value})
    return Kind("dtype" if type(value) is torch.dtype else "other")
