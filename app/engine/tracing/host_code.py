"""Finds the Python functions that a call runs, and puts other definitions in their place for a while."""

import ast
import copy
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, FrameType, FunctionType
from typing import Any

from kernelscope.engine.backends.definitions import FunctionKey, Replacements, key_of
from kernelscope.engine.backends.hooks import Hooks
from kernelscope.engine.backends.shadow_launch import is_kernel_source

Called = dict[CodeType, str]  # each with the name of its module


@contextmanager
def noting_calls(called: Called) -> Iterator[None]:
    def note(frame: FrameType, *_: Any) -> None:
        if frame.f_code not in called and is_kernel_source(frame.f_code.co_filename):
            called[frame.f_code] = str(frame.f_globals.get("__name__"))

    with trace_function(note):
        yield


@contextmanager
def trace_function(function: Any) -> Iterator[None]:
    before = sys.gettrace()
    sys.settrace(function)
    try:
        yield
    finally:
        sys.settrace(before)


class HostCode:
    """Swaps only code objects, so that decorators, bound methods and imported names all see the change."""

    def __init__(self, codes: list[CodeType]) -> None:
        self._functions: dict[FunctionKey, list[FunctionType]] = {}
        for each in gc.get_referrers(*codes) if codes else ():
            if type(each) is FunctionType and each.__code__ in codes:
                self._functions.setdefault(key_of(each.__code__), []).append(each)

    @contextmanager
    def replaced(self, replacements: Replacements) -> Iterator[None]:
        with Hooks() as hooks:
            for key in replacements.keys() & self._functions.keys():
                code = None
                for function in self._functions[key]:
                    code = code or _compiled(replacements[key].tree, function.__code__)
                    hooks.callback(setattr, function, "__code__", function.__code__)
                    function.__code__ = code
                    for name, value in replacements[key].names.items():
                        function.__globals__[name] = value
                        hooks.callback(function.__globals__.pop, name, None)
            yield


def _compiled(tree: ast.FunctionDef, original: CodeType) -> CodeType:
    """Compiles a definition with the free variables, and within the class, of the original."""
    free = "".join(f"{name}, " for name in original.co_freevars)
    owner = original.co_qualname.split(".")[-2:][0]
    inner = f"def inner():\n   if 0: ({free})"
    scaffold: Any = ast.parse(f"def outer({free}):\n class {owner if owner.isidentifier() else '_'}:\n  {inner}")
    holder, tree = scaffold.body[0].body[0], copy.copy(tree)
    tree.body, tree.decorator_list = [*tree.body, *holder.body[0].body], []
    holder.body = [tree]
    code = compile(scaffold, original.co_filename, "exec", dont_inherit=True)
    for name in ("outer", holder.name, tree.name):
        code = next(each for each in code.co_consts if isinstance(each, CodeType) and each.co_name == name)
    return code.replace(co_firstlineno=original.co_firstlineno, co_qualname=original.co_qualname)
