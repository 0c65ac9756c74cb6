"""The truth for one candidate: the reference's, with each open choice made as the candidate has made it."""

from dataclasses import replace

import torch

from kernelscope.engine.common.conversion import Tensors
from kernelscope.engine.execution.harness import Harness
from kernelscope.engine.float64 import thresholds
from kernelscope.engine.float64.allowance import allowed_rounding
from kernelscope.engine.float64.choices.nearest import exactly
from kernelscope.engine.float64.choices.records import Level
from kernelscope.engine.float64.choices.resolving import Resolved
from kernelscope.engine.float64.outcomes import is_near
from kernelscope.engine.float64.truth import Truth


class CandidateTruth:
    def __init__(self, harness: Harness, shared: Truth, real: Tensors, reference: Tensors) -> None:
        """Begins with the choices that the reference's own dtypes, or a declared precision, leave open."""
        self.shared, self._real, self._reference = shared, real, reference
        self.resolved = Resolved({}, {}, {})
        self.needs_16_bits = False
        if shared.choices is None:
            return
        self._units = self._units_of_outputs()
        allowed = allowed_rounding(harness.plan, shared.first, {name: each.dtype for name, each in reference.items()})
        high = max(each.slack * each.high for each in allowed.values())
        self._coarse = Level(
            max(high, *(each.low for each in allowed.values())), True, max(each.floor for each in allowed.values())
        )
        self._level = self._coarse if harness.plan.case.precision else self._coarse._replace(eps=high)
        if any(map(self._stands_out, self._units)):
            self.resolved = self._resolve(self._level)

    @property
    def truth(self) -> Truth:
        shared, resolved = self.shared, self.resolved
        return replace(shared, values=shared.values | resolved.values, noise=shared.noise | self.noise)

    @property
    def noise(self) -> Tensors:
        return {name: each / self.shared.info[name].slack for name, each in self.resolved.units.items()}

    def allow_16_bits(self, is_right: bool) -> None:
        """Also opens the choices that 16-bit intermediates could turn, where the data allows those.

        Unless the logic `is_right`, a lone turned choice among many is a fault, since 16 bits would turn more.
        """
        if self.resolved.unexplained and self._level != self._coarse:
            self._level, wider = self._coarse, self._resolve(self._coarse)
            left, turned = wider.unexplained, self.resolved.unexplained
            if left <= thresholds.LEFT_BY_16_BITS * turned and (
                is_right or turned >= thresholds.TURNED_BY_16_BITS * wider.open
            ):
                self.resolved, self.needs_16_bits = wider, True

    def _resolve(self, level: Level) -> Resolved:
        assert self.shared.choices
        return self.shared.choices.resolve(self._real, self.shared.values, self._units, level, self._reference)

    def _units_of_outputs(self) -> dict[str, torch.Tensor | None]:
        shared, units = self.shared, dict[str, torch.Tensor | None]()
        noise = shared.noise | shared.noise_in_dtypes_of(self._real, self._reference)
        for name, values in self._real.items():
            if values.numel() and values.is_floating_point() == shared.values[name].is_floating_point():
                info = shared.info.get(name)
                is_exact = info is None or info.exact or (info.discrete and values.dtype == self._reference[name].dtype)
                units[name] = None if info is None or is_exact else noise[name] * info.slack
        return units

    def _stands_out(self, name: str) -> bool:
        actual, truth = exactly(self._real[name]), exactly(self.shared.values[name])
        if (unit := self._units[name]) is None:
            return not any(is_near(actual, each, 0).all() for each in (truth, exactly(self._reference[name])))
        return self.shared.is_strained(name, actual, unit)
