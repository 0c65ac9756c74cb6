"""Makes a Python frame that has just begun into a call that can be made again."""

import inspect
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

import torch

from kernelscope.engine.backends.shadow_launch import is_kernel_source

_APPLY: CodeType = vars(torch.autograd.Function)["apply"].__func__.__code__
_RESUMES = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_DEVICES = ("cpu", "cuda")


class FrameCall(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def is_followed(code: CodeType) -> bool:
    """Says whether this is a plain function of the user's or of a kernel library, or the way into an autograd one."""
    is_function = code.co_flags & inspect.CO_NEWLOCALS and not code.co_flags & _RESUMES
    return code is _APPLY or bool(is_function and is_kernel_source(code.co_filename))


def call_of(frame: FrameType) -> FrameCall:
    code, values = frame.f_code, frame.f_locals
    cells = tuple(CellType(values[name]) if name in values else CellType() for name in code.co_freevars)
    function = FunctionType(code, frame.f_globals, closure=cells)
    names, rest, named_rest = inspect.getargs(code)
    args = (*(values[name] for name in names[: code.co_argcount]), *(values[rest] if rest else ()))
    kwargs = {name: values[name] for name in names[code.co_argcount :]} | (values[named_rest] if named_rest else {})
    dtypes = {each: torch.get_autocast_dtype(each) for each in _DEVICES if torch.is_autocast_enabled(each)}
    for device, dtype in dtypes.items():
        function = torch.autocast(device, dtype)(function)
    return FrameCall(function, args, kwargs)


def can_repeat(call: FrameCall) -> bool:
    """An iterator is used up, and an autograd context serves only its own pass."""
    spent = (Iterator, torch.autograd.function.FunctionCtx)
    return not any(isinstance(each, spent) for each in (*call.args, *call.kwargs.values()))


def name_of(frame: FrameType) -> str:
    """Returns the function's name or, for a module's or an autograd function's, that of its class."""
    code, values = frame.f_code, frame.f_locals
    if code is _APPLY:
        return str(values["cls"].__name__)
    return type(values["self"]).__name__ if code.co_name == "forward" and "self" in values else code.co_name
