"""Splits a candidate's error into what its format must lose and what it adds, and judges the second."""

import math
from typing import NamedTuple

import torch

from kernelscope.engine.common.conversion import Tensors
from kernelscope.engine.common.tensors import main_dtype
from kernelscope.engine.float64.noise import ordinary, pooled_spread, rms
from kernelscope.engine.float64.truth import Truth
from kernelscope.engine.low_bits import schemes, thresholds
from kernelscope.engine.low_bits.emulation import LEFT, Emulator, Recipe
from kernelscope.engine.low_bits.matching import Matcher
from kernelscope.schema.findings import Finding
from kernelscope.schema.formatting import percent
from kernelscope.schema.inexact import Quantisation

CONVENTION = "convention"  # as a cause


class Split(NamedTuple):
    outputs: dict[str, Quantisation]
    truth: Tensors  # the reference's result under the candidate's scheme, where that was found
    noise: Tensors
    finding: Finding | None


def split_error(name: str, real: Tensors, truth: Truth, operands: Tensors) -> Split | None:
    """Returns None if the candidate does not quantise to the format of this name where the reference does not."""
    real = {key: each.double() for key, each in real.items() if key in truth.noise and each.is_floating_point()}
    units = {key: truth.noise[key] * truth.info[key].slack for key in real}
    if not (real := {key: each for key, each in real.items() if truth.is_strained(key, each, units[key])}):
        return None
    emulator = Emulator(truth, operands)
    recipe = (matcher := Matcher(emulator, name, real, truth.values)).best_recipe()
    is_quantised = "rounding" in truth.first.seen.work.choices or any(map(_holds_codes, operands.values()))
    if is_quantised and not recipe:
        return None
    errors = _Errors(emulator, name, recipe, main_dtype(operands))
    judged = {key: errors.judge(key, each, truth.values[key], units[key]) for key, each in real.items()}
    outputs, finding = {key: each[0] for key, each in judged.items()}, None
    if any(each.verdict != "pass" for each in outputs.values()) and (found := matcher.mistake(recipe)):
        site, scheme = found
        summary = f"It is what the reference gives with {site} in {scheme}, but {schemes.MISTAKES[scheme.mistake]}."
        finding = Finding(CONVENTION, summary, True, source="float64")
        outputs = {key: each if each.verdict == "pass" else each.failed() for key, each in outputs.items()}
    noise = {key: (each[1] / truth.info[key].slack).to(truth.noise[key].dtype) for key, each in judged.items()}
    return Split(outputs, errors.emulated if recipe else {}, noise, finding)


def _holds_codes(tensor: torch.Tensor) -> bool:
    return tensor.element_size() == 1 and tensor.dtype != torch.bool


class _Errors:
    def __init__(self, emulator: Emulator, name: str, recipe: Recipe, working: torch.dtype | None) -> None:
        self._format, self._recipe = name, recipe
        self.emulated = emulator.result(recipe)
        # Scales are often kept in fp16, whatever the data.
        eps = max(torch.finfo(each).eps for each in (torch.float16, working or torch.float16) if each.itemsize > 1)
        self._flipped = [emulator.result(recipe, eps, seed) for seed in range(thresholds.FLIP_RUNS if recipe else 0)]
        # These stand in for the operands whose scheme was not found. int4 is mostly for weights alone.
        others = [each for each in emulator.operands if each not in recipe]
        usual = {site: schemes.usual("int8" if name == "int4" and site == LEFT else name) for site in others}
        self._usual = emulator.result({**recipe, **usual})
        self._coarsest = self._usual if recipe else emulator.result(dict.fromkeys(others, schemes.coarsest(name)))

    def judge(
        self, name: str, actual: torch.Tensor, truth: torch.Tensor, unit: torch.Tensor
    ) -> tuple[Quantisation, torch.Tensor]:
        """Also returns each element's expected error."""
        counted, emulated = ordinary(truth), self.emulated[name]

        def size(values: torch.Tensor) -> float:
            return rms(values.double().nan_to_num(0, 0, 0), counted)

        signal, total, lost, added = size(truth), size(actual - truth), size(emulated - truth), size(actual - emulated)
        flips = max((size(each[name] - emulated) for each in self._flipped), default=0.0)
        allowed = math.hypot(thresholds.FLIP_FACTOR * flips, thresholds.ROUNDING_FACTOR * size(unit))
        further, coarsest = (size(each[name] - emulated) for each in (self._usual, self._coarsest))
        along = torch.where(counted, (actual - emulated) * emulated, 0.0).nan_to_num(0, 0, 0).sum().item()
        gain = along / (int(counted.sum()) * size(emulated) ** 2 or 1)
        chance = thresholds.GAIN_DEVIATIONS * added / math.sqrt(max(1, int(counted.sum())))
        is_scaled = abs(gain) * signal > thresholds.GAIN_SHARE * math.hypot(lost, further) + chance + allowed
        is_near = total <= thresholds.OF_NEAR_SCHEME * lost and total**2 - lost**2 < thresholds.ADDED_SHARE * added**2
        how = " and ".join(f"{site} in {scheme}" for site, scheme in self._recipe.items())
        verdict, squares = "pass", (emulated - truth).square()
        if not self._recipe:
            lost, allowed = further, math.hypot(allowed, thresholds.OF_USUAL * further)
            squares = (
                (self._usual[name] - truth).square()
                * max(1, min(total, coarsest) / (further or 1)) ** 2
                / thresholds.ELEMENT_SHARE**2
            )
            verdict = "pass" if total <= allowed else "unsure" if total <= thresholds.OF_COARSEST * coarsest else "fail"
            added, allowed = (math.sqrt(max(0.0, each**2 - lost**2)) for each in (total, allowed))
        elif added > allowed and is_near:
            how, squares = f"a scheme near {how}", squares / thresholds.ELEMENT_SHARE**2
            added, allowed = math.sqrt(max(0.0, total**2 - lost**2)), lost * math.sqrt(thresholds.OF_NEAR_SCHEME**2 - 1)
        elif added > allowed:
            verdict = (
                "unsure"
                if added <= thresholds.OF_COARSEST * math.hypot(allowed, further) and further > allowed
                else "fail"
            )
            squares = (
                squares + (self._usual[name] - emulated).square() * (verdict == "unsure") / thresholds.ELEMENT_SHARE**2
            )
        found = Quantisation(self._format, how, *(_decibels(signal, each) for each in (lost, added, allowed)), verdict)
        if is_scaled:
            found = found.failed(f"It is too {'large' if gain > 0 else 'small'} by {percent(abs(gain))} overall.")
        spread = pooled_spread(squares.nan_to_num(0, 0) + torch.finfo(torch.float64).tiny ** 0.5, truth)
        return found, torch.maximum(unit.double(), thresholds.ELEMENT_SHARE * spread)


def _decibels(signal: float, error: float) -> float | None:
    return 20 * math.log10(signal / error) if signal and error else None
