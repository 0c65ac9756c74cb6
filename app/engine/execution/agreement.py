"""Compares results on inputs for which there is no truth. It looks only for errors far beyond any rounding."""

from collections.abc import Callable
from typing import NamedTuple

import torch

from kernelscope.engine.common.conversion import Tensors
from kernelscope.engine.common.nested import tensors_in
from kernelscope.engine.common.tensors import Inputs, copy_inputs, is_castable, is_plain, main_dtype, whole_storage
from kernelscope.engine.compare import compare
from kernelscope.engine.compare.dtype_tolerance import by_dtype
from kernelscope.engine.execution.guards.padding import with_values
from kernelscope.engine.execution.harness import Harness
from kernelscope.engine.execution.reference import Reference
from kernelscope.schema.dtypes import short_name
from kernelscope.schema.formatting import number, place
from kernelscope.schema.report import Metrics, OutputInfo
from kernelscope.schema.rules import Limit

# An element is far off beyond so many tolerances of its dtype, and so many times the candidate's own worst error
# on the case's inputs, where the verdict judges it.
_TOLERANCES, _OWN_ERRORS = 2, 4
_LEAST_RTOL = 1e-3  # Other inputs may be worse conditioned, and fp32's tolerance has no room for that.
_MOST_RTOL = 0.5  # An output that needs more is wrong already, or random, or all rounding.
# A rounding that flips a choice, as of an expert or a quantiser's step, ruins a few elements and not this share.
GROSS_SHARE = 0.1
# It must also be so many times the share that moves as far when the reference's own inputs are rounded otherwise.
_ABOVE_JITTER = 4
_LEAST_JITTER = 1e-5  # In high precision this stands for the order of a long sum.


class Mismatch(NamedTuple):
    output: OutputInfo
    metrics: Metrics
    expected: float  # at the worst element
    actual: float

    def __str__(self) -> str:
        count = f"{self.metrics.mismatched:,} of {self.metrics.elements:,} elements of {self.output.name} are far off"
        element = place(self.output, self.metrics.worst_index or ())
        return f"{count}: {element} is {number(self.actual, 5)}, not {number(self.expected, 5)}"


class Agreement:
    """How closely one candidate follows the reference on the case's inputs, and so must follow it on others."""

    def __init__(self, harness: Harness, reference: Reference, outputs: Tensors, ignored: Tensors) -> None:
        self._infos, self._first, self._ignored = harness.contract.outputs, reference.outputs, ignored
        working = main_dtype(reference.call.inputs) or main_dtype(harness.contract.weights)
        self._passed_through = short_name(working) if working else None, harness.plan.case.precision
        self._limits: dict[str, tuple[Limit, Metrics]] = {}
        for name, actual in outputs.items():
            has_ties = harness.plan.loaded.op.tie_score(name, not actual.is_floating_point())
            if self._infos[name].kind != "stage" and not has_ties and actual.numel():
                self._calibrate(name, actual)

    def __bool__(self) -> bool:
        return bool(self._limits)

    def mismatches(self, expected: Tensors, actual: Tensors) -> list[Mismatch]:
        """Returns the outputs that have elements far off, the worst first."""
        found = (self._mismatch(name, expected[name], actual[name]) for name in self.comparable(expected, actual))
        return sorted(filter(None, found), key=lambda each: -each.metrics.share)

    def comparable(self, expected: Tensors, actual: Tensors) -> list[str]:
        """Returns the outputs that can be compared. A NaN that is new to the reference says that inputs are invalid."""
        names = [name for name in self._limits if name in expected and name in actual]
        names = [name for name in names if expected[name].shape == actual[name].shape == self._first[name].shape]
        return [name for name in names if self._is_valid(name, expected[name])]

    def gross(
        self, mismatches: list[Mismatch], expected: Tensors, reference_on: Callable[[Inputs], Tensors], inputs: Inputs
    ) -> Mismatch | None:
        """Returns a mismatch that neither a few flipped choices nor ill-conditioned inputs can explain."""
        large = [each for each in mismatches if each.metrics.share >= GROSS_SHARE]
        large = [each for each in large if expected[each.output.name].is_floating_point()]
        for parity in (0, 1) if large else ():
            moved = self.mismatches(expected, reference_on(_jittered(inputs, parity)))
            shares = {each.output.name: each.metrics.share for each in moved}
            large = [each for each in large if each.metrics.share > _ABOVE_JITTER * shares.get(each.output.name, 0)]
        return next(iter(large), None)

    def _calibrate(self, name: str, actual: torch.Tensor) -> None:
        expected = self._first[name]
        if not (expected.is_floating_point() and actual.is_floating_point() and by_dtype(expected, actual).rtol):
            if not (metrics := compare(expected, actual, Limit()).metrics).mismatched:
                self._limits[name] = Limit(), metrics
            return
        tolerance = by_dtype(expected, actual, *self._passed_through)
        metrics = compare(expected, actual, Limit.of(tolerance)).metrics
        factor = max(_TOLERANCES, _OWN_ERRORS * metrics.worst_ratio, _LEAST_RTOL / tolerance.rtol)
        if factor * tolerance.rtol <= _MOST_RTOL:
            self._limits[name] = Limit(factor * tolerance.atol, factor * tolerance.rtol), metrics

    def _is_valid(self, name: str, expected: torch.Tensor) -> bool:
        if not expected.is_floating_point():
            return True
        values, first = self._without_padding(name, expected), self._limits[name][1]
        found = compare(values, values, Limit()).metrics  # Counting in PyTorch would take several times their memory.
        return found.expected_nan <= first.expected_nan and bool(first.expected_inf or not found.expected_inf)

    def _mismatch(self, name: str, expected: torch.Tensor, actual: torch.Tensor) -> Mismatch | None:
        expected, actual = (self._without_padding(name, each) for each in (expected, actual))
        limit = self._limits[name][0]
        if limit.rtol:  # These values may be larger than the case's, and their rounding with them.
            tolerance = by_dtype(expected, actual, *self._passed_through)
            limit = Limit(max(limit.atol, tolerance.atol * limit.rtol / tolerance.rtol), limit.rtol)
        metrics = compare(expected, actual, limit).metrics
        if not metrics.mismatched or metrics.worst_index is None:
            return None
        worst = (each[metrics.worst_index].double().item() for each in (expected, actual))
        return Mismatch(self._infos[name], metrics, *worst)

    def _without_padding(self, name: str, values: torch.Tensor) -> torch.Tensor:
        return with_values(values, self._ignored[name], self._first[name]) if name in self._ignored else values


def _jittered(inputs: Inputs, parity: int) -> Inputs:
    """Shrinks a random half of the floats by a rounding's worth, which leaves them in any range round zero."""
    jittered, generator = copy_inputs(inputs), torch.Generator().manual_seed(0)
    floats = {each.untyped_storage(): each for each in tensors_in(jittered) if is_castable(each) and is_plain(each)}
    for tensor in floats.values():
        values = whole_storage(tensor, tensor.dtype)
        chosen = torch.randint(2, values.shape, generator=generator, dtype=torch.uint8, device="cpu") == parity
        factor = 1 - max(torch.finfo(values.dtype).eps, _LEAST_JITTER)
        values.copy_(torch.where(chosen.to(values.device), values * factor, values))
    return jittered
