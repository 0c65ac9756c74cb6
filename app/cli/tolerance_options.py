"""Reads --rule, --atol and --rtol."""

from collections.abc import Sequence

from kernelscope.schema.choices import given_choice
from kernelscope.schema.rules import Choice


def parse_choice(rule: str | None, atol: Sequence[str] | None, rtol: Sequence[str] | None) -> Choice:
    return given_choice(rule, _numbers("--atol", atol or ()), _numbers("--rtol", rtol or ()))


def _numbers(flag: str, words: Sequence[str]) -> dict[str | None, float]:
    """Returns the numbers by output, with the plain one under None. Of two for the same, the last counts."""
    numbers = {}
    for word in words:
        name, equals, number = word.rpartition("=")  # A name may hold "=", and a number cannot.
        try:
            numbers[name if equals else None] = float(number)
        except ValueError:
            raise ValueError(f"{flag} takes a number or OUTPUT=NUMBER, not {word!r}.") from None
    return numbers
