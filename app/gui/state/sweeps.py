"""The failures that a sweep has found, which stand beside any pass of the same code."""

from dataclasses import dataclass

from kernelscope.schema.report import Report


@dataclass(frozen=True)
class SweepTally:
    start: Report  # the run that was shown when the sweep began
    candidate: str
    failing: int
    tried: int

    def note(self, report: Report, candidate: str) -> str:
        """Returns what to say beside a pass, if the sweep was of the same code under the same rule."""
        swept, shown = ((each.run.case.target, each.run.sources, each.choice) for each in (self.start, report))
        applies = candidate == self.candidate and swept == shown
        return f"in this case, but {self.failing:,} of the sweep's {self.tried:,} fail" if applies else ""
