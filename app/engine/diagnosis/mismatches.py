"""One failing output, boiled down to where it is wrong and a sample of its elements, at any size."""

import math
from functools import cached_property

import torch
from msgspec.structs import replace

from kernelscope.engine.compare.blocks import take, whole
from kernelscope.engine.diagnosis.regions import in_words
from kernelscope.engine.run import Run
from kernelscope.schema.findings import Finding
from kernelscope.schema.queries import ErrorMap, Region
from kernelscope.schema.report import Check, Judgement
from kernelscope.schema.rules import REFERENCE

Tensor = torch.Tensor
_SAMPLE = 4096
_FEWEST = 4  # wrong elements from which a pattern can be told
_LONGEST_PROFILE = 2**20
EXACTLY, MOSTLY = 0.95, 0.7  # shares of the sample that a guess explains


class MismatchSample:
    def __init__(self, run: Run, candidate: str, check: Check) -> None:
        self.run, self.check, self.implementation = run, check, run.info.implementations[candidate]
        self.info = run.info.output(check.output)
        self.name, self.shape = check.output, self.info.shape
        self.expected, self.actual = run.values(check.against, self.name), run.values(candidate, self.name)
        self.baseline = run.values(REFERENCE, self.name)
        self._generator = torch.Generator().manual_seed(0)
        self._survey(ErrorMap(run.info.id, self.name, candidate, check.against, check.limit))
        # The sample: mismatches, and as many elements from anywhere in the box round them.
        self.index = torch.cat([self.bad, self.in_box(len(self.bad) if self.shape else 0)])
        self.e, self.a = self.pick(self.expected), self.pick(self.actual)
        self.error = torch.where(self.a == self.e, 0.0, self.a - self.e).nan_to_num(torch.inf, torch.inf, -torch.inf)
        self.error[self.a.isnan() & self.e.isnan()] = 0
        self.unit = self.unit_at(self.index)
        self.wrong = self.error.abs() > 6 * self.unit

    def pick(self, tensor: Tensor, index: Tensor | None = None) -> Tensor:
        """Its values at the sample, in float64 on the CPU."""
        index = self.index if index is None else index
        return take(tensor, *index.T).cpu().double().expand(len(index)).clone()

    def unit_at(self, index: Tensor) -> Tensor:
        """About the most that rounding does to these elements."""
        noise, limit = self.run.noise(self.name), self.check.limit
        if noise is not None and limit.noise:
            return self.pick(noise, index) * self.run.info.noise[self.name].slack
        return (limit.atol + limit.rtol * self.pick(self.expected, index).abs().nan_to_num(0, 0)) / 4

    def in_box(self, count: int) -> Tensor:
        columns = [torch.randint(*span, (count,), generator=self._generator) for span in self.region]
        return torch.stack(columns, 1) if columns else torch.zeros(count, 0, dtype=torch.int64)

    def explains(self, guess: Tensor, where: Tensor | None = None, within: float = 0.02) -> float:
        """The share of the wrong elements that a guess reproduces. Each right one that it spoils counts against it.

        It may miss by rounding, or by a share of the error, `within`, since a lesser fault may be there too.
        """
        where = torch.ones_like(self.wrong) if where is None else where
        left, size = (self.a - guess).abs(), self.error.abs().nan_to_num(posinf=0)
        left[(self.a == guess) | (self.a.isnan() & guess.isnan())] = 0
        # A value brings the rounding of the place that it came from, and a factor multiplies it.
        gain = (_rms(guess) / _rms(self.e) if _rms(self.e) else 1.0) if guess.any() else 0.0
        unit = torch.maximum(self.unit, self.unit.nanmedian()) * max(1.0, min(gain, 1e6))
        matched = left <= torch.maximum(within * size, torch.minimum(4 * unit, 0.3 * size))
        spoiled = ~self.wrong & ~(left <= 10 * unit)
        wrong = self.wrong & where
        if len(self.index[wrong].unique(dim=0) if self.shape else ()) < _FEWEST:
            return 0.0
        return int((matched & wrong).sum()) / int(wrong.sum() + (spoiled & where).sum())

    @cached_property
    def collapsed(self) -> bool:
        """The wrong elements are NaN, infinite or zero: what an overflow leaves."""
        values = self.a[self.wrong]
        return bool(len(values)) and bool((~values.isfinite() | (values == 0)).double().mean() > 0.5)

    @property
    def constant(self) -> bool:
        """Then the result says nothing of what it was made from."""
        return len(self.a[self.wrong].nan_to_num().unique()) == 1

    @property
    def size(self) -> float:
        return relative_error(self.check)

    def finding(self, cause: str, summary: str, confirmed: bool = False) -> Finding:
        return Finding(cause, summary, confirmed, output=self.name, region=self.region, where=self.where)

    def _survey(self, error_map: ErrorMap) -> None:
        device, total = self.actual.device, max(1, self.check.metrics.mismatched)
        profiles = [
            torch.zeros(size * (size <= _LONGEST_PROFILE), dtype=torch.bool, device=device) for size in self.shape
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
            count = math.ceil(_SAMPLE * len(at) / total)
            chosen = torch.randint(len(at), (count,), generator=self._generator).to(device)
            found.append((at if count >= len(at) else at[chosen]).cpu())
        worst = torch.tensor([self.check.metrics.worst_index or (0,) * len(self.shape)], dtype=torch.int64)
        self.bad = torch.cat(found) if found else worst
        self.region: Region = whole(self.actual)
        if found:
            corners = torch.stack(lows).amin(0).tolist(), (torch.stack(highs).amax(0) + 1).tolist()
            self.region = tuple(zip(*corners, strict=True))
        marked = [each.cpu().numpy() for each in profiles]
        self.where = in_words(self.info, self.region, marked, self.check.metrics.mismatched) if found else ""


def lead_sample(run: Run, judgement: Judgement) -> MismatchSample | None:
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
