"""The options of a case as options of a command."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

from kernelscope.schema.case import OPTIONS
from kernelscope.schema.options import Option

Command = Callable[..., int]
_ON = OPTIONS["host"]  # a command takes several, and shares its cases out among them


def takes_case_options(
    wanted: Callable[[Option], bool] = lambda _: True, **defaults: Any
) -> Callable[[Command], Command]:
    """Gives a command the wanted options in place of its parameter `case`, which then gets their values as a dict."""
    options = [option for option in OPTIONS.values() if wanted(option)]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_options(**given: Any) -> int:
            values = {option.name: given.pop(option.name) for option in options}
            return command(case={name: value for name, value in values.items() if value is not None}, **given)

        parameters = []
        for each in inspect.signature(command).parameters.values():
            listed = [_parameter(option, defaults) for option in options] if each.name == "case" else [each]
            parameters += [one.replace(kind=one.KEYWORD_ONLY) for one in listed]
        with_options.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        with_options.__annotations__ = {each.name: each.annotation for each in parameters}
        return with_options

    return decorate


def _parameter(option: Option, defaults: dict[str, Any]) -> inspect.Parameter:
    kinds: dict[str, Any] = {"flag": bool, "integer": int | None, "text": str | None}
    kind = list[str] | None if option is _ON else kinds.get(option.kind, list[str] | None)
    text = f"{option.help} One of: {', '.join(option.choices)}." if option.choices else option.help
    declared = typer.Option(option.flag, metavar=option.metavar, help=text, min=option.minimum)
    default = None if option.kind in ("list", "assignments") else defaults.get(option.name, option.default)
    return inspect.Parameter(
        option.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, declared]
    )
