"""Gives a kernel's scalar arguments the dtypes that a GPU gets them in."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from types import FunctionType
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.jit import KernelParam, mangle_type

from kernelscope.engine.backends.hooks import Hooks
from kernelscope.engine.backends.triton.interpreter.builder import Handle


@dataclass(frozen=True)
class _Declared:
    value: float
    dtype: Any


def as_declared(function: FunctionType, given: Mapping[str, Any]) -> dict[str, Any]:
    """Marks each number whose parameter is annotated with a dtype, which Triton's interpreter would ignore."""
    marked = dict(given)
    for name, dtype in _declared_dtypes(function).items():
        if isinstance(value := marked.get(name), (int, float) if dtype.is_floating() else int):
            marked[name] = _Declared(value, dtype)
    return marked


@lru_cache(256)
def _declared_dtypes(function: FunctionType) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters
    names = {name: KernelParam(0, each, False, False).annotation_type for name, each in parameters.items()}
    return {name: tl.str_to_ty(each, None) for name, each in names.items() if each and not each.startswith("*")}


def _converted(original: Any, value: Any) -> Any:
    if isinstance(value, _Declared):
        return interpreter.interpreter_semantic.scalar_constant(value.value, value.dtype)
    if not isinstance(value, int | float):
        return original(value)
    dtype = tl.int1 if isinstance(value, bool) else tl.float32
    if not isinstance(value, bool | float):
        dtype = tl.str_to_ty(mangle_type(int(value)), None)
    return tl.tensor(Handle(np.array([value], interpreter._get_np_dtype(dtype)), dtype), dtype)


def install(hooks: Hooks) -> None:
    hooks.wrap(interpreter, "_implicit_cvt", _converted)
