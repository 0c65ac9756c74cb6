"""Tells the arithmetic of a Triton kernel from its addressing, where a fault could make an illegal access."""

import ast
from contextlib import suppress

_ACCESSES = ("load", "store", "atomic_add")
_SHAPING = ("make_block_ptr", "advance", "arange", "range", "static_range", "zeros", "reshape", "broadcast_to")


def called(node):
    """Returns the last part of the name that a call calls, or None for any other node."""
    match node:
        case ast.Call(ast.Attribute(attr=name) | ast.Name(name)):
            return name
    return None


class Kernel:
    def __init__(self, source, name, constants):
        """Takes the constants of a launch as text, and leaves out the branches that they turn off."""
        function = next(each for each in ast.walk(ast.parse(source)) if getattr(each, "name", None) == name)
        self._constants = {key: _literal(text) for key, text in constants.items()}
        self._statements = list(self._live(function.body))
        flows = [flow for each in self._statements for flow in _flows(each)]
        addressing = _names(*(part for each in self._statements for part in _addressing(each)))
        self._addresses = _closure(addressing, [(targets, _names(value)) for targets, value in flows])
        loaded = {name for targets, value in flows if _loads(value) for name in targets}
        self._data = _closure(loaded, [(_names(value), targets) for targets, value in flows]) - self._addresses

    def holds_data(self, node):
        return _loads(node) or bool(_names(node) & self._data)

    def value_nodes(self):
        """Yields each expression that no address, mask or branch depends on, with its parent."""
        for statement in self._statements:
            if isinstance(statement, ast.Expr) and called(statement.value) in _ACCESSES:
                yield from _descend(statement.value, statement)
            for targets, value in _flows(statement):
                if not targets & self._addresses:
                    yield from _descend(value, statement)

    def _live(self, statements):
        for each in statements:
            taken = self._decided(each.test) if isinstance(each, ast.If) else None
            if taken is None:
                yield each
                yield from self._live([*getattr(each, "body", ()), *getattr(each, "orelse", ())])
            else:
                yield from self._live(each.body if taken else each.orelse)

    def _decided(self, test):
        with suppress(NameError, TypeError, AttributeError):
            return bool(eval(ast.unparse(test), {"__builtins__": {}}, self._constants))
        return None


def _literal(text):
    with suppress(ValueError, SyntaxError):
        return ast.literal_eval(text)
    return text


def _names(*nodes):
    return {each.id for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name)} - {"tl"}


def _loads(node):
    return any(called(each) == "load" for each in ast.walk(node))


def _flows(statement):
    """Returns the names that a statement assigns, with the value."""
    match statement:
        case ast.Assign(targets, value):
            return [(_names(*targets), value)]
        case ast.AugAssign(target, _, value) | ast.AnnAssign(target, _, ast.expr() as value):
            return [(_names(target), value)]
    return []


def _addressing(statement):
    if isinstance(statement, ast.If | ast.While):
        yield statement.test
    elif isinstance(statement, ast.For):
        yield statement.iter
    else:
        for node in ast.walk(statement):
            if called(node) in _SHAPING:
                yield from node.args
            elif called(node) in _ACCESSES:
                yield from (each for each in (*node.args, *node.keywords) if each not in _values_of(node))


def _values_of(access):
    """Returns what an access stores, or what it loads where it is masked."""
    stored = [] if called(access) == "load" else access.args[1:2]
    return [*stored, *(each for each in access.keywords if each.arg == "other")]


def _closure(names, rules):
    """Adds the second set of each rule whose first set has one of the names, until none is new."""
    names = set(names)
    while new := {name for given, implied in rules if given & names for name in implied} - names:
        names |= new
    return names


def _descend(node, parent):
    if isinstance(node, ast.expr):
        yield node, parent
    if called(node) in _ACCESSES:
        children = _values_of(node)
    elif called(node) in _SHAPING:
        children = []
    elif isinstance(node, ast.Call):
        children = [node.func, *node.args]
    elif isinstance(node, ast.Subscript):
        children = [node.value]
    else:
        children = ast.iter_child_nodes(node)
    for child in children:
        yield from _descend(child, node)
