"""Builds a choice of rule or tolerances from the user's options, and resolves it for each output."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from kernelscope.schema.errors import ErrorInfo, RunError
from kernelscope.schema.rules import RULES, Choice, OutputTolerances, SingleChoice, Tolerance

# An atol or an rtol: one number, or numbers by output, where the key None stands for the outputs that are not named.
Numbers = float | Mapping[str, float] | Mapping[str | None, float] | None


class UnknownOutputError(RunError):
    """A tolerance names an output that the run does not have."""


def given_choice(rule: str | None, atol: Numbers, rtol: Numbers) -> Choice:
    """Returns what the options ask for. Of an output's atol and rtol, one left out is the plain number, or else 0."""
    if rule is not None and rule not in RULES:
        raise ValueError(f"There is no rule {rule!r}. There are: {', '.join(RULES)}.")
    atols, rtols = _by_output("atol", atol), _by_output("rtol", rtol)

    def tolerance(output: str | None) -> Tolerance:
        return Tolerance(*(each.get(output, each.get(None, 0.0)) for each in (atols, rtols)))  # type: ignore[arg-type]

    names = atols.keys() | rtols.keys()
    if rule is not None and None in names:
        raise ValueError("Give a rule or a tolerance, not both.")
    named = {name: tolerance(name) for name in names if name is not None}
    return combined(named, tolerance(None) if None in names else rule)


def _by_output(option: str, given: Numbers) -> dict[str | None, float]:
    numbers: Mapping[Any, float] = given if isinstance(given, Mapping) else {} if given is None else {None: given}
    if wrong := [name for name in numbers if not isinstance(name, str | None)]:
        raise TypeError(f"The keys of {option} are names of outputs, such as 'out[0]', and not {wrong[0]!r}.")
    return {name: float(value or 0) for name, value in numbers.items()}


def combined(named: Mapping[str, Tolerance], others: SingleChoice) -> Choice:
    """Returns the simplest choice of these parts. Names are sorted, so that equal choices are encoded alike."""
    return OutputTolerances(dict(sorted(named.items())), others) if named else others


def split(choice: Choice) -> tuple[dict[str, Tolerance], SingleChoice]:
    """Returns the tolerances of the outputs that are named, and the choice for the others."""
    return (dict(choice.named), choice.others) if isinstance(choice, OutputTolerances) else ({}, choice)


def for_output(choice: Choice, output: str) -> SingleChoice:
    return choice.named.get(output, choice.others) if isinstance(choice, OutputTolerances) else choice


def with_tolerance(choice: Choice, output: str, tolerance: Tolerance) -> Choice:
    """Returns the choice with this tolerance for one output. Every other output is judged as it was."""
    named, others = split(choice)
    return combined(named | {output: tolerance}, others)


def is_hand_set(choice: Choice) -> bool:
    return isinstance(choice, Tolerance | OutputTolerances)


def carried_over(choice: Choice) -> Choice:
    """Returns one run's choice for use on another, which may lack some of its outputs, such as gradients."""
    return replace(choice, missing_ok=True) if isinstance(choice, OutputTolerances) else choice


def fitted(choice: Choice, outputs: Sequence[str]) -> Choice:
    """Returns the choice for a run with these outputs. Another name is an error, unless it was carried over."""
    if not isinstance(choice, OutputTolerances):
        return choice
    if not choice.missing_ok and (unknown := [name for name in choice.named if name not in outputs]):
        message = f"A tolerance names {unknown[0]!r}, which is no output. There are: {', '.join(map(repr, outputs))}."
        raise UnknownOutputError(ErrorInfo("usage", message))
    return combined({name: each for name, each in choice.named.items() if name in outputs}, choice.others)
