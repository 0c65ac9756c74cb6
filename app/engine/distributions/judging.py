"""Samples the reference and a candidate, and tests whether their results could come from one distribution."""

import time
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice
from typing import NamedTuple

import torch

from kernelscope.engine.common.conversion import Tensors
from kernelscope.engine.common.tensors import working_dtype
from kernelscope.engine.distributions import repeatability, thresholds
from kernelscope.engine.distributions.sampling import samples
from kernelscope.engine.distributions.significance import clearest_difference, fewest_outliers
from kernelscope.engine.distributions.statistics import Ranked, joint, window
from kernelscope.engine.distributions.support import Support
from kernelscope.engine.execution.harness import Harness
from kernelscope.engine.execution.reference import Reference
from kernelscope.engine.loading.calls import Calls
from kernelscope.schema.findings import Finding
from kernelscope.schema.inexact import Distribution
from kernelscope.schema.rules import REFERENCE

DISTRIBUTION = "distribution"  # as a cause


class Judged(NamedTuple):
    distribution: Distribution
    finding: Finding | None
    truth: Tensors  # the candidate's own values, but for those that the reference cannot give


def judge_distribution(harness: Harness, calls: Calls, name: str, real: Tensors, reference: Reference) -> Judged | None:
    """Returns None if no output is random, or if the candidate makes the reference's own draws."""
    theirs = samples(harness, calls.build(REFERENCE), stream=1)
    first = list(islice(theirs, thresholds.SAME_DRAWS_CALLS))
    real = {
        key: each for key, each in real.items() if each.numel() and all(one[key].shape == each.shape for one in first)
    }
    if not real or _makes_same_draws(real, reference.outputs, first):
        return None
    inside = working_dtype(reference.call.inputs), harness.plan.case.precision
    supports = {key: Support(reference.outputs[key], *inside) for key in real}
    size = sum(min(thresholds.WINDOW, each.numel()) for each in real.values())
    wanted = min(thresholds.MOST_IN_BANK, thresholds.BANK_ELEMENTS // size) if harness.plan.depth == "full" else 0
    bank = _observed(_some(theirs, thresholds.FEWEST_IN_BANK, wanted), supports)
    supports = {key: each for key, each in supports.items() if each.is_random}
    return _Test(harness, calls, name, supports, bank).run(theirs, real) if supports else None


class _Test:
    def __init__(self, harness: Harness, calls: Calls, name: str, supports: dict[str, Support], bank: Tensors) -> None:
        self._harness, self._supports, self._bank = harness, supports, bank
        self._reference, self._candidate = (partial(calls.build, each) for each in (REFERENCE, name))
        self._random = min(thresholds.WINDOW, *(int(each.seen.varies.sum()) for each in supports.values()))

    def run(self, theirs: Iterator[Tensors], real: Tensors) -> Judged:
        supports, per_call = self._supports, self._random
        needed, wanted = (
            min(thresholds.MOST_CALLS, -(-each // per_call))
            for each in (thresholds.FEWEST_SAMPLES, thresholds.WANTED_SAMPLES)
        )
        wanted = wanted if self._harness.plan.depth == "full" else needed  # A sweep has many cases.
        others = _observed(_some(theirs, thresholds.FEWEST_REFERENCE_CALLS, 2 * wanted, 2 * needed), supports)
        for support in supports.values():
            support.close()
        drawn = samples(self._harness, self._candidate(), stream=2)
        own, outside = _counted(_some(drawn, thresholds.FEWEST_CALLS, wanted, needed), supports)
        calls, reference_calls = len(next(iter(own.values()))), next(iter(supports.values())).seen.runs
        # Half of the false-alarm rate goes to the test of each element, and half to the statistics.
        chance = thresholds.FALSE_ALARM_RATE / 2
        fewest = fewest_outliers(calls, reference_calls, chance / sum(each.numel() for each in outside.values()))
        stray = {
            key: (outside[key] >= fewest) | each.rules_out((outside[key] > 0) | each.excludes(real[key]))
            for key, each in supports.items()
        }
        finding, shows_values = self._finding(own, others, stray, chance)
        truth = {key: each.with_allowed(real[key], stray[key] | shows_values) for key, each in supports.items()}
        total = calls * per_call
        is_enough = total >= thresholds.FEWEST_SAMPLES
        found = Distribution(tuple(supports), calls, reference_calls, total, is_enough, thresholds.FALSE_ALARM_RATE)
        return Judged(found, finding, truth)

    def _finding(self, own: Tensors, others: Tensors, stray: Tensors, chance: float) -> tuple[Finding | None, bool]:
        """Returns the plainest fault, and whether it lies in values that the reference cannot give."""
        ranked = [
            Ranked(key, each, self._bank[key], torch.cat([own[key], others[key]]), len(own[key]))
            for key, each in self._supports.items()
        ]
        statistics = [*(each for output in ranked for each in output.statistics()), *joint(ranked)]
        clearest, text = clearest_difference(statistics, ranked[0].own, chance) or (None, "")
        if clearest and clearest.aspect == "scale":
            return Finding("scale", text, True, output=clearest.output, source="guard"), True
        pair = self._harness, self._reference, self._candidate
        fault = repeatability.unrepeatable(*pair, self._supports) or _stray(stray)
        # A joint statistic only hints at what a finite difference shows.
        if clearest and not fault and clearest.aspect != "together":
            fault = _constant(own) or (clearest.output, text)
        if not fault and self._harness.plan.case.backward:
            fault = repeatability.foreign_gradient(*pair)
        if clearest and not fault:
            fault = clearest.output, text
        finding = Finding(DISTRIBUTION, fault[1], True, output=fault[0], source="guard") if fault else None
        return finding, bool(clearest and clearest.aspect == "values")


def _stray(masks: Tensors) -> repeatability.Fault | None:
    for name, mask in masks.items():
        if mask.any():
            first = f", the first at {mask.nonzero()[0].tolist()}" if mask.dim() else ""
            count = f"{int(mask.sum()):,} of {mask.numel():,} elements of {name}"
            return name, f"{count} take values that the reference never gives{first}."
    return None


def _constant(windows: Tensors) -> repeatability.Fault | None:
    names = (name for name, each in windows.items() if bool((each == each[0]).all()))
    return next(((name, f"{name} is the same in every call, while the reference's changes.") for name in names), None)


def _makes_same_draws(real: Tensors, reference: Tensors, others: list[Tensors]) -> bool:
    """Says whether the result sides with the reference's under the same seed, against those under other seeds."""
    wins = losses = 0
    for name, values in real.items():
        for other in others:
            own, same, different = (each.double() for each in (values, reference[name], other[name]))
            near, far = (own - same).abs(), (own - different).abs()
            near, far = (near, far) if values.is_floating_point() else (near.sign(), far.sign())
            wins, losses = wins + int((near < far).sum()), losses + int((near > far).sum())
    is_enough = wins >= thresholds.SAME_DRAWS_ELEMENTS * len(others)
    return is_enough and wins >= thresholds.SAME_DRAWS_SHARE * (wins + losses)


def _some(results: Iterator[Tensors], fewest: int, wanted: int, needed: int = 0) -> Iterator[Tensors]:
    """Yields an even number. Time alone ends it early, which biases no test."""
    yield from islice(results, 2)  # These may compile.
    began, count = time.monotonic(), 2
    while True:
        spent = time.monotonic() - began
        is_due = count < wanted and spent < (thresholds.MOST_SECONDS if count < needed else thresholds.WANTED_SECONDS)
        if count >= fewest and not is_due:
            return
        yield from islice(results, 2)
        count += 2


def _observed(results: Iterator[Tensors], supports: Mapping[str, Support]) -> Tensors:
    """Adds the reference's results to the supports, and returns their windows."""
    windows: dict[str, list[torch.Tensor]] = {name: [] for name in supports}
    for result in results:
        for name, support in supports.items():
            support.seen.add(result[name])
            windows[name].append(window(result[name]))
    return {name: torch.stack(each) for name, each in windows.items()}


def _counted(results: Iterator[Tensors], supports: Mapping[str, Support]) -> tuple[Tensors, Tensors]:
    """Returns the candidate's windows, and for each element how often it lay outside the support."""
    windows: dict[str, list[torch.Tensor]] = {name: [] for name in supports}
    outside = {name: torch.zeros_like(each.seen.others) for name, each in supports.items()}
    for result in results:
        for name, support in supports.items():
            outside[name] += support.excludes(result[name])
            windows[name].append(window(result[name]))
    return {name: torch.stack(each) for name, each in windows.items()}, outside
