"""Tells one bad step from error that builds up, and says how fast it does."""

from typing import Any

import numpy as np
import torch
from msgspec.structs import replace
from numpy.typing import NDArray

from kernelscope.engine.compare.blocks import whole
from kernelscope.engine.looks.measuring import errors_in
from kernelscope.engine.run import Run
from kernelscope.model.report import Growth
from kernelscope.model.rules import restarted
from kernelscope.model.views import Subject
from kernelscope.model.wording import number, some

_FEWEST_STEPS = 8
_JUMP = 20  # from one step to the next; no growth that has a name is as sudden
_KINDS: tuple[tuple[float, Any, str], ...] = (
    (0.25, "flat", "stays flat"),
    (0.75, "square-root", "grows like the square root of the steps, as rounding does"),
    (1.4, "linear", "grows linearly with the steps, as a bias does"),
    (np.inf, "faster", "grows faster than linearly, so it feeds on itself"),
)


def growth(run: Run, subject: Subject, axis: int, first: int | None) -> Growth | None:
    """`first` is the step at which it leaves the limit."""
    output = run.info.output(subject.output)
    if output.shape[axis] < _FEWEST_STEPS:
        return None
    name, key = output.axes[axis], ("growth", subject.actual, subject.output, subject.expected)
    onset, exponent = run.remember(key, lambda: _fit(_by_step(run, subject, axis)[0]))
    kind, words = next((kind, words) for most, kind, words in _KINDS if exponent <= most)
    start = f"jumps at {name} {onset}, and then " if onset else ""
    text = f"The error {start}{words}" + f" (power {number(exponent, 2)})" * (kind != "flat" and exponent < np.inf)
    band = "the noise band" if subject.limit.noise else "the limit"
    text += f"; it stays within {band}." if first is None else f"; it leaves {band} at {name} {first:,}."
    again = replace(subject, actual=restarted(subject.actual))
    if (again.actual, again.output) not in run.tensors:
        return Growth(kind, exponent, text)
    bad = np.flatnonzero(_by_step(run, again, axis)[1]).tolist() if first is not None else []
    if first is not None:
        text += f" Restarted from the true state, {_restarts(bad, output.shape[axis], name)}."
    return Growth(kind, exponent, text, tuple(bad[:16]))


def _restarts(bad: list[int], steps: int, name: str) -> str:
    if not bad:
        return f"no {name} is wrong by itself: small errors build up"
    if len(bad) == 1:
        return f"only {name} {bad[0]:,} is wrong: the rest inherit its error"
    if len(bad) == steps - bad[0] > 4:
        return f"every {name} is wrong by itself" + f", from {bad[0]:,} on" * bool(bad[0])
    return f"{len(bad):,} of {steps:,} are wrong by themselves: {name} {some([str(each) for each in bad])}"


def _by_step(run: Run, subject: Subject, axis: int) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """The RMS error over the RMS of the expected values, and whether any element is past the limit."""
    tensor = run.tensors[subject.actual, subject.output]
    sums = torch.zeros(3, tensor.shape[axis], dtype=torch.float64, device=tensor.device)
    for block, errors in errors_in(run, subject, whole(tensor)):
        parts = errors.signed.square(), errors.expected.nan_to_num(0, 0, 0).square(), errors.mismatched.double()
        sums[:, slice(*block[axis])] += torch.stack(parts).movedim(axis + 1, 1).unsqueeze(-1).flatten(2).sum(2)
    error, size, over = sums.cpu().numpy()
    return np.sqrt(error / np.where(size > 0, size, np.inf), where=np.isfinite(error), out=error + np.inf), over > 0


def _fit(errors: NDArray[np.float64]) -> tuple[int, float]:
    """The step at which it jumps, or 0, and the power of the steps since then that fits it best."""
    finite = int(np.isfinite(errors).cumprod().sum())
    if finite < _FEWEST_STEPS:
        return finite * (finite < len(errors)), 0.0
    errors = errors[:finite]
    so_far = np.maximum.accumulate(errors)
    # A first step is often exact, since the state is still empty.
    jumps = np.flatnonzero(errors[2:] > _JUMP * so_far[1:-1]) + 2
    onset = int(max(jumps, key=errors.__getitem__, default=0))
    errors = errors[onset:]
    steps = np.unique(np.geomspace(max(1, len(errors) / 12), len(errors), 64).round().astype(int))
    steps = steps[errors[steps - 1] > 0]
    if len(steps) < 4:
        return onset, 0.0
    return onset, round(float(np.polyfit(np.log(steps), np.log(errors[steps - 1]), 1)[0]), 2)
