"""Numbers and names as people read them, the same in the engine's sentences, the window and the terminal."""

import math
from collections.abc import Sequence

from kernelscope.schema.report import Check, Logic, OutputInfo, RunInfo
from kernelscope.schema.rules import NOISE, PUBLISHED, RULE_TITLES, Choice, OutputTolerances, Tolerance

_NO_LIMIT = 1e12  # ratios this large come from a limit of zero


def number(value: float | None, digits: int = 3) -> str:
    if value is None:
        return "–"
    if math.isnan(value):
        return "NaN"
    if math.isinf(value):
        return "∞" if value > 0 else "-∞"
    if 10**digits <= abs(value) < 1e6:
        return f"{value:,.0f}"
    return f"{value:.{digits}g}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")


def ratio(value: float) -> str:
    if value >= _NO_LIMIT:
        return "∞"
    text = number(value)
    return ">1" if value > 1 and text == "1" else text


def percent(share: float) -> str:
    text = f"{number(100 * share)}%"
    return ">99.9%" if share < 1 and text == "100%" else text


def byte_size(count: float) -> str:
    for unit in ("bytes", "KiB", "MiB", "GiB", "TiB"):
        if count < 1024:
            return f"{count:.4g} {unit}"
        count /= 1024
    return f"{count:.4g} PiB"


def place(output: OutputInfo, index: tuple[int, ...]) -> str:
    """Returns the name of an element, as in "y[M=3, N=129]"."""
    named = ", ".join(
        f"{at}" if axis.startswith("axis ") else f"{axis}={at}" for axis, at in zip(output.axes, index, strict=True)
    )
    return f"{output.name}[{named}]" if named else output.name


def some(names: Sequence[str], most: int = 4) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def rule(name: str) -> str:
    """Names a rule in full, to follow the word "under"."""
    own = {NOISE: "the rule of what rounding explains", PUBLISHED: "the op's published rule"}
    return own.get(name) or f"the rule of {RULE_TITLES[name]}"


def choice(chosen: Choice) -> str:
    """Names what the user chose in place of the default rule, to follow the word "under"."""
    if not isinstance(chosen, OutputTolerances):
        return rule(chosen) if isinstance(chosen, str) else "your tolerance"
    if isinstance(chosen.others, Tolerance):
        return "your tolerances"
    own = f"your tolerance for {some(list(chosen.named))}"
    return f"{own} and {choice(chosen.others)} for the rest" if chosen.others else own


def excerpt_note(run: RunInfo) -> str:
    if not run.kept:
        return ""
    return (
        f"The run was too large to save whole: of {some(list(run.kept))} it has only the worst element of each block, "
        "and the regions near the very worst. Its metrics are those of the whole, but it cannot be judged again."
    )


def logic(found: Logic) -> str:
    """Returns what a float64 run shows, in one line."""
    if found.state == "unknown":
        return f"unknown, since {found.reason}"
    sizes = {
        name: found.differences[name] for name in found.differing or found.differences if name in found.differences
    }
    if not sizes or None in sizes.values():
        return f"{some(found.differing)} differs in float64" if found.differing else "the same in float64"
    worst = max(sizes, key=lambda name: sizes[name] or 0)
    size = number(sizes[worst] or 0, 2)
    if found.differing:
        return f"in float64, {worst} differs from the truth by {size} of its RMS"
    return f"the same in float64, to within {size} of the truth's RMS"


def bits(check: Check) -> str:
    own, reference = ("all" if each >= 53 else f"{each:.1f}" for each in check.bits or (0, 0))
    return f"the candidate gets {own} bits right, and the reference {reference}"
