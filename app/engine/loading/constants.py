"""The integer constants of a file: those at its top, and those in the functions that make its inputs.

Each is replaced in the syntax tree by a look-up of its size, so what is derived from it follows.
"""

import ast
import copy
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from kernelscope.schema.targets import MODEL_CLASSES

MAKERS = ("get_inputs_dyn_list", "get_inputs")  # Only the first of these that a file has is called.
INIT = "get_init_inputs"
SIZES = "_kernelscope_sizes"  # the global in which a file's code looks its sizes up
_ARITHMETIC = ast.Constant, ast.BinOp, ast.UnaryOp, ast.operator, ast.unaryop
_SEED = re.compile(r"(^|[_.])seed($|_)", re.IGNORECASE)


class Constant(NamedTuple):
    name: str  # `shape[1]` for an element of a tuple
    value: int
    node: ast.expr

    @property
    def variable(self) -> str:
        return self.name.partition("[")[0]


def at_top(tree: ast.Module) -> list[Constant]:
    """Returns the constants at a file's top. Of a name that is given several values, only the last counts."""
    tree.body = [each for statement in tree.body for each in _unchained(statement)]
    found = list(_among(tree.body))
    last = {each.name: each.value for each in found}
    return [each for each in found if each.value == last[each.name] and not each.name.startswith("__")]


def in_makers(tree: ast.Module, taken: Collection[str]) -> list[Constant]:
    """Returns the constants of the functions that make the inputs and the constructor's arguments.

    A name with one value in both is one size. It is qualified, as `get_inputs.N`, if it is `taken` or has two values.
    """
    functions = {each.name: each for each in tree.body if isinstance(each, ast.FunctionDef)}
    maker = next((functions[name] for name in MAKERS if name in functions), None)
    if maker is None:
        return []
    found: list[Constant] = []
    names: dict[tuple[str, int], str] = {}
    for function in filter(None, (maker, functions.get(INIT))):
        for each in _in_function(function):
            is_free = each.variable not in taken and each.name not in names.values()
            name = names.setdefault((each.name, each.value), each.name if is_free else f"{function.name}.{each.name}")
            found.append(each._replace(name=name))
    # A bare number for the constructor's parameter of a size's name must change with that size, or the two disagree.
    bare = _constructor_arguments(tree, functions[INIT]) if INIT in functions else ()
    return found + [each._replace(name=names[key]) for each in bare if (key := (each.name, each.value)) in names]


def substitute(tree: ast.Module, names: dict[ast.expr, str]) -> None:
    class Substitution(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> ast.AST:
            if isinstance(node, ast.expr) and node in names:
                look_up = ast.Subscript(ast.Name(SIZES, ast.Load()), ast.Constant(names[node]), ast.Load())
                return ast.fix_missing_locations(ast.copy_location(look_up, node))
            return self.generic_visit(node)

    Substitution().visit(tree)


def derivations(tree: ast.Module, variables: Collection[str]) -> ast.Module:
    """Returns the assignments at the top of a substituted file by which any of these variables follow its sizes."""
    assignments = [each for each in tree.body if isinstance(each, ast.Assign | ast.AnnAssign | ast.AugAssign)]
    assignments = [each for each in assignments if _stored(each) and _stored(each).keys() <= set(variables)]
    following = {SIZES}
    for each in assignments:
        if any(isinstance(node, ast.Name) and node.id in following for node in ast.walk(each)):
            following.update(_stored(each))
    return ast.Module([each for each in assignments if following & _stored(each).keys()], [])


def _in_function(function: ast.FunctionDef) -> list[Constant]:
    """Returns the variables that only ever hold one integer, which leaves out counters and sums. A seed is no size."""

    class Unchaining(ast.NodeTransformer):
        def visit_Assign(self, node: ast.Assign) -> list[ast.stmt]:
            return _unchained(node)

    nodes = list(ast.walk(Unchaining().visit(function)))
    found, stores = sorted(_among(nodes), key=lambda each: each.node.lineno), _stored(function)
    repeats = Counter((each.name, each.value) for each in found)
    seeding = (each for each in nodes if isinstance(each, ast.Call) and _SEED.search(ast.unparse(each.func)))
    seeds = {each.id for call in seeding for each in call.args if isinstance(each, ast.Name)}
    found = [each for each in found if each.variable not in seeds and not _SEED.search(each.variable)]
    return [each for each in found if repeats[each.name, each.value] == stores[each.variable]]


def _stored(tree: ast.AST) -> Counter[str]:
    """Counts the places that write to each variable, or to an element of it."""
    written = (each for each in ast.walk(tree) if isinstance(getattr(each, "ctx", None), ast.Store))
    variables = (each.value if isinstance(each, ast.Subscript) else each for each in written)
    return Counter(each.id for each in variables if isinstance(each, ast.Name))


def _constructor_arguments(tree: ast.Module, function: ast.FunctionDef) -> Iterator[Constant]:
    """Yields the integers that get_init_inputs returns as bare numbers, under the names of their parameters."""
    classes = {each.name: each for each in tree.body if isinstance(each, ast.ClassDef)}
    methods = (each for name in ("Model", *MODEL_CLASSES) if name in classes for each in classes[name].body)
    constructor = next(
        (each for each in methods if isinstance(each, ast.FunctionDef) and each.name == "__init__"), None
    )
    parameters = [*constructor.args.posonlyargs, *constructor.args.args][1:] if constructor else []
    match function.body[-1]:
        case ast.Return(ast.List(values) | ast.Tuple(values)):
            for parameter, value in zip(parameters, values, strict=False):
                yield from _assigned(ast.Name(parameter.arg), value)
        case ast.Return(ast.Dict(keys, values)):
            for key, value in zip(keys, values, strict=True):
                yield from _assigned(ast.Name(str(key.value)), value) if isinstance(key, ast.Constant) else ()


def _among(nodes: Iterable[ast.AST]) -> Iterator[Constant]:
    for node in nodes:
        match node:
            case ast.Assign(names, value):
                yield from _assigned(names[0], value)
            case ast.AnnAssign(name, _, value) if value:
                yield from _assigned(name, value)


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
    """Yields the value of an integer, or of arithmetic on integers alone, such as 2**14."""
    if not all(isinstance(each, _ARITHMETIC) for each in ast.walk(node)):
        return
    try:
        value = eval(ast.unparse(node))
    except (ValueError, ArithmeticError, TypeError):  # It is raised again, with its line, when the file runs.
        return
    if type(value) is int and abs(value) < 2**63:
        yield Constant(name, value, node)
