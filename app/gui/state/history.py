"""Keeps the runs so far, within limits on their number and size."""

from dataclasses import dataclass

import msgspec

from kernelscope.reporting import wording
from kernelscope.reporting.changes import Result
from kernelscope.schema.case import Case
from kernelscope.schema.errors import ErrorInfo
from kernelscope.schema.report import Report, Verdict, worst_verdict

MAX_RUNS, MAX_BYTES = 200, 2**26  # These count reports only, since tensors stay in the engine.


@dataclass(eq=False)
class Entry:
    number: int
    name: str
    case: Case
    result: Report | ErrorInfo
    notes: str = ""

    @property
    def report(self) -> Report | None:
        return self.result if isinstance(self.result, Report) else None

    @property
    def dtype(self) -> str | None:
        return wording.dtype(self.report.run) if self.report else None

    @property
    def verdict(self) -> Verdict:
        return self.report.verdict if self.report else "error"

    def result_of(self, candidate: str) -> Result | None:
        return Result(self.report, candidate, f"run {self.number}", self.notes) if self.report else None


def worst_of(entries: list[Entry]) -> Entry:
    return next(entry for entry in entries if entry.verdict == worst_verdict(each.verdict for each in entries))


class History:
    def __init__(self) -> None:
        self._sizes: dict[Entry, int] = {}  # oldest first
        self._count = 0

    @property
    def entries(self) -> list[Entry]:
        return list(self._sizes)

    def add(self, name: str, case: Case, result: Report | ErrorInfo, notes: str) -> Entry:
        self._count += 1
        entry = Entry(self._count, name, case, result, notes)
        self._sizes[entry] = len(msgspec.msgpack.encode(result))
        return entry

    def last_of(self, target: str) -> Entry | None:
        return next((entry for entry in reversed(self._sizes) if entry.case.target == target), None)

    def trim(self, in_use: list[Entry | None]) -> list[Entry]:
        """Drops and returns the oldest runs over the limits. The latest run stays, and so do runs with notes."""
        dropped = []
        for entry in self.entries[:-1]:
            if len(self._sizes) <= MAX_RUNS and sum(self._sizes.values()) <= MAX_BYTES:
                break
            if entry not in in_use and not entry.notes:
                dropped.append(entry)
                del self._sizes[entry]
        return dropped
