"""Tells which Python frames compare two tensors: those of PyTorch and NumPy, and a project's own helpers."""

import ast
import linecache
import re
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from types import CodeType, FrameType
from typing import Any

import numpy as np
import torch

from kernelscope.engine.common.nested import leaves
from kernelscope.engine.common.tensors import main_dtype
from kernelscope.schema.dtypes import short_name
from kernelscope.schema.errors import Location
from kernelscope.schema.rules import TORCH_DEFAULTS, Tolerance
from kernelscope.tracebacks import locate

_COMPARES = re.compile(r"close|equal|match|same|compar|diff|similar|near|approx", re.IGNORECASE)
_CHECKS = re.compile(r"assert|check|verify|validate|ensure|expect", re.IGNORECASE)
_NOT_VALUES = re.compile(r"^test|shape|size|dtype|device|stride|contig|input|arg", re.IGNORECASE)
_RESULTS = re.compile(r"ref|expect|actual|desired|gold|out|result|got|want|tol", re.IGNORECASE)
_LIBRARIES = ("torch", "numpy")
_PUBLIC = re.compile(r"assert_(all)?close|assert_(array_)?(almost_)?equal|assertEqual")

Site = tuple[str, int, str, int]  # the file and the line of a call, and of the test's own line behind it


@dataclass
class Comparison:
    """One call that compares two values."""

    operands: dict[str, Any]  # by parameter
    location: Location  # in the test, outside any helper
    site: Site
    tolerance: Tolerance | None
    frame: FrameType | None  # at the location
    again: Callable[[dict[str, Any]], bool] | None = None  # says whether it would pass with other operands


@cache
def may_compare(code: CodeType, package: str) -> bool:
    name, parameters = code.co_name, code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    if package in _LIBRARIES:
        return bool(_PUBLIC.fullmatch(name))
    if package in ("kernelscope", "unittest", "_pytest"):
        return False
    is_check = _CHECKS.search(name) and any(map(_RESULTS.search, parameters))
    return len(parameters) > 1 and bool(_COMPARES.search(name) or is_check) and not _NOT_VALUES.search(name)


def comparison_in(frame: FrameType) -> Comparison | None:
    code = frame.f_code
    if not may_compare(code, _package(frame)) or frame.f_back is None:
        return None
    values = frame.f_locals
    given = {name: values.get(name) for name in code.co_varnames[: code.co_argcount] if name != "self"}
    is_library = _package(frame) in _LIBRARIES
    operands = dict([item for item in given.items() if is_library or _holds_tensors(item[1])][:2])
    if len(operands) < 2 or not all(_holds_tensors(each, numbers=True) for each in operands.values()):
        return None
    if not is_library and len({tuple(getattr(each, "shape", ())) for each in operands.values()}) > 1:
        return None
    tolerance = values.get("atol"), values.get("rtol")
    if _package(frame) == "torch" and tolerance == (None, None):
        tolerance = TORCH_DEFAULTS.get(short_name(main_dtype(operands)), tolerance)
    return called_from(frame.f_back, operands, *tolerance)


def called_from(caller: FrameType, operands: dict[str, Any], atol: Any, rtol: Any) -> Comparison:
    while caller.f_back and _package(caller) in (*_LIBRARIES, "kernelscope"):
        caller = caller.f_back
    outer = caller
    while outer.f_back and may_compare(outer.f_code, _package(outer)):
        outer = outer.f_back
    site = caller.f_code.co_filename, _line(caller), outer.f_code.co_filename, _line(outer)
    try:
        tolerance = Tolerance(float(atol), float(rtol))
    except (TypeError, ValueError):
        tolerance = None
    return Comparison(operands, Location(*site[2:]), site, tolerance, outer)


def raised_in(error: BaseException) -> Comparison | None:
    """Returns the comparison that has raised. A library's own inner calls say less than the one that it was given."""
    found = None
    for frame, _ in traceback.walk_tb(error.__traceback__):
        found = comparison_in(frame) or found
        if found and _package(frame) in _LIBRARIES:
            break
    return found


def is_negated(comparison: Comparison) -> bool:
    """Says whether the values were meant to differ, as in `assert not allclose(a, b)`."""
    for file, line in (comparison.site[:2], comparison.site[2:]):
        for node in ast.walk(_tree("".join(linecache.getlines(str(file))))):
            if isinstance(node, ast.Assert | ast.Expr) and node.lineno <= int(line) <= (node.end_lineno or 0):
                text = ast.unparse(node)
                if re.match(r"assert not |self\.assertFalse\(", text) or text.endswith((" is False", " == False")):
                    return True
    return False


def with_code(location: Location) -> Location:
    return locate(location.file, location.line)


@cache
def _tree(source: str) -> ast.AST:
    try:
        return ast.parse(source)
    except SyntaxError:  # The file has changed since it was imported.
        return ast.Module([], [])


def _line(frame: FrameType) -> int:
    return frame.f_lineno or 0


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _holds_tensors(value: Any, numbers: bool = False) -> bool:
    if not isinstance(value, torch.Tensor | np.ndarray | np.generic | float | int | tuple | list | dict):
        return False
    kinds = (torch.Tensor, np.ndarray, *((float, int, np.number) if numbers else ()))
    return any(isinstance(each, kinds) for _, each in leaves(value))
