"""Hunts for the cases in which a kernel fails, by changing one thing at a time."""

import itertools
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from kernelscope.schema.case import Case
from kernelscope.schema.launches import chosen_configs
from kernelscope.schema.ops import OpInfo
from kernelscope.schema.report import Report, RunInfo
from kernelscope.search import axes, patterns
from kernelscope.search.cells import CaseRunner, Cell, OutOfBudget
from kernelscope.search.shrinking import shrink

# The search and the patterns end by these shares of the budget, which leaves time for shrinking.
_SEARCH, _PATTERNS = 0.55, 0.8
# So many failures are shrunk. Each but the last may take this share of the time that is left.
_MOST_SHRUNK, _SHRINKING = 3, 0.7
# A size up to this is likely a count of heads or groups, and is not aligned to a tile.
_SMALL_SIZE = 8
# A size is aligned to the largest tile only if that makes it less than this many times larger.
_MOST_GROWTH = 4
_MOST_LISTED = 5  # values in one pattern
OnSeen = Callable[[str, Any, Cell], None]  # an axis, its value, and the result


@dataclass(frozen=True)
class FailurePattern:
    pattern: str  # "fails when N % 64 != 0"
    axis: str | None
    smallest: Cell
    minimal: bool = False  # whether shrinking came to its end
    others: tuple[str, ...] = ()  # as in Pattern
    is_list: bool = False

    @property
    def title(self) -> str:
        return "The smallest case that fails this way" if self.minimal else "The smallest case that was found"


@dataclass(frozen=True)
class Hunt:
    failures: tuple[FailurePattern, ...]
    tried: int
    failing: int
    skipped: int
    untried: int  # for lack of time
    start: Cell | None = None  # the passing case that stood in for one which failed as it was given

    @property
    def summary(self) -> str:
        skipped = f", and {self.skipped} turned down" if self.skipped else ""
        late = f" It ended early, with {self.untried} more to try." if self.untried else ""
        start = (
            f"As given it fails, so each change was made to a case that passes: {self.start.text}. "
            if self.start
            else ""
        )
        return f"{start}{self.tried - self.skipped} cases were run{skipped}; {self.failing or 'none'} failed.{late}"


def hunt(runner: CaseRunner, op: OpInfo, base: Cell, budget: float, on_seen: OnSeen = lambda *_: None) -> Hunt:
    """Searches for failing cases, finds their patterns and shrinks them, all within `budget` seconds."""
    assert isinstance(base.result, Report)
    began, hunter = time.monotonic(), _Hunter(runner, op, base, base.result.run, on_seen)
    runner.deadline = began + _SEARCH * budget
    hunter.search()
    runner.deadline = began + _PATTERNS * budget
    found = _distinct(list(hunter.failures()))
    for place, failure in enumerate(found[:_MOST_SHRUNK]):
        runner.deadline = time.monotonic() + (began + budget - time.monotonic()) * (
            _SHRINKING if found[place + 1 :] else 1
        )
        undone = (failure.axis, axes.value_of(hunter.start.case, failure.axis)) if failure.axis else None
        smallest, minimal = shrink(runner, op, failure.smallest, hunter.sizes, hunter.tiles, undone)
        found[place] = replace(failure, smallest=smallest, minimal=minimal)
    outcomes = Counter(cell.outcome for cell in runner.cells.values())
    return Hunt(
        tuple(found),
        outcomes.total(),
        outcomes["fail"],
        outcomes["skipped"],
        hunter.untried,
        hunter.start if base.outcome != hunter.start.outcome else None,
    )


def _distinct(found: list[FailurePattern]) -> list[FailurePattern]:
    """Drops repeated patterns: one that ties two sizes, such as "N != K", is found along both."""
    kept: list[FailurePattern] = []
    for each in sorted(found, key=lambda each: each.is_list):
        if not any(each.axis in other.others for other in kept):
            kept.append(each)
    return [each for each in found if each in kept]


class _Hunter:
    def __init__(self, runner: CaseRunner, op: OpInfo, base: Cell, run: RunInfo, on_seen: OnSeen) -> None:
        self._on_seen = on_seen
        self._runner, self._op, self._base, self._run = runner, op, base, run
        self.start = base  # the case from which one thing is changed at a time
        self._seen: dict[str, dict[Any, Cell]] = {}
        self.tiles, self.untried = axes.tiles_of(run), 0
        self.sizes = [name for name in axes.names(op) if name in op.sizes and type(run.case.sizes[name]) is int]
        self.sizes = [] if run.case.inputs else self.sizes  # Saved inputs cannot be resized.

    def search(self) -> None:
        with suppress(OutOfBudget):
            if self._op.constants:
                self.sizes = [name for name in self.sizes if self._shapes_follow(name)]
            if self._base.outcome == "fail":
                self.start = next(
                    (each for each in map(self._runner.one, self._nearby_cases()) if each.outcome == "pass"), self._base
                )
            # The config is pinned, or the autotuner would choose anew for each size, and two things would change.
            run = self.start.result.run if isinstance(self.start.result, Report) else self._run
            if len(chosen := set(chosen_configs(run.implementations[run.candidates[0]].launches).values())) == 1:
                pinned = self._runner.one(self.start.case.changed(config=chosen.pop()))
                self.start = pinned if pinned.outcome == self.start.outcome else self.start
        start = self.start.case
        options = [name for name in self._op.sizes if self._op.sizes[name].kind == "bool" and name not in axes.FIELDS]
        lines = []
        for name in (*self.sizes, "layout", "values", "config", "dtype", *options):
            values = (axes.value_of(self._base.case, name), *axes.usual(name, self._op, self._run).values)
            lines.append([(name, axes.with_value(start, name, value)) for value in values])
            self._seen[name] = {}
            self._record(name, self.start)
        # The axes take turns, so that a short budget still reaches each of them.
        planned = [each for turn in itertools.zip_longest(*lines) for each in turn if each and each[1] != start]
        planned = [
            (name, case)
            for name, case in planned
            if self._op.accepts(case.sizes) and axes.value_of(case, name) is not None
        ]
        for cell in self._runner.many(case for _, case in planned):
            self._record(next(name for name, case in planned if case == cell.case), cell)
        self.untried = len({(n, v) for n, case in planned if (v := axes.value_of(case, n)) not in self._seen[n]})

    def failures(self) -> Iterator[FailurePattern]:
        base, start = self._base.case, self.start.case
        if self.start.outcome == "fail":
            yield FailurePattern(self._always(), None, self._base)
            return
        explained = self._base.outcome != "fail"
        # The axes that explain the case as it was given come first.
        for name in sorted(self._seen, key=lambda name: axes.value_of(base, name) == axes.value_of(start, name)):
            cells = {value: cell for value, cell in self._seen[name].items() if cell.outcome in ("pass", "fail")}
            if failing := {value: cell for value, cell in cells.items() if cell.outcome == "fail"}:
                explained = True
                example = failing.get(axes.value_of(base, name)) or next(iter(failing.values()))
                text, others, is_list = self._pattern(name, cells, list(failing))
                yield FailurePattern(text, name, example, others=others, is_list=is_list)
        if not explained:
            yield FailurePattern(f"fails as it was given, and passes with {self.start.text}", None, self._base)

    def _record(self, name: str, cell: Cell) -> Cell:
        if (value := axes.value_of(cell.case, name)) not in self._seen[name] and value is not None:
            self._seen[name][value] = cell
            self._on_seen(name, value, cell)
        return cell

    def _always(self) -> str:
        passing = [
            f"{name} is {value}"
            for name, cells in self._seen.items()
            for value, cell in cells.items()
            if cell.outcome == "pass"
        ]
        return "fails in every case that was tried" + (f", unless {_either(passing)}" if passing else "")

    def _pattern(self, name: str, cells: dict[Any, Cell], failing: list[Any]) -> patterns.Pattern:
        if name == "config":
            configs = axes.configs_of(self._run)
            named = [f"{each} ({configs[each % len(configs)]})" for each in failing]
            return patterns.Pattern(f"fails with autotune config {_either(named)}")
        if name not in self.sizes or len(failing) == len(cells):
            return patterns.Pattern(f"fails when {name} is {_either([str(each) for each in failing])}")
        start = self.start.case

        def fails(size: int) -> bool | None:
            case = axes.with_value(start, name, size)
            outcome = self._record(name, self._runner.one(case)).outcome if self._op.accepts(case.sizes) else None
            return {"fail": True, "pass": False}.get(str(outcome))

        others = {other: int(start.sizes[other]) for other in self.sizes if other != name}
        return patterns.of_size(name, {size: size in failing for size in cells}, others, self.tiles, fails)

    def _shapes_follow(self, name: str) -> bool:
        """Says whether a constant changes an input's shape. Others, such as a block size, are part of the kernel."""
        size = int(self._base.case.sizes[name])
        for value in (size + 1, 2 * size) if size > 0 else ():
            result = self._runner.one(axes.with_value(self._base.case, name, value)).result
            if isinstance(result, Report):
                return result.run.input_shapes != self._run.input_shapes
        return False

    def _nearby_cases(self) -> Iterator[Case]:
        """Returns cases near the failing one that may pass. From such a case, each axis shows its own pattern."""
        case = self._base.case
        widest = max(self.tiles)
        aligned = {name: int(case.sizes[name]) for name in self.sizes if int(case.sizes[name]) > _SMALL_SIZE}
        aligned = {
            name: -(-size // widest) * widest if size > widest / _MOST_GROWTH else 1 << (size - 1).bit_length()
            for name, size in aligned.items()
        }
        near = [
            case.resized(aligned),
            case.changed(layout="contiguous"),
            case.changed(values="normal"),
        ]
        near += [case.changed(config=each) for each in range(len(axes.configs_of(self._run)))]
        near += [
            axes.with_value(case, name, tile)
            for name in self.sizes
            for tile in self.tiles[-1:]
            if tile < int(case.sizes[name])
        ]
        return (each for each in near if each != case and self._op.accepts(each.sizes))


def _either(words: list[str]) -> str:
    if len(words) > _MOST_LISTED:
        return f"{', '.join(words[:_MOST_LISTED])}, or in {len(words) - _MOST_LISTED} more cases"
    return " or ".join(filter(None, (", ".join(words[:-1]), words[-1])))
