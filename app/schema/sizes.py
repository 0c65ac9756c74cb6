"""An op's sizes and options, and which values they may take."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import Struct

from kernelscope.schema.expressions import evaluate

Value = bool | int | float
_SWITCH_WORDS = {"1": True, "true": True, "on": True, "0": False, "false": False, "off": False}


class Size(Struct, frozen=True):
    """One field of the form, and one name for `--set`."""

    meaning: str
    minimum: int | float = 1
    maximum: int | float = 2**40
    kind: Literal["int", "float", "bool"] = "int"


class Require(Struct, frozen=True):
    """A condition on several sizes. `reason` is shown beside the field of `size` when it does not hold."""

    condition: str
    size: str
    reason: str


def parse(name: str, size: Size, given: Value | str) -> Value:
    """Returns the value that was typed or stored. Raises a ValueError that explains what is wrong with it."""
    text = str(given).strip()
    if size.kind == "bool":
        if text.lower() not in _SWITCH_WORDS:
            raise ValueError(f"{name} must be on or off, not {text!r}.")
        return _SWITCH_WORDS[text.lower()]
    try:
        value = int(text) if size.kind == "int" else float(text)
    except ValueError:
        wanted = "a whole number" if size.kind == "int" else "a number"
        raise ValueError(f"{name} must be {wanted}, not {text!r}.") from None
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{name} must be finite.")
    if value < size.minimum:
        raise ValueError(f"{name} must be at least {size.minimum:,}.")
    if value > size.maximum:
        raise ValueError(f"{name} must be at most {size.maximum:,}.")
    return value


def read_sizes(
    sizes: Mapping[str, Size], requires: Sequence[Require], given: Mapping[str, Value | str]
) -> tuple[dict[str, Value], dict[str, str]]:
    """Returns the parsed values, and what is wrong, by size, in the order of checking."""
    values: dict[str, Value] = {}
    problems: dict[str, str] = {}
    for name, size in sizes.items():
        try:
            values[name] = parse(name, size, given[name])
        except ValueError as error:
            problems[name] = str(error)
    if not problems:
        for require in requires:
            try:
                holds = evaluate(require.condition, values)
            except ZeroDivisionError:
                holds = False
            if not holds:
                problems.setdefault(require.size, f"{require.reason} Needs {require.condition}.")
    return values, problems
