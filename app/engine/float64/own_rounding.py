"""Explains the error of a candidate whose logic is right, by putting its roundings back into its float64 run."""

import math
import time
from collections.abc import Callable, Collection
from pathlib import Path

import torch

from kernelscope.engine.backends.shadow_launch import NO_LINE, Line, Roundings
from kernelscope.engine.common.conversion import Tensors
from kernelscope.engine.float64 import thresholds
from kernelscope.engine.float64.allowance import convolution_error
from kernelscope.engine.float64.calling import Float64Run
from kernelscope.engine.float64.noise import ordinary, pooled_spread, rms
from kernelscope.engine.float64.truth import Truth
from kernelscope.schema.errors import Location
from kernelscope.schema.formatting import percent
from kernelscope.schema.report import PrecisionLoss
from kernelscope.tracebacks import locate


class OwnRounding:
    """`noise` ends up with the outputs whose expected rounding the candidate's honest roundings have widened."""

    def __init__(
        self, own: Float64Run, again: Callable[..., Float64Run], real: Tensors, truth: Truth, reference: Tensors
    ) -> None:
        self._exact, self._work, self._again = own.values, own.seen.work, again
        self._real, self._truth, self._reference = real, truth, reference
        self.noise = truth.noise_in_dtypes_of(real, reference)
        self._strained: dict[str, bool] = {}  # under the noise as it stands
        # For outputs that keep fewer bits than their dtype for an honest reason: the error, and the least possible.
        self._by_operands: dict[str, tuple[float, float]] = {}
        self._names = [name for name in truth.noise if name in own.values and name in real]
        self._names = [name for name in self._names if real[name].is_floating_point()]
        self._counted = {name: ordinary(truth.values[name]) for name in self._names}
        self._errors = {name: self._rms(name, real[name].double() - truth.values[name]) for name in self._names}

    def losses(self, declared: bool, find_line: bool) -> list[PrecisionLoss]:
        """Returns the needless losses. With a `declared` precision, all that the noise allows is needed."""
        needed = {name: self._least_error(name, declared) for name in self._names}

        for name in self._names:  # What rounds inside a vendor's kernel cannot be put back.
            if vendors := convolution_error(self._work, self._real[name].dtype) * self._size(name):
                needed[name] = max(needed[name], vendors)
                self._widen(name, torch.full_like(self._exact[name], vendors / thresholds.OWN_ROUNDING_FACTOR))

        def suspects() -> list[str]:
            return [name for name in needed if self._is_strained(name) or self._is_needless(name, needed[name])]

        if low := [name for name in suspects() if self._truth.rounding[name].low]:
            moved, _ = self._errors_under(Roundings(operands=True), low)
            for name in low:
                if self._is_tolerable(name, size := self._rms(name, moved[name])):
                    if size > thresholds.HONEST_LOSS * needed[name]:
                        self._by_operands[name] = size, needed[name]
                    needed[name] = max(needed[name], size)
                    self._widen(name, moved[name])
        # Within the expected rounding, arithmetic in the data's own dtype is honest, and only a cast can be needless.
        if within := [name for name in suspects() if not self._is_strained(name)]:
            moved, _ = self._errors_under(Roundings(everything=True, casts_only=True), within)
            for name in within:
                if self._rms(name, moved[name]) <= thresholds.HONEST_LOSS * needed[name]:
                    needed[name] = max(needed[name], self._errors[name])
        if not (names := suspects()):
            return []
        moved, lines = self._errors_under(Roundings(everything=True), names)
        lost = {}
        for name in names:
            size = self._rms(name, moved[name])
            if size <= thresholds.HONEST_LOSS * needed[name] and self._is_tolerable(name, size):
                self._widen(name, moved[name])
            elif size >= thresholds.EXPLAINING_SHARE * self._errors[name]:
                lost[name] = size
        if lost:  # A race or a stray load changes a second run too, with nothing rounded.
            unsteady, _ = self._errors_under(Roundings(), lost)
            lost = {
                name: size
                for name, size in lost.items()
                if self._rms(name, unsteady[name]) < thresholds.EXPLAINING_SHARE * size
            }
        worst = max(lost, key=lambda name: lost[name] / needed[name] if needed[name] else math.inf, default=None)
        return [
            self._loss(name, size, needed[name], lines if find_line and name == worst else {})
            for name, size in lost.items()
        ]

    def honest_loss(self, find_line: bool) -> PrecisionLoss | None:
        """Returns the largest loss to 16-bit operands and buffers that `losses` has come upon."""
        if not (found := self._by_operands):
            return None
        name = min(found, key=lambda name: found[name][1] / found[name][0])
        kept = _bits(self._size(name), self._errors[name])
        summary = f"{name} keeps {kept:.1f} bits, since operands or buffers are in 16 bits."
        lines = self._again(roundings=Roundings(everything=True)).seen.lines if find_line else {}
        lines = {line: rounds_to for line, rounds_to in lines.items() if rounds_to != "fp32"}
        sentence, location = self._blame(name, found[name][0], lines)
        return PrecisionLoss(name, summary + sentence, False, False, location)

    def _rms(self, name: str, errors: torch.Tensor) -> float:
        size = rms(errors, self._counted[name])
        return size if math.isfinite(size) else math.inf

    def _size(self, name: str) -> float:
        return self._rms(name, self._truth.values[name])

    def _references_error(self, name: str) -> float:
        errors = self._reference[name].double() - self._truth.values[name]
        return self._rms(name, errors.nan_to_num(0, 0, 0))

    def _least_error(self, name: str, declared: bool) -> float:
        """Returns the RMS error that no kernel need beat."""
        truth = self._truth
        dtype = max(
            (torch.finfo(each[name].dtype) for each in (self._reference, self._real)), key=lambda each: each.eps
        )
        last = thresholds.NEAREST_RMS * dtype.eps * max(self._size(name), dtype.smallest_normal)
        allowed = self._rms(name, truth.noise[name].double()) * truth.info[name].slack
        only_fp32 = not truth.rounding[name].low and dtype.bits > 16
        given = allowed if declared or only_fp32 or truth.rounding[name].floor else 0.0
        return max(last, self._references_error(name), truth.high_rms[name], given)

    def _is_tolerable(self, name: str, error: float) -> bool:
        most = thresholds.MOST_HONEST_ERROR * self._size(name)
        most = max(most, thresholds.MOST_OF_REFERENCES * self._references_error(name))
        return error <= most or (self._truth.info[name].zero and math.isfinite(error))

    def _is_strained(self, name: str) -> bool:
        if name not in self._strained:
            unit = self.noise.get(name, self._truth.noise[name]) * self._truth.info[name].slack
            self._strained[name] = self._truth.is_strained(name, self._real[name], unit)
        return self._strained[name]

    def _is_needless(self, name: str, needed: float) -> bool:
        chance = max(1, thresholds.FEWEST_FOR_LOSS / self._real[name].numel())
        return self._errors[name] > thresholds.NEEDLESS_LOSS * chance * needed

    def _errors_under(self, roundings: Roundings, names: Collection[str]) -> tuple[Tensors, dict[Line, str]]:
        run = self._again(roundings=roundings)
        return {name: run.values[name] - self._exact[name] for name in names}, run.seen.lines

    def _widen(self, name: str, errors: torch.Tensor) -> None:
        if self._is_strained(name):
            truth, noise = self._truth, self.noise.get(name, self._truth.noise[name])
            spread = pooled_spread(errors.square().nan_to_num(0, 0), truth.values[name])
            # Where all terms cancel, a row's error comes from one rounding, which in this run may be small by chance.
            spread = torch.where(truth.values[name].abs() <= noise, spread.max(), spread)
            own = spread * (thresholds.OWN_ROUNDING_FACTOR / truth.info[name].slack)
            self.noise[name] = torch.maximum(noise, own.to(noise.dtype))
            del self._strained[name]

    def _loss(self, name: str, size: float, needed: float, lines: dict[Line, str]) -> PrecisionLoss:
        kept, theirs = (_bits(self._size(name), each) for each in (self._errors[name], self._references_error(name)))
        summary = f"{name} keeps {kept:.1f} bits, and the reference {theirs:.1f}."
        real = self._real[name].double()
        vanished = self._rms(name, self._truth.values[name] * (real == 0))
        if overflows := math.isinf(self._errors[name]) or vanished > thresholds.VANISHED_SHARE * self._errors[name]:
            summary = f"On the way to {name} a value leaves the range of its dtype."
        sentence, location = self._blame(name, size, lines, overflows)
        return PrecisionLoss(name, summary + sentence, self._is_needless(name, needed), overflows, location)

    def _blame(
        self, name: str, size: float, lines: dict[Line, str], overflows: bool = False
    ) -> tuple[str, Location | None]:
        if not (found := self._search(name, size, lines)):
            return "", None
        line, error = found
        location = locate(*line)
        share = "" if overflows else f", which causes {percent(min(1.0, error / size) ** 2)} of that error"
        where = f"Line {line[1]} of {Path(line[0]).name}, `{location.code}`,"
        return f" {where} {'does not fit' if overflows else 'rounds to'} {lines[line]}{share}.", location

    def _search(self, name: str, size: float, lines: dict[Line, str]) -> tuple[Line, float] | None:
        """Bisects the lines for the one whose rounding gives most of the error. Those in under 32 bits go first."""
        deadline = time.monotonic() + thresholds.LINE_SEARCH_SECONDS

        def error_of(chosen: list[Line]) -> float:
            if time.monotonic() > deadline:
                raise TimeoutError
            return self._rms(name, self._errors_under(Roundings(lines=frozenset(chosen)), [name])[0][name])

        for in_fp32 in (False, True):
            group = [line for line, rounds_to in lines.items() if (rounds_to == "fp32") == in_fp32 and line != NO_LINE]
            try:
                error, measured = size, False
                while len(group) > 1:
                    first, second = group[: len(group) // 2], group[len(group) // 2 :]
                    part = error_of(first)
                    if not (measured := part >= thresholds.EXPLAINING_SHARE * error):
                        group = second  # It must hold the rest, and needs no run of its own.
                    elif part >= error / math.sqrt(2) or (rest := error_of(second)) <= part:
                        group, error = first, part
                    else:
                        group, error = second, rest
                error = error if measured else error_of(group) if group else 0.0
            except TimeoutError:
                return None
            if error >= thresholds.EXPLAINING_SHARE * size:
                return group[0], error
        return None


def _bits(size: float, error: float) -> float:
    return max(0.0, math.log2(size / max(error, size * 2**-53))) if size and error < math.inf else 0.0
