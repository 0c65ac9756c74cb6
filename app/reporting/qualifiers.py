"""What stands beside a verdict that was not judged by the default rule."""

from collections.abc import Iterable
from typing import NamedTuple

from kernelscope.schema import choices, formatting
from kernelscope.schema.records import CheckRecord
from kernelscope.schema.report import Judgement, Report
from kernelscope.schema.rules import NOISE, Choice, SingleChoice, Tolerance

DEFAULT_FOR_REST = ", and the default rule for the rest"
_DEFAULT_FAILS = "the default rule fails it"  # The engine's warning has these words, also in stored runs.


class Qualifier(NamedTuple):
    text: str = ""
    default_fails: bool = False


def of_judgement(report: Report, judgement: Judgement) -> Qualifier:
    """Returns the qualifier of a pass. A model has none, since its verdict is always by the default rule."""
    applies = judgement.verdict == "pass" and not report.run.model
    return of_pass(report.choice, judgement.warnings) if applies else Qualifier()


def of_any_verdict(report: Report, judgement: Judgement) -> Qualifier:
    """Returns the qualifier of a pass, or names the user's rule or tolerance beside another verdict."""
    if judgement.verdict in ("fail", "unsure") and report.choice and not report.run.model:
        return Qualifier(f"under {choice_text(report.choice)}")
    return of_judgement(report, judgement)


def of_record(record: CheckRecord, choice: Choice) -> Qualifier:
    return of_pass(choice, record.warnings) if record.verdict == "pass" and not record.model else Qualifier()


def choice_text(choice: Choice) -> str:
    """Names a choice with its values, to follow the word "under"."""
    named, others = choices.split(choice)
    if not named:
        return _single(others)
    own = formatting.some([f"{_single(each)} for {name}" for name, each in named.items()])
    return f"{own}, and {_single(others)} for the rest" if others else own + DEFAULT_FOR_REST


def _single(choice: SingleChoice) -> str:
    if isinstance(choice, Tolerance):
        return f"atol={choice.atol:.12g} rtol={choice.rtol:.12g}"
    return formatting.rule(choice) if choice else "the default rule"


def of_pass(choice: Choice, warnings: Iterable[str]) -> Qualifier:
    if any(_DEFAULT_FAILS in each for each in warnings):
        return Qualifier(f"only under {choice_text(choice)}; {_DEFAULT_FAILS}", default_fails=True)
    return Qualifier() if choice in (None, NOISE) else Qualifier(f"under {choice_text(choice)}")
