"""Tells one bad step from error that builds up, and says how fast it does."""

import numpy as np
import torch
from msgspec.structs import replace
from numpy.typing import NDArray

from kernelscope.engine.run import Run
from kernelscope.engine.verdict import thresholds
from kernelscope.schema.formatting import number, some
from kernelscope.schema.queries import ErrorMap
from kernelscope.schema.report import Growth, GrowthKind

_KINDS: tuple[tuple[float, GrowthKind, str], ...] = (
    (thresholds.FLAT, "flat", "stays flat"),
    (thresholds.SQUARE_ROOT, "square-root", "grows like the square root of the steps, as rounding does"),
    (thresholds.LINEAR, "linear", "grows linearly with the steps, as a bias does"),
    (np.inf, "faster", "grows faster than linearly, so it feeds on itself"),
)


def first_wrong_step(run: Run, error_map: ErrorMap, axis: int) -> int | None:
    wrong = np.flatnonzero(_by_step(run, error_map, axis)[1])
    return int(wrong[0]) if len(wrong) else None


def growth(run: Run, error_map: ErrorMap, axis: int, first: int | None) -> Growth | None:
    """Describes how the error builds up. `first` is the step at which it leaves the limit."""
    output = run.info.output(error_map.output)
    if output.shape[axis] < thresholds.GROWTH_FEWEST_STEPS:
        return None
    name, key = output.axes[axis], ("growth", error_map.actual, error_map.output, error_map.expected)
    onset, exponent = run.remember(key, lambda: _fit(_by_step(run, error_map, axis)[0]))
    kind, words = next((kind, words) for most, kind, words in _KINDS if exponent <= most)
    text = f"The error jumps at {name} {onset}, and then {words}" if onset else f"The error {words}"
    if kind != "flat" and exponent < np.inf:
        text += f" (power {number(exponent, 2)})"
    band = "the noise band" if error_map.limit.noise else "the limit"
    text += f"; it stays within {band}." if first is None else f"; it leaves {band} at {name} {first:,}."
    if run.find("restarted", error_map.actual, error_map.output) is None:
        return Growth(kind, exponent, text)
    if first is None:
        return Growth(kind, exponent, text, ())
    bad = np.flatnonzero(_by_step(run, replace(error_map, restarted=True), axis)[1]).tolist()
    text += f" Restarted from the true state, {_restarts(bad, output.shape[axis], name)}."
    return Growth(kind, exponent, text, tuple(bad[: thresholds.MOST_BAD_STEPS]))


def _restarts(bad: list[int], steps: int, name: str) -> str:
    if not bad:
        return f"no {name} is wrong by itself: small errors build up"
    if len(bad) == 1:
        return f"only {name} {bad[0]:,} is wrong: the rest inherit its error"
    if len(bad) == steps - bad[0] > thresholds.FEW_BAD_STEPS:
        return f"every {name} is wrong by itself" + (f", from {bad[0]:,} on" if bad[0] else "")
    return f"{len(bad):,} of {steps:,} are wrong by themselves: {name} {some([str(each) for each in bad])}"


def _by_step(run: Run, error_map: ErrorMap, axis: int) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Returns for each step the RMS error over the RMS of the expected values, and whether it holds a mismatch."""
    tensor = run.values(error_map.actual, error_map.output)
    sums = torch.zeros(3, tensor.shape[axis], dtype=torch.float64, device=tensor.device)
    for block, errors in run.operands(error_map).errors():
        parts = errors.signed.square(), errors.expected.nan_to_num(0, 0, 0).square(), errors.mismatched.double()
        sums[:, slice(*block[axis])] += torch.stack(parts).movedim(axis + 1, 1).unsqueeze(-1).flatten(2).sum(2)
    error, size, over = sums.cpu().numpy()
    return np.sqrt(error / np.where(size > 0, size, np.inf), where=np.isfinite(error), out=error + np.inf), over > 0


def _fit(errors: NDArray[np.float64]) -> tuple[int, float]:
    """Returns the step at which the error jumps, or 0, and the power of the steps since then that fits it best."""
    finite = int(np.isfinite(errors).cumprod().sum())
    if finite < thresholds.GROWTH_FEWEST_STEPS:
        return finite if finite < len(errors) else 0, 0.0
    errors = errors[:finite]
    so_far = np.maximum.accumulate(errors)
    # A first step is often exact, since the state is still empty.
    jumps = np.flatnonzero(errors[2:] > thresholds.JUMP * so_far[1:-1]) + 2
    onset = int(max(jumps, key=errors.__getitem__, default=0))
    errors = errors[onset:]
    steps = np.unique(
        np.geomspace(max(1, len(errors) * thresholds.GROWTH_SKIPPED), len(errors), thresholds.GROWTH_POINTS)
        .round()
        .astype(int)
    )
    steps = steps[errors[steps - 1] > 0]
    if len(steps) < thresholds.GROWTH_FEWEST_POINTS:
        return onset, 0.0
    return onset, round(float(np.polyfit(np.log(steps), np.log(errors[steps - 1]), 1)[0]), 2)
