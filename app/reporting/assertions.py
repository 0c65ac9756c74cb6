"""A list of assertions as plain lines, for the end of pytest's report or of a script's output."""

from collections import Counter
from collections.abc import Iterator, Sequence

from kernelscope.schema import paths
from kernelscope.schema.assertions import TITLES
from kernelscope.schema.records import AssertionRecord

_MOST_SUSPECTS = 3


def title(record: AssertionRecord) -> str:
    if record.verdict == "error":
        return "not checked"
    if record.passed:
        return (
            "accepts zeros" if record.verdict != "fail" else f"hides {TITLES[record.conclusion].removeprefix('loses ')}"
        )
    return TITLES[record.conclusion]


def advice(record: AssertionRecord) -> str:
    """Returns the next step, in a few words."""
    if record.suspects:
        first, action = record.suspects[0], "Apply the fix for" if record.fix else "Look at"
        return f"{action} {paths.pure(first.file).name}, line {first.line}: {first.code}"
    if (found := record.suggested_tolerance) and record.conclusion == "rounding":
        return f"Use atol={found.atol:g}, rtol={found.rtol:g}"
    return record.summary


def tally(records: Sequence[AssertionRecord]) -> str:
    return ", ".join(f"{count} {name}" for name, count in Counter(map(title, records)).most_common())


def summary(records: Sequence[AssertionRecord]) -> Iterator[str]:
    fixes: set[str] = set()
    for record in sorted(records, key=lambda each: each.test):  # Under xdist they are listed as they end.
        yield f"{record.test}: {title(record)}"
        yield f"  {record.assertion}"
        yield f"  {record.summary}"
        for number, each in enumerate(record.suspects[:_MOST_SUSPECTS], 1):
            yield f"  Suspect {number}: {each.file}, line {each.line}: {each.code}"
            yield f"    {each.reason}"
        yield from (f"  {each}" for each in filter(None, [record.suspects_note]))
        yield from (
            f"  Cause: {each.summary}"
            for each in record.findings[:1]
            if each.confirmed and each.summary not in record.summary
        )
        if record.fix and record.fix.diff in fixes:
            yield "  The fix above mends this one too."
        elif record.fix:
            fixes.add(record.fix.diff)
            yield f"  Fix, not applied. It has passed {'; '.join(record.fix.proven)}."
            yield from (f"    {line}" for line in record.fix.diff.splitlines())
        yield from (f"  Warning: {each}" for each in record.warnings)
    if len(records) > 1:
        yield f"{tally(records)}."
