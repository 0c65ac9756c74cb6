"""Warns when the user's tolerance or rule passes a result that the default rule fails."""

from collections.abc import Callable

from msgspec.structs import replace

from kernelscope.schema import formatting
from kernelscope.schema.errors import RunError
from kernelscope.schema.report import Judgement
from kernelscope.schema.rules import Choice


def warned(judgement: Judgement, choice: Choice, by_default: Callable[[], Judgement]) -> Judgement:
    """Returns the judgement with that warning, if it is due. It comes first, since the window shows only a few."""
    if judgement.verdict != "pass":
        return judgement
    try:
        default = by_default()
    except RunError:  # The op's own rule cannot be applied to this run.
        return judgement
    if default.verdict != "fail":
        return judgement
    warning = f"It passes under {formatting.choice(choice)}, but the default rule fails it: {default.summary}"
    return replace(judgement, warnings=(warning, *judgement.warnings))
