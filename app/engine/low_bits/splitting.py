"""Splits a candidate's error into what its format must lose and what it adds, and judges the second."""

import math
from typing import Literal, NamedTuple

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
_EVERYWHERE = 1e-150  # An element that happens to be exact still takes the error of its like.
Tensor = torch.Tensor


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

    def judge(self, name: str, actual: Tensor, truth: Tensor, unit: Tensor) -> tuple[Quantisation, Tensor]:
        """Also returns each element's expected error."""
        counted, emulated = ordinary(truth), self.emulated[name]

        def size(values: Tensor) -> float:
            return rms(values.double().nan_to_num(0, 0, 0), counted)

        flips = max((size(each[name] - emulated) for each in self._flipped), default=0.0)
        sizes = _Sizes(
            total=size(actual - truth),
            lost=size(emulated - truth),
            added=size(actual - emulated),
            allowed=math.hypot(thresholds.FLIP_FACTOR * flips, thresholds.ROUNDING_FACTOR * size(unit)),
            further=size(self._usual[name] - emulated),
            coarsest=size(self._coarsest[name] - emulated),
        )
        outcome = _reproduced(sizes) if self._recipe else _estimated(sizes)
        how = " and ".join(f"{site} in {scheme}" for site, scheme in self._recipe.items())
        how = f"nearly {how}" if outcome.is_estimate and how else how
        signal = size(truth)
        lost, added, allowed = (_decibels(signal, each) for each in (outcome.lost, outcome.added, outcome.allowed))
        found = Quantisation(self._format, how, lost, added, allowed, outcome.verdict)
        if remark := _wrong_gain(actual, emulated, counted, sizes):
            found = found.failed(remark)
        # Where the codes were reproduced only a few are turned, and otherwise each element has an error of its own.
        own = 1.0 if outcome.is_estimate else thresholds.ELEMENT_SHARE
        squares = (own * (emulated - truth)).square() + (outcome.of_usual * (self._usual[name] - emulated)).square()
        spread = pooled_spread(squares.nan_to_num(0, 0) + _EVERYWHERE, truth)
        spread = spread.clamp_min(size(spread)) if outcome.is_estimate else spread
        return found, torch.maximum(unit.double(), spread)


class _Sizes(NamedTuple):
    """RMS errors of one output."""

    total: float
    lost: float  # by the schemes that were found
    added: float  # what those leave unexplained
    allowed: float  # by rounding, and by the codes that it turns
    further: float  # that a usual scheme for the other operands would lose
    coarsest: float


class _Outcome(NamedTuple):
    verdict: Literal["pass", "unsure", "fail"]
    lost: float
    added: float
    allowed: float
    is_estimate: bool = False
    of_usual: float = 0.0  # the share of a usual scheme's error that each element may have besides


def _reproduced(sizes: _Sizes) -> _Outcome:
    total, lost, added, allowed, further, _ = sizes
    if added <= allowed:
        return _Outcome("pass", lost, added, allowed)
    if total <= thresholds.OF_NEAR_SCHEME * lost and total**2 - lost**2 < thresholds.ADDED_SHARE * added**2:
        return _Outcome("pass", lost, _beyond(total, lost), _beyond(thresholds.OF_NEAR_SCHEME * lost, lost), True)
    if further > allowed and added <= thresholds.OF_COARSEST * math.hypot(allowed, further):
        return _Outcome("unsure", lost, added, allowed, of_usual=1.0)
    return _Outcome("fail", lost, added, allowed)


def _estimated(sizes: _Sizes) -> _Outcome:
    total, usual = sizes.total, sizes.further
    allowed, most = math.hypot(sizes.allowed, thresholds.OF_USUAL * usual), thresholds.OF_COARSEST * sizes.coarsest
    verdict: Literal["pass", "unsure", "fail"] = "pass" if total <= allowed else "unsure" if total <= most else "fail"
    of_usual = max(1.0, min(total, sizes.coarsest) / (usual or 1.0))
    return _Outcome(verdict, usual, _beyond(total, usual), _beyond(allowed, usual), True, of_usual)


def _wrong_gain(actual: Tensor, expected: Tensor, counted: Tensor, sizes: _Sizes) -> str:
    """A factor on the whole is small beside a format's error, and yet no rounding to nearest gives one."""
    signal, count = rms(expected, counted), max(1, int(counted.sum()))
    along = torch.where(counted, (actual - expected) * expected, 0.0).nan_to_num(0, 0, 0).sum().item()
    gain = along / (count * signal**2 or 1.0)
    room = thresholds.GAIN_SHARE * math.hypot(sizes.lost, sizes.further) + sizes.allowed
    if abs(gain) * signal <= room + thresholds.GAIN_DEVIATIONS * sizes.added / math.sqrt(count):
        return ""
    return f"It is too {'large' if gain > 0 else 'small'} by {percent(abs(gain))} overall."


def _beyond(total: float, part: float) -> float:
    return math.sqrt(max(0.0, total**2 - part**2))


def _decibels(signal: float, error: float) -> float | None:
    return 20 * math.log10(signal / error) if signal and error else None
