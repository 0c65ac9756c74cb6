"""Tells which elements of a float64 run are wrong."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelscope.engine.backends.virtual_memory import Array
from kernelscope.engine.tracing.subject import Subject

Values = Mapping[str, Array]
# Constants that are written with few digits, or held in fp32, leave this much of a right result.
_LEAST_TOLERANCE = 2e-6
_MOST_TOLERANCE = 1e-4
_SHARE_OF_FAULT = 1e-3  # A fault must shrink to this share of itself to count as gone.


@dataclass(frozen=True)
class Element:
    output: str
    index: tuple[int, ...]


class Comparison:
    def __init__(
        self,
        subject: Subject,
        failing: Collection[str],
        baseline: Values,
        least: Mapping[str, float] | None = None,
    ) -> None:
        """An output that differs though it is not among the `failing` has ties or padding, and does not count.

        `least` has the tolerances of the case that this one is a variant of.
        """
        self.truth = {name: each.astype(np.float64) for name, each in subject.truth.values().items()}
        self.baseline = baseline
        self.truth = {
            name: each
            for name, each in self.truth.items()
            if name in self.baseline and self.baseline[name].shape == each.shape and each.size
        }
        self._counted = {name: ~np.isnan(each) for name, each in self.truth.items()}
        for name, mask in subject.reference.padding.items():
            if name in self._counted and mask.shape == self._counted[name].shape:
                self._counted[name] = self._counted[name] & ~mask.cpu().numpy()
        self._sizes = {name: _sizes(each) for name, each in self.truth.items()}
        self.tolerances = dict.fromkeys(self.truth, _LEAST_TOLERANCE)
        for name, wrong in self.wrong_in(self.baseline).items():
            if wrong.any() and name not in failing:
                del self.truth[name]
            elif not subject.truth.outputs[name].buffer.dtype.is_floating_point:
                self.tolerances[name] = 0.0
            elif wrong.any():
                typical = float(np.quantile(np.minimum(self.errors(name, self.baseline)[wrong], 1), 0.9))
                self.tolerances[name] = min(max(_SHARE_OF_FAULT * typical, _LEAST_TOLERANCE), _MOST_TOLERANCE)
        self.tolerances = {name: max(each, (least or {}).get(name, 0)) for name, each in self.tolerances.items()}
        self.wrong = self.wrong_in(self.baseline)

    def for_variant(self, subject: Subject) -> "Comparison":
        """Returns the comparison of a case near this one, which counts the same outputs and is no stricter."""
        baseline = subject.baseline.values()
        # An output that the old code lacks there, or gives another shape, is wrong. Left out, it would pass any edit.
        for name, truth in subject.truth.values().items():
            if name in self.truth and (name not in baseline or baseline[name].shape != truth.shape):
                baseline[name] = np.full(truth.shape, np.nan)
        return Comparison(subject, self.truth, baseline, self.tolerances)

    def errors(self, name: str, values: Values) -> Array:
        if name not in values or values[name].shape != self.truth[name].shape:
            return np.full(self.truth[name].shape, np.inf)
        return self.errors_at(name, values[name], ...)

    def errors_at(self, name: str, values: Array, where: Any) -> Array:
        """Returns some elements' errors, each as a share of its size or of the usual size, whichever is greater."""
        values, truth = values[where], self.truth[name][where]
        with np.errstate(all="ignore"):
            errors = np.abs(values - truth) / self._sizes[name][where]
        return np.where((values == truth) | ~self._counted[name][where], 0.0, np.where(errors >= 0, errors, np.inf))

    def wrong_in(self, values: Values) -> dict[str, Array]:
        return {name: self.errors(name, values) > self.tolerances[name] for name in self.truth}

    def count(self, values: Values) -> int:
        return sum(int(each.sum()) for each in self.wrong_in(values).values())

    def is_telling(self, values: Values) -> bool:
        """Says whether more has become right or closer than zeros, which nearly any edit can come to."""
        errors = (
            (self.errors(name, values), self.errors(name, self.baseline), self.truth[name]) for name in self.truth
        )
        return any(
            ((new < np.minimum(old, 1) / 2) & (old > _LEAST_TOLERANCE) & (truth != 0)).any()
            for new, old, truth in errors
        )

    def distance(self, values: Values) -> float:
        """Returns the sum of the errors, each of which counts as one at most."""
        return float(sum(np.minimum(self.errors(name, values), 1).sum() for name in self.truth))


def _sizes(truth: Array) -> Array:
    magnitudes = np.nan_to_num(np.abs(truth), nan=0, posinf=0)
    nonzero = magnitudes[magnitudes > 0]
    return np.asarray(np.maximum(magnitudes, np.median(nonzero) if nonzero.size else 1.0))
