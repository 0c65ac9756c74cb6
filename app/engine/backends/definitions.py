"""How a function is named, so that its source can be replaced whichever copy of its module runs."""

import ast
from collections.abc import Mapping
from types import CodeType
from typing import Any, NamedTuple

FunctionKey = tuple[str, int]  # the file, and the function's first line, which is that of its first decorator


class Replacement(NamedTuple):
    """Another definition for a function. It has no decorators."""

    tree: ast.FunctionDef
    names: Mapping[str, Any] = {}  # further globals that it uses


Replacements = Mapping[FunctionKey, Replacement]


def key_of(code: CodeType) -> FunctionKey:
    return code.co_filename, code.co_firstlineno
