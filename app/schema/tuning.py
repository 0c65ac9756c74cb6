"""The evidence for choosing a tolerance by hand."""

import math
from collections.abc import Sequence

from msgspec import Struct

from kernelscope.schema.arrays import Array
from kernelscope.schema.report import Verdict
from kernelscope.schema.rules import NOISE, Choice, Tolerance

RTOLS = (0.0, *(float(f"{digit}e{power}") for power in range(-8, 0) for digit in (1, 1.5, 2, 3, 5, 7)))
MARGIN = 2.0  # A suggestion allows this many times what its seeds need.


class RequiredTolerance(Struct, frozen=True, tag=True):
    """What one result needs to pass against the reference, in one output or in all."""

    atols: tuple[float, ...]  # the least, for each of RTOLS; infinite if a NaN or an infinity is unmatched
    typical: float  # the size of the reference's values
    step: float = 0.0  # one ULP of the output's dtype over the value, at most

    def passes(self, tolerance: Tolerance) -> bool:
        return self.atols[RTOLS.index(tolerance.rtol)] <= tolerance.atol

    def pairs(self) -> list[Tolerance]:
        """Returns the tightest passing pairs, without those where a larger rtol buys little."""
        found: list[Tolerance] = []
        for rtol, atol in zip(RTOLS, self.atols, strict=True):
            if math.isfinite(atol) and (not found or atol < found[-1].atol / 2):
                found.append(Tolerance(round_up(atol), rtol))
        return found


class StudyRequest(Struct, frozen=True, tag=True):
    run: str
    output: str
    candidate: str


class RuleVerdict(Struct, frozen=True):
    rule: str
    verdict: Verdict | None  # None where it does not apply
    mismatched: int = 0
    failing: tuple[str, ...] = ()  # outputs


class ToleranceStudy(Struct, frozen=True, tag=True):
    density: Array  # counts, by log10 of the error down and of |reference| across
    sizes: tuple[float, float]  # its extent across; smaller values, and zero, lie on the edge
    errors: tuple[float, float]
    equal: int  # elements with no error, which a log scale cannot show
    needs: RequiredTolerance  # of this output alone
    rule_verdicts: tuple[RuleVerdict, ...]

    def hides_a_fault(self, output: str | None) -> bool:
        """Says whether the passing pairs allow more than rounding explains, in this output or else in any."""
        failing = next((each.failing for each in self.rule_verdicts if each.rule == NOISE), ())
        return bool(failing) and output in (None, *failing)


class InjectionRequest(Struct, frozen=True, tag=True):
    run: str
    output: str
    candidate: str
    choice: Choice


class InjectedFault(Struct, frozen=True):
    name: str
    verdict: Verdict
    ratio: float  # its worst error over the limit
    as_a_whole: bool = False  # No one element is past the usual limit, and the ratio is to a lowered one.


class InjectedFaults(Struct, frozen=True, tag=True):
    faults: tuple[InjectedFault, ...]  # all zeros first
    rounding_only: InjectedFault | None  # the truth, rounded once


class Suggestion(Struct, frozen=True):
    tolerance: Tolerance
    seeds: int
    passed: int  # of as many further seeds, which it did not see


def suggest(seen: Sequence[RequiredTolerance], unseen: Sequence[RequiredTolerance]) -> Suggestion | None:
    """Returns the pair that allows least at a typical value, with both numbers raised by the margin."""
    atols = [max(each) for each in zip(*(needs.atols for needs in seen), strict=True)]
    if not math.isfinite(atols[0]):
        return None
    usable = [at for at, rtol in enumerate(RTOLS) if MARGIN * rtol <= RTOLS[-1]]
    best = min(usable, key=lambda at: atols[at] + RTOLS[at] * seen[0].typical / 2)
    # Results that differ at all will, on some seed, differ by one ULP at a large value.
    least = max(MARGIN * RTOLS[best], seen[0].step if atols[0] else 0.0)
    rtol = next((each for each in RTOLS if each >= least), RTOLS[-1])
    tolerance = Tolerance(round_up(MARGIN * atols[best]), rtol)
    return Suggestion(tolerance, len(seen), sum(needs.passes(tolerance) for needs in unseen))


def round_up(value: float) -> float:
    """Rounds up to two digits, and clear of the value itself, since limits are worked out in fp32."""
    if value <= 0:
        return 0.0
    power = math.floor(math.log10(value)) - 1
    return float(f"{math.floor(value * 1.0001 / 10.0**power) + 1}e{power}")
