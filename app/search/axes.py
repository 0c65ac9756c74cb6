"""The axes of a sweep: what can be varied, and over which values."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from kernelscope.schema.case import SEED, Case
from kernelscope.schema.dtypes import short_name
from kernelscope.schema.errors import usage_error
from kernelscope.schema.launches import tile_sizes
from kernelscope.schema.ops import OpInfo
from kernelscope.schema.report import RunInfo
from kernelscope.schema.sizes import Size, parse
from kernelscope.schema.variants import AS_GIVEN, LAYOUTS, VALUES

FIELDS = ("dtype", "seed", "values", "layout", "config")
MOST_CELLS = 2500  # Each cell of a map is a run, so a larger one is more likely a typing error.
_SEEDS = 8
_SMALLEST_TILE = 4  # A smaller constexpr is more likely a flag or a count.
_ASSUMED_TILES = (32, 128)  # These are tried where no launch shows a tile.
# A size grows by at most this factor, or up to this value, so that each case stays cheap.
_MOST_GROWTH, _CHEAP_SIZE = 4, 256
_FLOAT_FACTOR = 4  # A float is tried this many times smaller, and larger.
_SMALL_PRIME = 7  # This size is odd, and smaller than the usual tiles.
_LARGEST_DIVISOR = 2**16  # A number with no smaller divisor is as good as a prime, and quick to find.
_CONFIG = Size("An autotune config", minimum=0)


class Axis(NamedTuple):
    name: str  # one of FIELDS, or a size
    values: tuple[Any, ...]


def value_of(case: Case, name: str) -> Any:
    return getattr(case, name) if name in FIELDS else case.sizes[name]


def with_value(case: Case, name: str, value: Any) -> Case:
    return case.changed(**{name: value}) if name in FIELDS else case.resized({name: value})


def names(op: OpInfo) -> list[str]:
    return [*(name for name in op.sizes if name not in FIELDS), *FIELDS]


def tiles_of(run: RunInfo) -> list[int]:
    tiles = tile_sizes(run.implementations[run.candidates[0]].launches)
    return [tile for tile in tiles if tile >= _SMALLEST_TILE] or list(_ASSUMED_TILES)


def configs_of(run: RunInfo) -> tuple[str, ...]:
    """Returns the autotune configs of the kernel that has the most."""
    return max((launch.configs for launch in run.implementations[run.candidates[0]].launches), key=len, default=())


def usual(name: str, op: OpInfo, run: RunInfo) -> Axis:
    """Returns an axis with its default values. For a size, those that are likeliest to fail come first."""
    case = run.case
    if name in FIELDS:
        seeds = [((case.seed or 0) + more) % 2**63 for more in range(_SEEDS)]
        dtypes = [each for each in op.dtypes if each != "fp64" and (each == case.dtype or each != run.working_dtype)]
        every: dict[str, Sequence[Any]] = {"dtype": dtypes, "seed": seeds, "values": [*VALUES], "layout": [*LAYOUTS]}
        return Axis(name, tuple(every.get(name, range(len(configs_of(run))))))
    size = case.sizes[name]
    if op.sizes[name].kind == "bool":
        return Axis(name, (False, True))
    if not isinstance(size, int):
        values: list[Any] = [size, float(size) / _FLOAT_FACTOR, float(size) * _FLOAT_FACTOR]
    else:
        tiles = [tile for tile in reversed(tiles_of(run)) if tile <= max(_MOST_GROWTH * size, _CHEAP_SIZE)]
        values = [size, size + 1, 1, *(tile + by for by in (1, -1, 0) for tile in tiles), size - 1]
        values += [_prime_from(size + 2), _SMALL_PRIME, *(2 * tile for tile in tiles[:1]), 2 * size + 1]
    return Axis(name, tuple(each for each in dict.fromkeys(values) if op.accepts(with_value(case, name, each).sizes)))


def read(spec: str, op: OpInfo, run: RunInfo) -> Axis:
    """Parses an axis such as "N", "N=63,64,65" or "N=60..70"."""
    name, _, text = (each.strip() for each in spec.partition("="))
    if name not in names(op):
        raise usage_error(f"There is no axis {name!r}. There are: {', '.join(names(op))}.")
    if name == "config" and not configs_of(run):
        raise usage_error("No kernel of this candidate is autotuned over several configs.")
    if not text:
        values = usual(name, op, run).values
        return Axis(name, values if name in FIELDS else tuple(sorted(values)))
    try:
        return Axis(
            name, tuple(dict.fromkeys(v for word in text.replace(",", " ").split() for v in _values(name, word, op)))
        )
    except ValueError as error:
        raise usage_error(str(error)) from None


def cases(base: Case, axes: Sequence[Axis]) -> list[Case]:
    """Returns the cases of a map, row by row."""
    if len({axis.name for axis in axes}) < len(axes):
        raise usage_error("The two axes must differ.")
    found = [base]
    for axis in axes:
        if len(found) * len(axis.values) > MOST_CELLS:
            raise usage_error(f"A map has at most {MOST_CELLS:,} cells.")
        found = [with_value(case, axis.name, value) for case in found for value in axis.values]
    return found


def _values(name: str, word: str, op: OpInfo) -> Sequence[Any]:
    if name in ("dtype", "values", "layout"):
        known = {"dtype": op.dtypes, "values": tuple(VALUES), "layout": tuple(LAYOUTS)}[name]
        if (word := short_name(word) if name == "dtype" and word != AS_GIVEN else word) not in known:
            raise ValueError(f"{name} has no {word!r}. It has: {', '.join(known)}.")
        return [word]
    size = {"seed": SEED, "config": _CONFIG}.get(name) or op.sizes[name]
    first, dots, last = word.partition("..")
    if not dots or size.kind != "int":
        return [parse(name, size, word)]
    span = range(int(parse(name, size, first)), int(parse(name, size, last)) + 1)
    if not 0 < span.stop - span.start <= MOST_CELLS:
        raise ValueError(f"{word} must run upward, over at most {MOST_CELLS:,} values.")
    return span


def _prime_from(start: int) -> int:
    return next(
        n for n in itertools.count(start) if all(n % by for by in range(2, min(n, _LARGEST_DIVISOR, int(n**0.5) + 1)))
    )
