"""The options of a case as keyword arguments of `check`."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from kernelscope.schema.case import OPTIONS
from kernelscope.schema.machine import AUTO
from kernelscope.schema.options import Option

Function = TypeVar("Function", bound=Callable[..., Any])
_BY_KEYWORD = {option.keyword: option for option in OPTIONS.values() if option.keyword}


def takes_options(function: Function) -> Function:
    """Spells out a function's `**options` in its signature, for help() and for editors."""
    signature = inspect.signature(function)
    own = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
    options = [
        inspect.Parameter(
            keyword, inspect.Parameter.KEYWORD_ONLY, default=None if each.default in ({}, AUTO) else each.default
        )
        for keyword, each in _BY_KEYWORD.items()
    ]
    function.__signature__ = signature.replace(parameters=[*own, *options])  # type: ignore[attr-defined]
    return function


def case_fields(options: Mapping[str, Any]) -> dict[str, Any]:
    """Returns keyword arguments as fields of a `Case`. None stands for the default."""
    if unknown := [keyword for keyword in options if keyword not in _BY_KEYWORD]:
        advice = "Pass the keyword arguments of your own functions as kwargs={...}."
        raise TypeError(f"check() got an unexpected keyword argument {unknown[0]!r}. {advice}")
    given = {_BY_KEYWORD[keyword]: value for keyword, value in options.items() if value is not None}
    return {option.name: _plain(option, value) for option, value in given.items()}


def _plain(option: Option, value: Any) -> Any:
    """Takes a dtype, a device or a path for its text, and one name for a list of one."""
    match option.kind:
        case "list":
            return (value,) if isinstance(value, str) else tuple(value)
        case "assignments":
            return dict(value)
        case "text":
            return str(value)
        case "flag":
            return bool(value)
    return value
