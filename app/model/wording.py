"""Numbers and verdicts as people read them, the same in the window and the terminal."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from kernelscope.model.machine import Device
from kernelscope.model.report import Check, Environment, Figures, Judgement, OutputInfo, RunInfo, Verdict
from kernelscope.model.rules import Limit
from kernelscope.model.variants import AS_GIVEN

MARKS: dict[Verdict, str] = {"pass": "✓", "fail": "✗", "error": "!", "unsure": "?"}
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


def milliseconds(time_ms: float | None) -> str:
    return "–" if time_ms is None else f"{number(time_ms)} ms"


def speed_up(time_ms: float, reference_ms: float) -> str:
    return f"{number(reference_ms / time_ms, 2)}× speed"


def place(output: OutputInfo, index: tuple[int, ...]) -> str:
    """As in "y[M=3, N=129]"."""
    named = ", ".join(
        f"{at}" if axis.startswith("axis ") else f"{axis}={at}" for axis, at in zip(output.axes, index, strict=True)
    )
    return f"{output.name}[{named}]" if named else output.name


def dtype(run: RunInfo) -> str:
    if run.case.dtype != AS_GIVEN:
        return str(run.case.dtype)
    return run.narrowest or next(output.dtype for output in run.outputs if output.kind == "output")


def device(environment: Environment) -> str:
    return environment.device + (", Triton interpreted" if environment.interpreted else "")


def versions(environment: Environment) -> str:
    return ", ".join(f"{name} {version}" for name, version in environment.versions.items())


def device_line(device: Device) -> str:
    return f"{device.id}: {device.name}, {device.backend} {device.architecture}, {byte_size(device.memory)}"


def excerpt_note(run: RunInfo) -> str:
    if not run.kept:
        return ""
    return (
        f"The run was too large to save whole: of {some(list(run.kept))} it has only the worst element of each block, "
        "and the regions round the very worst. Its figures are those of the whole, but it cannot be judged again."
    )


def some(names: Sequence[str], most: int = 4) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def output_titles(run: RunInfo, judgement: Judgement | None) -> dict[str, str]:
    """For a list of outputs: among several, each with its outcome."""
    titles = {}
    for output in run.outputs:
        check = judgement.check(output.name) if judgement and len(run.outputs) > 1 else None
        mark = f"{MARKS[check.outcome]} " if check else ""
        titles[output.name] = mark + "stage " * (output.kind == "stage") + output.name
    return titles


def stage_sentence(stages: Sequence[Check], first: Check | None) -> str:
    if first:
        return f"The first stage to diverge is {first.output} ({stages.index(first) + 1} of {len(stages)}): "
    return f"Every stage matches, up to {stages[-1].output}, but " if stages else ""


def mismatch_sentence(output: OutputInfo, check: Check) -> str:
    figures = check.figures
    assert figures.worst_index is not None
    exact = check.limit == Limit()
    one = figures.mismatched == 1
    state = ("differs" if one else "differ") if exact else f"{'is' if one else 'are'} past the limit"
    text = f"{figures.mismatched:,} of {figures.elements:,} elements of {output.name} {state}"
    text += f" ({percent(figures.share)})"
    if check.first_step is not None and output.step_axis is not None:
        text += f", first at {output.axes[output.step_axis]} {check.first_step}"
    where = place(output, figures.worst_index)
    if figures.nonfinite_mismatched:
        return f"{text}; in {figures.nonfinite_mismatched:,} a NaN or infinity is unmatched, as at {where}."
    by = f"off by {number(figures.max_abs)}" if exact else f"at {ratio(figures.worst_ratio)}× its limit"
    return f"{text}; the worst is {where}, {by}."


def match_sentence(checks: tuple[Check, ...]) -> str:
    total = sum(check.figures.elements for check in checks)
    worst = max(check.figures.worst_ratio for check in checks)
    every = "The one element is" if total == 1 else f"All {total:,} elements are"
    if not any(check.figures.max_abs for check in checks):
        text = f"{every} equal to the {checks[0].against}"
    elif remarks := [check.remark for check in checks if check.figures.mismatched]:
        return " ".join(remarks)
    elif all(check.limit.noise or not check.figures.max_abs for check in checks):
        text = f"{every} within what rounding explains; the worst uses {percent(worst)} of its limit"
    else:
        text = f"{every} within the limit; the worst uses {percent(worst)} of it"
    if nonfinite := sum(check.figures.expected_nan + check.figures.expected_inf for check in checks):
        text += f" ({nonfinite:,} are NaN or infinite on both sides)"
    behind = [check for check in checks if check.bits and check.bits[0] >= check.bits[1] + 0.5]
    return f"{text}." + (f" The reference is the less exact side: {bits(behind[0])}." if behind else "")


def bits(check: Check) -> str:
    own, reference = ("all" if each >= 53 else f"{each:.1f}" for each in check.bits or (0, 0))
    return f"the candidate gets {own} bits right, and the reference {reference}"


class Figure(NamedTuple):
    label: str
    meaning: str
    text: Callable[[Figures], str]


FIGURES = (
    Figure("mismatched", "Elements past the limit", lambda f: f"{f.mismatched:,} ({percent(f.share)})"),
    Figure(
        "worst index",
        "The element that is furthest over its limit, or closest to it",
        lambda f: "–" if f.worst_index is None else str(list(f.worst_index)),
    ),
    Figure("error / limit", "At the worst index; over 1 is a mismatch", lambda f: ratio(f.worst_ratio)),
    Figure("abs_max", "The largest |actual − expected|", lambda f: number(f.max_abs)),
    Figure("abs_mean", "The mean of |actual − expected|", lambda f: number(f.mean_abs)),
    Figure("rel_max", "abs_max / (max |expected| + 1e-12)", lambda f: number(f.rel_max)),
    Figure(
        "rel_mean",
        "The mean of |actual − expected| / (|expected| + 1e-6). Values near 0 can lift it above rel_max",
        lambda f: number(f.mean_rel),
    ),
    Figure("RMS error", "The root of the mean squared error", lambda f: number(f.rms)),
    Figure("max ULPs", "The largest error in steps of the dtype at the expected value", lambda f: number(f.max_ulp)),
    Figure("cosine", "Cosine of the angle between the two; 1 is the same direction", lambda f: number(f.cosine, 8)),
    Figure("NaN", "In the actual / in the expected result", lambda f: f"{f.actual_nan:,} / {f.expected_nan:,}"),
    Figure("infinite", "In the actual / in the expected result", lambda f: f"{f.actual_inf:,} / {f.expected_inf:,}"),
)
PAIR_FIGURES = tuple(figure for figure in FIGURES if figure.label in ("abs_max", "rel_max", "rel_mean"))
