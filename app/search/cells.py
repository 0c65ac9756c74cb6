"""One case with its result, and a runner that caches them."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import msgspec

from kernelscope.reporting.wording import MARKS
from kernelscope.schema.case import Case
from kernelscope.schema.errors import ErrorInfo
from kernelscope.schema.findings import OTHER
from kernelscope.schema.report import Judgement, Report
from kernelscope.schema.variants import AS_GIVEN

# A case that the op, the reference or the kernel turns down is skipped: that is no wrong result.
Outcome = Literal["pass", "unsure", "fail", "skipped"]
OUTCOME_MARKS: dict[Outcome, str] = {
    "pass": MARKS["pass"],
    "unsure": MARKS["unsure"],
    "fail": MARKS["fail"],
    "skipped": "–",
}
# This yields each case with its result, in any order, and may leave some out once it is told to stop.
RunMany = Callable[[Sequence[Case]], Iterable[tuple[Case, Report | ErrorInfo]]]
_FAR_OFF = 0.01  # A larger rel_max is seldom rounding, so shrinking treats it as another kind of failure.


@dataclass(frozen=True)
class Cell:
    case: Case
    result: Report | ErrorInfo

    @property
    def judgement(self) -> Judgement | None:
        return self.result.judgements[0] if isinstance(self.result, Report) else None

    @property
    def outcome(self) -> Outcome:
        judgement = self.judgement
        if judgement is None:
            return "skipped"
        if judgement.verdict == "error":
            return "fail" if judgement.error and judgement.error.fatal else "skipped"
        return judgement.verdict

    @property
    def summary(self) -> str:
        return self.result.message if isinstance(self.result, ErrorInfo) else self.result.judgements[0].summary

    @property
    def text(self) -> str:
        dtype = None if self.case.dtype == AS_GIVEN else self.case.dtype
        return ", ".join(filter(None, (self.case.sizes_text(), dtype, self.case.options_text())))

    @property
    def cause(self) -> str:
        findings = self.result.findings(self.result.judgements[0]) if isinstance(self.result, Report) else ()
        return findings[0].cause if findings and findings[0].cause != OTHER else ""

    @property
    def symptom(self) -> str | None:
        """Returns how the case fails, in terms that hold at any size. Cases with one symptom fail the same way."""
        if self.outcome != "fail" or not (self.judgement and isinstance(self.result, Report)):
            return None
        implementation, check = self.result.run.implementations[self.judgement.candidate], self.judgement.worst_check()
        if implementation.error:
            return implementation.error.kind
        if guarded := [each for each in implementation.findings if each.confirmed]:
            return guarded[0].cause
        if implementation.violations or check is None:
            return "form"
        if check.metrics.nonfinite_mismatched:
            return "not finite"
        return "far off" if check.metrics.rel_max > _FAR_OFF else "slightly off"


class OutOfBudget(Exception):
    pass


class CaseRunner:
    """Tries no case twice, and none after the deadline."""

    def __init__(self, run_many: RunMany, on_cell: Callable[[Cell], None] = lambda _: None) -> None:
        self._run_many, self._on_cell = run_many, on_cell
        self.cells: dict[bytes, Cell] = {}
        self.deadline = float("inf")

    def remember(self, cell: Cell) -> None:
        self.cells[msgspec.json.encode(cell.case)] = cell
        self._on_cell(cell)

    def one(self, case: Case) -> Cell:
        for cell in self.many([case]):
            return cell
        raise OutOfBudget

    def many(self, cases: Iterable[Case]) -> Iterator[Cell]:
        """Yields the results of as many of the cases as there is time for."""
        wanted = {msgspec.json.encode(case): case for case in cases}
        fresh = [case for key, case in wanted.items() if key not in self.cells]
        yield from [self.cells[key] for key in wanted if key in self.cells]
        for case, result in self._run_many(fresh) if fresh and time.monotonic() < self.deadline else ():
            self.remember(cell := Cell(case, result))
            yield cell
            if time.monotonic() > self.deadline:
                return
