"""Reduces a failing output of any size to the region that is wrong and a sample of its elements."""

import math
from functools import cached_property

import torch
from msgspec.structs import replace

from kernelscope.engine.compare.blocks import take, whole
from kernelscope.engine.diagnosis import thresholds
from kernelscope.engine.diagnosis.regions import describe_region
from kernelscope.engine.run import Run
from kernelscope.schema.findings import Finding
from kernelscope.schema.models import LogicState
from kernelscope.schema.queries import ErrorMap, Region
from kernelscope.schema.report import Check, Judgement
from kernelscope.schema.rules import REFERENCE

Tensor = torch.Tensor


class MismatchSample:
    """A sample of one failing output.

    `expected`, `actual` and `reference` are whole tensors. `mismatches` and `index` have one row of indices for each
    element. `expected_sample`, `actual_sample`, `error`, `rounding` and `wrong` have one value for each row of `index`.
    """

    def __init__(self, run: Run, candidate: str, check: Check) -> None:
        self.run, self.check, self.implementation = run, check, run.info.implementations[candidate]
        self.info = run.info.output(check.output)
        self.name, self.shape = check.output, self.info.shape
        self._judged = check.actual or candidate
        self.expected, self.actual = run.values(check.against, self.name), run.values(self._judged, self.name)
        self.reference = run.values(REFERENCE, self.name)
        self._generator = torch.Generator().manual_seed(0)
        self._locate_mismatches(check.error_map(run.info.id, candidate))
        # The sample holds mismatches, and as many elements from anywhere in their bounding box.
        self.index = torch.cat([self.mismatches, self.random_indices(len(self.mismatches) if self.shape else 0)])
        expected, actual = self.pick(self.expected), self.pick(self.actual)
        self.expected_sample, self.actual_sample = expected, actual
        self.error = torch.where(actual == expected, 0.0, actual - expected).nan_to_num(
            torch.inf, torch.inf, -torch.inf
        )
        self.error[actual.isnan() & expected.isnan()] = 0
        self.rounding = self.rounding_at(self.index)
        self.wrong = self.error.abs() > thresholds.WRONG_ROUNDINGS * self.rounding

    def pick(self, tensor: Tensor, index: Tensor | None = None) -> Tensor:
        """Returns a tensor's values at these indices, or else at the sample's, in float64 on the CPU."""
        index = self.index if index is None else index
        return take(tensor, *index.T).cpu().double().expand(len(index)).clone()

    def rounding_at(self, index: Tensor) -> Tensor:
        """Returns about the most that rounding does to these elements."""
        noise, limit = self.run.noise(self.name, self._judged), self.check.limit
        if noise is not None and limit.noise:
            return self.pick(noise, index) * (1 if self.check.actual else self.run.info.noise[self.name].slack)
        tolerance = limit.atol + limit.rtol * self.pick(self.expected, index).abs().nan_to_num(0, 0)
        return tolerance / thresholds.ROUNDINGS_PER_TOLERANCE

    def random_indices(self, count: int) -> Tensor:
        """Returns indices from anywhere in the region that is wrong."""
        columns = [torch.randint(*span, (count,), generator=self._generator) for span in self.region]
        return torch.stack(columns, 1) if columns else torch.zeros(count, 0, dtype=torch.int64)

    def explains(self, guess: Tensor, where: Tensor | None = None, within: float = thresholds.MATCH_SHARE) -> float:
        """Returns the share of the wrong elements that a guess reproduces. Right ones that it spoils count against it.

        It may miss by rounding, or by a share of the error, `within`, since a lesser fault may be there too.
        """
        where = torch.ones_like(self.wrong) if where is None else where
        left, size = (self.actual_sample - guess).abs(), self.error.abs().nan_to_num(posinf=0)
        left[(self.actual_sample == guess) | (self.actual_sample.isnan() & guess.isnan())] = 0
        # A value brings the rounding of the place that it came from, and a factor multiplies it.
        gain = (_rms(guess) / _rms(self.expected_sample) if _rms(self.expected_sample) else 1.0) if guess.any() else 0.0
        rounding = torch.maximum(self.rounding, self.rounding.nanmedian()) * max(
            1.0, min(gain, thresholds.LARGEST_GAIN)
        )
        excused = torch.minimum(thresholds.MATCH_ROUNDINGS * rounding, thresholds.MOST_EXCUSED_SHARE * size)
        matched = left <= torch.maximum(within * size, excused)
        spoiled = ~self.wrong & ~(left <= thresholds.SPOILED_ROUNDINGS * rounding)
        wrong = self.wrong & where
        # Nearly any guess can come to zero or NaN, so a match must also hold without them, and on several values.
        telling = wrong & (self.actual_sample != 0) & self.actual_sample.isfinite()
        if len(self._positions[matched & telling].unique()) < thresholds.FEWEST_MISMATCHES:
            return 0.0
        if len(self.actual_sample[matched & telling].unique()) < thresholds.FEWEST_DISTINCT_VALUES:
            return 0.0
        against = int((spoiled & where).sum())
        return min(int((matched & each).sum()) / (int(each.sum()) + against) for each in (wrong, telling))

    def spoils_the_rest(self, guess: Tensor) -> bool:
        """Says whether a guess at the whole output is wrong in much that the candidate gets right."""
        columns = [torch.randint(size, (thresholds.REGION_SAMPLE,), generator=self._generator) for size in self.shape]
        index = torch.stack(columns, 1) if columns else self.index
        actual, rounding = self.pick(self.actual, index), self.rounding_at(index)
        right = (actual - self.pick(self.expected, index)).abs() <= thresholds.WRONG_ROUNDINGS * rounding
        spoiled = (actual - self.pick(guess, index)).abs() > thresholds.SPOILED_ROUNDINGS * rounding.clamp_min(
            rounding.nanmedian()
        )
        return bool((right & spoiled).double().mean() > 1 - thresholds.MOSTLY)

    @property
    def logic(self) -> LogicState:
        return self.implementation.logic.state if self.implementation.logic else "unknown"

    @cached_property
    def _positions(self) -> Tensor:
        """Returns each row of `index` as one number, since rows are slow to tell apart."""
        strides = [math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]
        return self.index @ torch.tensor(strides, dtype=torch.int64)

    @cached_property
    def looks_overflowed(self) -> bool:
        """Says whether most wrong elements are NaN, infinite or zero, as an overflow leaves them."""
        values = self.actual_sample[self.wrong]
        lost = ~values.isfinite() | (values == 0)
        return bool(len(values)) and bool(lost.double().mean() > thresholds.OVERFLOWED_SHARE)

    @property
    def may_overflow(self) -> bool:
        """Zeros that float64 gives too come from the logic, as of a threshold, however the inputs' size moves them."""
        return self.looks_overflowed and (self.logic != "differs" or bool(self.check.metrics.nonfinite_mismatched))

    @property
    def is_constant(self) -> bool:
        """Says whether all wrong elements are equal, so that they tell nothing of what they were made from."""
        return len(self.actual_sample[self.wrong].nan_to_num().unique()) == 1

    @property
    def size(self) -> float:
        """Returns the relative RMS error of the whole output."""
        return relative_error(self.check)

    def finding(self, cause: str, summary: str, confirmed: bool = False) -> Finding:
        return Finding(cause, summary, confirmed, output=self.name, region=self.region, where=self.where)

    def _locate_mismatches(self, error_map: ErrorMap) -> None:
        device, total = self.actual.device, max(1, self.check.metrics.mismatched)
        profiles = [
            torch.zeros(size if size <= thresholds.LONGEST_PROFILE else 0, dtype=torch.bool, device=device)
            for size in self.shape
        ]
        found, lows, highs = [], [], []
        for block, errors in self.run.operands(error_map).errors():
            if not len(at := errors.mismatched.nonzero()):
                continue
            at += torch.tensor([start for start, _ in block], dtype=torch.int64, device=device)
            lows.append(at.amin(0))
            highs.append(at.amax(0))
            for axis, profile in enumerate(profiles):
                profile[at[:, axis] if len(profile) else []] = True
            count = math.ceil(thresholds.SAMPLE_SIZE * len(at) / total)
            chosen = torch.randint(len(at), (count,), generator=self._generator).to(device)
            found.append((at if count >= len(at) else at[chosen]).cpu())
        worst = torch.tensor([self.check.metrics.worst_index or (0,) * len(self.shape)], dtype=torch.int64)
        self.mismatches = torch.cat(found) if found else worst
        self.region: Region = whole(self.actual)
        if found:
            corners = torch.stack(lows).amin(0).tolist(), (torch.stack(highs).amax(0) + 1).tolist()
            self.region = tuple(zip(*corners, strict=True))
        marked = [each.cpu().numpy() for each in profiles]
        self.where = describe_region(self.info, self.region, marked, self.check.metrics.mismatched) if found else ""


def worst_sample(run: Run, judgement: Judgement) -> MismatchSample | None:
    """Returns the sample of the output that fails worst, or None if no output's values are wrong."""
    checks = tuple(each for each in judgement.checks if each.failed and run.info.output(each.output).kind != "input")
    check = replace(judgement, checks=checks).worst_check()
    return MismatchSample(run, judgement.candidate, check) if check else None


def relative_error(check: Check) -> float:
    metrics = check.metrics
    if metrics.nonfinite_mismatched:
        return math.inf
    return metrics.rms / metrics.rms_expected if metrics.rms_expected else math.inf if metrics.rms else 0.0


def _rms(values: Tensor) -> float:
    return values.nan_to_num(0, 0, 0).square().mean().sqrt().item()
