"""Numbers that sum up one call of a random kernel. Each is spread alike for the reference and a right candidate."""

from collections.abc import Iterator
from itertools import combinations
from typing import Literal, NamedTuple

import torch

from kernelscope.engine.distributions import thresholds
from kernelscope.engine.distributions.support import Support
from kernelscope.schema.formatting import number, percent

Aspect = Literal["scale", "values", "calls", "blocks", "rate", "together"]
Tensor = torch.Tensor


class Statistic(NamedTuple):
    aspect: Aspect
    output: str
    values: Tensor  # the candidate's calls first, and then the reference's
    least: float  # the difference that rounding, or a coarse generator, could make
    if_more: str
    if_less: str = ""  # Without this, only more is a fault.
    of_pairs: bool = False  # of calls


def window(values: Tensor) -> Tensor:
    flat, half = values.flatten(), thresholds.WINDOW // 2
    flat = flat if len(flat) <= 2 * half else torch.cat([flat[:half].double(), flat[-half:].double()])
    return flat.double().nan_to_num(nan=-1e300, posinf=1e200, neginf=-1e200)


class Ranked:
    """Each element of each call, by its rank in the bank. Rows are calls."""

    def __init__(self, name: str, support: Support, bank: Tensor, calls: Tensor, own: int) -> None:
        self.name, self.own, self.shape = name, own, support.seen.first.shape
        self._calls, self._dtype = calls, support.dtype
        ordered = bank.T.sort().values.contiguous()
        low, high = ordered[:, 0], ordered[:, -1]
        self._is_paired = ((ordered == low[:, None]) | (ordered == high[:, None])).all(1)
        self._nearest = torch.where((calls - low).abs() < (calls - high).abs(), low, high)
        tolerance = support.tolerance(self._nearest)
        strict = torch.where(high > low, torch.minimum(tolerance, thresholds.SHARE_OF_GAP * (high - low)), tolerance)
        strict = strict * self._is_paired
        below = torch.searchsorted(ordered, (calls - strict).T.contiguous()).T.float()
        above = len(bank) - torch.searchsorted(ordered, (calls + strict).T.contiguous(), right=True).T.float()
        self.upward = (below - above) / (2 * len(bank))
        self.outward = self.upward * bank.sum(0).sign().float()
        counts = len(bank) - below - above
        self._likelihood = (counts + 1 / 2).log()
        own_counts = torch.searchsorted(ordered, ordered, right=True) - torch.searchsorted(ordered, ordered)
        # A cut-off that is one token early or late changes little but how often the rarest values come.
        self._is_rarest = counts <= thresholds.RAREST_WITHIN * own_counts.amin(1)
        distance = (calls - self._nearest).abs()
        beyond = torch.where(self._is_paired | (calls < low) | (calls > high), distance > tolerance, False)
        self._outside = beyond if self._dtype.is_floating_point else below + above == len(bank)
        unclear = self._is_paired & (distance > strict) & (distance <= tolerance)
        self._eps = torch.finfo(self._dtype).eps if self._dtype.is_floating_point and tolerance.any() else 0.0
        # Rounding alone moves an element among the others by this much, where they lie close together.
        blurred = (self._eps * bank.abs().mean(0) / (4 * bank.std(0))).nan_to_num(0, 0).clamp_max(1) * ~self._is_paired
        self.least = thresholds.LEAST_SHIFT + unclear[:own].double().mean().item() / 2 + blurred.mean().item()

    def statistics(self) -> Iterator[Statistic]:
        yield from self._of_values()
        yield from self._of_rate()
        yield from self._of_dependence()

    def _of_values(self) -> Iterator[Statistic]:
        name, own = self.name, self.own
        if self._eps and (counted := self._is_paired & (self._calls != 0) & (self._nearest != 0)).any():
            ratios = torch.where(counted, self._calls / self._nearest, torch.nan).nanmedian(1).values.nan_to_num(1)
            text = f"The values of {name} are {ratios[:own].median():.4g} times those that the reference gives."
            least = max(thresholds.SCALE_ROUNDINGS * self._eps, thresholds.LEAST_SCALE_ERROR)
            yield Statistic("scale", name, ratios, least, text, text)
        shares = self._outside.double().mean(1)
        mine, theirs = (percent(each.mean().item()) for each in (shares[:own], shares[own:]))
        text = f"{mine} of {name} are values that the reference did not give, where chance explains {theirs}."
        yield Statistic("values", name, shares, self.least - thresholds.LEAST_SHIFT, text)

    def _of_rate(self) -> Iterator[Statistic]:
        name, width, whole = self.name, self._calls.shape[1], slice(None)
        parts = thresholds.PARTS if width >= thresholds.PARTS * thresholds.TAILS[0] else 0
        regions = {"": whole} | {
            f"In part {at + 1} of {parts}, ": slice(at * width // parts, (at + 1) * width // parts)
            for at in range(parts)
        }
        regions |= {f"In its last {each} elements, ": slice(-each, None) for each in thresholds.TAILS if each < width}

        def statistic(values: Tensor, least: float, text: str, sides: tuple[str, str], where: str = "") -> Statistic:
            """Where the share of zeros is off, that says it best."""
            zeros = (self._calls[:, regions[where]] == 0).double().mean(1)
            mine, theirs = zeros[: self.own], zeros[self.own :]
            if abs(mine.mean() - theirs.mean()) > max(thresholds.LEAST_SHIFT, theirs.std().item()):
                shares = [percent(each.mean().item()) for each in (mine, theirs)]
                text = f"is zero for {shares[0]}, and the reference's for {shares[1]}"
            more, less = (f"{where}{name} {text.format(each)}." for each in sides)
            return Statistic("rate", name, values.mean(1), least, more, less)

        for where, region in regions.items():
            yield statistic(self.outward[:, region], self.least, "takes {} values too often", ("large", "small"), where)
        yield statistic(self.upward, self.least, "is biased {}", ("upward", "downward"))
        yield statistic(self.upward.square(), self.least / 2, "varies {} than the reference's does", ("more", "less"))
        yield statistic(self._likelihood, 16 * self.least, "takes its likeliest values too {}", ("often", "seldom"))
        least = 2 * self.least if self._dtype.is_floating_point else self.least / 2
        yield statistic(self._is_rarest.float(), least, "takes its rarest values too {}", ("often", "seldom"))

    def _of_dependence(self) -> Iterator[Statistic]:
        name, own = self.name, self.own
        for signal in (self.outward, self.upward):
            centred = signal - signal.mean(1, keepdim=True)  # A wrong rate moves all alike, which is no dependence.
            peaks, lags = _correlation(centred[0::2], centred[1::2])
            lag = int(lags[: own // 2].mode().values)
            text = f"Calls are not independent: {name} repeats the draws of the call before"
            text += f", {abs(lag):,} elements on." if lag else "."
            yield Statistic("calls", name, peaks, thresholds.LEAST_PEAK, text, of_pairs=True)
            peaks, lags = _correlation(centred, centred, skips_zero=True)
            lag = abs(int(lags[:own].abs().mode().values))
            text = f"Its draws are not independent: in {name} they repeat {lag:,} element{'s' if lag != 1 else ''} on."
            yield Statistic("blocks", name, peaks, thresholds.LEAST_PEAK, text)
        shared = f"Its draws are not independent: the elements of {name} move together."
        means = self.outward.mean(1)
        together = torch.cat([(each[0::2] - each[1::2]).abs() for each in (means[:own], means[own:])])
        yield Statistic("blocks", name, together, _least(together), shared, of_pairs=True)
        if not self._dtype.is_floating_point:
            repeats = (self._calls.sort().values.diff() == 0).double().sum(1)
            mine, theirs = (number(each.mean().item(), 2) for each in (repeats[:own], repeats[own:]))
            text = f"{mine} elements of {name} repeat another in the same call, and {theirs} of the reference's."
            yield Statistic("together", name, repeats, _least(repeats), text, text)


def joint(outputs: list[Ranked]) -> Iterator[Statistic]:
    """Yields how far outputs of one shape part, as a result and its mask, or its gradient, must not."""
    for first, second in combinations(outputs, 2):
        if first.shape == second.shape:
            text = f"{second.name} does not follow the same draws as {first.name}."
            apart = (first.outward - second.outward).square().mean(1)
            yield Statistic("together", second.name, apart, (first.least + second.least) / 4, text, text)


def _least(values: Tensor) -> float:
    return thresholds.LEAST_DEPENDENCE * values.double().std().item()


def _correlation(first: Tensor, second: Tensor, skips_zero: bool = False) -> tuple[Tensor, Tensor]:
    """Returns for each row the highest correlation at any lag, in standard errors, and that lag."""
    length = 2 * first.shape[1]
    sums = torch.fft.irfft(torch.fft.rfft(first, length).conj() * torch.fft.rfft(second, length), length)
    error = (first.square().mean(1) * second.square().sum(1)).sqrt()
    scores = (sums / error[:, None]).nan_to_num(0, 0, 0)
    if skips_zero:
        scores[:, 0] = 0
    peaks, at = scores.max(1)
    return peaks, torch.where(at > length // 2, at - length, at)
