"""The change in the source between two results, as a unified diff."""

import difflib
from collections.abc import Callable, Iterator
from itertools import accumulate, product
from typing import NamedTuple

from kernelscope.reporting import kernel_code
from kernelscope.reporting.changes import Result
from kernelscope.schema import paths
from kernelscope.schema.ops import FIXED, FIXED_ALIAS

_MOST_CHARACTERS = 40_000
_RENAMED = 0.5  # A file counts as renamed if this share of its lines is kept, as in git.
_ABSENT = "/dev/null"


class SourceDiff(NamedTuple):
    lines: list[str]
    note: str  # what the lines cover, why there are none, or that they are cut


def between(before: Result, after: Result, most_lines: int) -> SourceDiff:
    lines, note = _whole(before, after)
    shown = sum(length <= _MOST_CHARACTERS for length in accumulate(map(len, lines[:most_lines])))
    if shown < len(lines):
        note = f"{note} The diff is cut: these are the first {shown:,} of its {len(lines):,} lines.".strip()
    return SourceDiff(lines[:shown], note)


def _whole(before: Result, after: Result) -> SourceDiff:
    old, new = before.report.run.sources, after.report.run.sources
    if not (old or new):
        return SourceDiff([], "Neither run holds any source.")
    if not (old and new):
        return SourceDiff([], f"The run {'after' if old else 'before'} holds no source to compare.")
    candidates = {before.candidate, after.candidate}
    share_files = len(candidates) == 2 and (old == new or candidates & {FIXED, FIXED_ALIAS})
    if share_files and (lines := _of_candidates(before, after)):
        note = "These are two candidates: their kernels, launchers and launches, without the definitions they share."
        return SourceDiff(lines, note)
    if lines := [line for pair in _paired(old, new) for line in _of_files(old, new, *pair)]:
        return SourceDiff(lines, "")
    if len(candidates) == 2:
        return SourceDiff([], "The source has not changed: the two are different candidates in the same files.")
    return SourceDiff([], "The source has not changed.")


def _of_candidates(before: Result, after: Result) -> list[str]:
    old = kernel_code.of_candidate(before.report.run, before.candidate, after.candidate)
    new = kernel_code.of_candidate(after.report.run, after.candidate, before.candidate)
    if not (old and new):
        return []

    def lines(result: Result, own: list[str], others: list[str]) -> list[str]:
        launches = [f"# Launched: {each}" for each in result.report.run.implementations[result.candidate].launches]
        return "\n\n".join([*(text for text in own if text not in others), "\n".join(launches)]).splitlines()

    return _unified(lines(before, old, new), lines(after, new, old), before.candidate, after.candidate)


def _paired(old: dict[str, str], new: dict[str, str]) -> Iterator[tuple[str | None, str | None]]:
    """Pairs files by path, then by name, then by content. One that was added or removed is paired with None."""
    left, right = list(old), list(new)

    def similarity(one: str, other: str) -> float:
        return difflib.SequenceMatcher(None, old[one].splitlines(), new[other].splitlines()).ratio()

    tests: tuple[Callable[[str, str], bool], ...] = (
        lambda one, other: one == other,
        lambda one, other: paths.pure(one).name == paths.pure(other).name,
        lambda one, other: len(old) == len(new) == 1 or similarity(one, other) >= _RENAMED,
    )
    for matches in tests:
        pairs = [pair for pair in product(left, right) if matches(*pair)]
        for one, other in sorted(pairs, key=lambda pair: -similarity(*pair)):
            if one in left and other in right:
                left.remove(one)
                right.remove(other)
                yield one, other
    yield from ((one, None) for one in left)
    yield from ((None, other) for other in right)


def _of_files(old: dict[str, str], new: dict[str, str], one: str | None, other: str | None) -> list[str]:
    first, second = (paths.pure(file).name if file else _ABSENT for file in (one, other))
    renamed = [f"rename from {first}", f"rename to {second}"] if one and other and first != second else []
    return renamed + _unified(
        old[one].splitlines() if one else [], new[other].splitlines() if other else [], first, second
    )


def _unified(old: list[str], new: list[str], first: str, second: str) -> list[str]:
    return list(difflib.unified_diff(old, new, first, second, n=2, lineterm=""))
