"""Says for which sizes a kernel fails. Where two rules fit, it tries a size on which they disagree."""

import math
import operator
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from kernelscope.schema.formatting import some
from kernelscope.search.cells import OutOfBudget

_MOST_TRIES = 24  # Each size that is tried costs a run.
_FEWEST_SIZES = 5  # Some rule fits fewer sizes by chance.
_MOST_LISTED = 6  # Where no rule fits, this many failing and passing sizes are listed.
# Sizes are tried up to twice the largest that was seen, and always up to this, so that each case stays cheap.
_CHEAP_SIZE = 8
_POWERS = [2**power for power in range(1, 13)]  # These are the tiles that a kernel may have with no launch showing it.
Fails = Callable[[int], bool | None]  # None if that size cannot be tried


class _Rule(NamedTuple):
    text: str
    fails: Callable[[int], bool]
    others: tuple[str, ...] = ()  # the other sizes that it involves
    is_threshold: bool = False


class Pattern(NamedTuple):
    text: str  # "fails when N % 64 != 0"
    others: tuple[str, ...] = ()  # the other sizes that it involves
    is_list: bool = False  # no rule fits, so it lists the sizes that fail and those that pass


def of_size(name: str, seen: Mapping[int, bool], others: Mapping[str, int], tiles: list[int], fails: Fails) -> Pattern:
    """Returns for which values of one size the kernel fails.

    `seen` holds both failures and passes. `others` are the other sizes, on which the pattern may depend too.
    """
    seen, tried = dict(seen), set(seen)
    largest = max(2 * max(seen), _CHEAP_SIZE)
    moduli = sorted({*tiles, *_POWERS}, key=lambda tile: (tile not in tiles, tile))
    pool = {times * tile + by for tile in moduli for times in (1, 2, 3) for by in (0, 1)} | {*others.values()}
    settled = False
    with suppress(OutOfBudget):
        for _ in range(_MOST_TRIES):
            rules = _fitting(name, seen, others, moduli)
            sizes = sorted(each for each in pool - tried if 0 < each <= largest)
            deciding = next((each for each in sizes if len({rule.fails(each) for rule in rules}) > 1), None)
            size = deciding or _between(seen, tried, rules)
            if size is None:
                settled = True
                break
            tried.add(size)
            if (outcome := fails(size)) is not None:
                seen[size] = outcome
    if settled and len(seen) >= _FEWEST_SIZES and (rules := _fitting(name, seen, others, moduli)):
        return Pattern(f"fails when {rules[0].text}", rules[0].others)
    failing, passing = ([f"{size:,}" for size in sorted(seen) if seen[size] == each] for each in (True, False))
    text = f"fails when {name} is {some(failing, _MOST_LISTED)}, and passes when it is {some(passing, _MOST_LISTED)}"
    return Pattern(text, is_list=True)


def _between(seen: Mapping[int, bool], tried: set[int], rules: list[_Rule]) -> int | None:
    """Returns the next size at which to bisect a threshold, until a pass and a failure are neighbours."""
    if not (rules and rules[0].is_threshold):
        return None
    low, high = next(pair for pair in pairwise(sorted(seen)) if seen[pair[0]] != seen[pair[1]])
    guesses = [(low + high) // 2]
    if low.bit_count() == 1:  # A threshold often lies just past a tile.
        guesses.insert(0, low + 1)
    return next((each for each in guesses if low < each < high and each not in tried), None)


def _fitting(name: str, seen: Mapping[int, bool], others: Mapping[str, int], moduli: list[int]) -> list[_Rule]:
    rules = _rules(name, seen, others, moduli)
    return [rule for rule in rules if all(rule.fails(size) == failed for size, failed in seen.items())]


def _rules(name: str, seen: Mapping[int, bool], others: Mapping[str, int], moduli: list[int]) -> Iterator[_Rule]:
    """Yields the rules that may describe the failing sizes, simplest first."""

    def rule(text: str, test: Callable[[int, int], bool], constant: int, *involved: str) -> _Rule:
        return _Rule(text, lambda size: test(size, constant), involved, test in (operator.gt, operator.lt))

    passing = [size for size, failed in seen.items() if not failed]
    yield from (rule(f"{name} % {tile} != 0", lambda n, tile: n % tile != 0, tile) for tile in moduli)
    yield _Rule(f"{name} == 1", lambda n: n == 1)
    yield rule(f"{name} > {max(passing):,}", operator.gt, max(passing))
    yield rule(f"{name} < {min(passing):,}", operator.lt, min(passing))
    yield _Rule(f"{name} is not a power of two", lambda n: n.bit_count() != 1)
    for other, size in others.items():
        yield rule(f"{name} != {other}", operator.ne, size, other)
        yield rule(f"{name} > {other}", operator.gt, size, other)
        yield rule(f"{name} < {other}", operator.lt, size, other)
    count = math.prod(others.values())
    for tile in moduli:
        if others:
            text = f"({' * '.join([name, *others])}) % {tile} != 0"
            yield rule(text, lambda n, tile: n * count % tile != 0, tile, *others)
        yield rule(f"{name} % {tile} == 0", lambda n, tile: n % tile == 0, tile)
        yield rule(f"{name} % {tile} == 1", lambda n, tile: n % tile == 1, tile)
        yield rule(f"{name} > {tile} and {name} % {tile} != 0", lambda n, tile: n > tile and n % tile != 0, tile)
        text = f"{name} is not a power of two, or is under {tile}"
        yield rule(text, lambda n, tile: n.bit_count() != 1 or n < tile, tile)
