"""Finds the smallest case that fails the same way."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from kernelscope.schema.case import Case
from kernelscope.schema.ops import OpInfo
from kernelscope.schema.variants import AS_GIVEN
from kernelscope.search.axes import with_value
from kernelscope.search.cells import CaseRunner, Cell, OutOfBudget


def shrink(
    runner: CaseRunner,
    op: OpInfo,
    start: Cell,
    sizes: Sequence[str],
    tiles: Sequence[int],
    undone: tuple[str, Any] | None,
) -> tuple[Cell, bool]:
    """Returns the smallest failing case that was found, and whether the search ended before its time ran out.

    Only a simpler case is ever taken, so the search ends. `undone` is the axis that brought the failure, and its value
    before. With that value a case must pass, or it fails for another reason.
    """
    best, before = start, None

    def take(case: Case) -> bool:
        nonlocal best
        if case == best.case or not op.accepts(case.sizes) or (cell := runner.one(case)).symptom != start.symptom:
            return False
        if undone and runner.one(with_value(case, *undone)).outcome == "fail":
            return False
        best = cell
        return True

    with suppress(OutOfBudget):
        for field in ("values", "layout"):
            take(with_value(best.case, field, AS_GIVEN))
        while best is not before:
            before = best
            for name in sorted(sizes, key=lambda name: -int(best.case.sizes[name])):
                size, least = int(best.case.sizes[name]), max(1, int(op.sizes[name].minimum))
                smaller = sorted(each for each in set(_smaller(size, least, tiles)) if least <= each < size)
                any(take(with_value(best.case, name, each)) for each in smaller)
        return best, True
    return best, False


def _smaller(size: int, least: int, tiles: Sequence[int]) -> Iterator[int]:
    yield from (least, 2, 3, size // 8, size // 2, 3 * size // 4, 7 * size // 8, size - 1)
    for tile in tiles:
        yield from (size % tile, tile, tile + 1, size - tile)
