"""The experiment for a tail: is the error gone when sizes are multiples of the tile, and back when they are not?"""

import math
from collections.abc import Iterator

from kernelscope.engine.diagnosis import geometry, thresholds
from kernelscope.engine.diagnosis.context import ExperimentContext, NotRunnable
from kernelscope.engine.loading.resizing import Lengths
from kernelscope.schema.findings import Finding
from kernelscope.schema.launches import tile_name, tile_sizes


def aligned_sizes(context: ExperimentContext) -> Finding | None:
    known: dict[frozenset[tuple[str, int]], bool | None] = {}

    def fixes(lengths: Lengths) -> bool | None:
        if (key := frozenset(lengths.items())) not in known:
            try:
                known[key] = context.is_fixed_in(context.trial_at(lengths))
            except NotRunnable:
                known[key] = None
        return known[key]

    for lengths in _sizes_to_try(context):
        if len(known) >= thresholds.MOST_ALIGNMENT_TRIES:
            break
        if not fixes(lengths):
            continue
        for name in list(lengths):
            if len(rest := {key: value for key, value in lengths.items() if key != name}) and fixes(rest):
                lengths = rest
        # A larger size may remove the error for another reason, as a window does that covers everything.
        # So may another count of tiles, which is why the error must also be back within the same count,
        # and gone at another multiple.
        again = [(each, fixed) for each in _unaligned_sizes(context, lengths) if (fixed := fixes(each)) is not None]
        if again:
            is_chance = (
                any(fixed for _, fixed in again) or fixes({name: 2 * each for name, each in lengths.items()}) is False
            )
            return None if is_chance else _finding(context, lengths, again[0][0])
    if all(each is None for each in known.values()):
        raise NotRunnable("no size could be made a multiple of a tile")
    return None


def _sizes_to_try(context: ExperimentContext) -> Iterator[Lengths]:
    """Yields sizes that are multiples of a tile, the likeliest to remove the error first."""
    tiles = [tile for tile in tile_sizes(context.implementation.launches) if tile >= thresholds.SMALLEST_TILE]
    shapes = _shapes(context)
    sizes = {
        name: size
        for name, size in context.lengths.items()
        if size > thresholds.SMALL_SIZE or _next_power_of_two(size) in tiles
    }
    sizes = dict(sorted(sizes.items(), key=lambda item: (any(item[1] in each for each in shapes), item[1]))[::-1])

    def round_up(multiples: dict[str, int]) -> Lengths:
        """Rounds sizes up to these multiples, but keeps them distinct: equal ones would hide a fault that swaps two."""
        lengths: Lengths = {}
        for name, multiple in multiples.items():
            if sizes[name] % multiple:
                taken = {
                    value for key, value in (context.lengths | lengths).items() if context.lengths[key] != sizes[name]
                }
                lengths[name] = -(-sizes[name] // multiple) * multiple
                while lengths[name] in taken:
                    lengths[name] *= 2
        return lengths

    tries = []
    for axis, tile in geometry.last_tiles(context.sample) if context.sample else ():
        if axis is None:
            continue
        # An output's length may follow from a size, as a convolution's does.
        length = context.mismatches.shape[axis]
        near = sorted(sizes, key=lambda name: abs(math.log(sizes[name] / length)))[: thresholds.LIKELIEST_SIZES]
        tries += [{name: sizes[name] + -length % tile * max(1, round(sizes[name] / length))} for name in near]
    if len(tries) > thresholds.LIKELIEST_SIZES:  # Two axes end in partial tiles, so both are aligned first.
        tries.insert(0, tries[0] | tries[thresholds.LIKELIEST_SIZES])
    widest = max(tiles, default=thresholds.LARGE_TILE)
    fitting = {name: min(_next_power_of_two(size), max(widest, thresholds.LARGE_TILE)) for name, size in sizes.items()}
    tries.append(round_up(fitting))
    tries += [
        round_up(fitting | {name: widest}) for name in list(sizes)[: thresholds.LIKELIEST_SIZES] if sizes[name] < widest
    ]
    tries += [round_up({name: each}) for name in sizes for each in (fitting[name], max(widest, fitting[name]))]
    for lengths in tries:
        growth = math.prod(lengths[name] / sizes[name] for name in lengths)
        if lengths and growth <= max(thresholds.MOST_GROWTH, thresholds.CHEAP_ELEMENTS / max(map(math.prod, shapes))):
            yield lengths


def _unaligned_sizes(context: ExperimentContext, aligned: Lengths) -> Iterator[Lengths]:
    """Yields sizes that leave a partial tile again: above the aligned ones, and then halfway back to the original."""
    tiles = list(tile_sizes(context.implementation.launches)) or [thresholds.ASSUMED_TILE]
    remainders = {
        name: context.lengths[name] % min(size & -size, max(tiles)) or context.lengths[name]
        for name, size in aligned.items()
    }
    yield {name: size + remainders[name] for name, size in aligned.items()}
    # An odd step back cannot land on a multiple of a smaller tile.
    yield {name: size - ((size - context.lengths[name] + 1) // 2 | 1) for name, size in aligned.items()}


def _finding(context: ExperimentContext, aligned: Lengths, unaligned: Lengths) -> Finding:
    def text(lengths: Lengths) -> str:
        return " and ".join(f"{name} is {lengths[name]:,}" for name in aligned)

    seen = geometry.tail(context.sample) if context.sample else None
    if seen:
        lead = seen.summary
    else:
        tiles, name = tile_sizes(context.implementation.launches), next(iter(aligned))
        partial = [tile for tile in tiles if aligned[name] % tile == 0 and context.lengths[name] % tile]
        which = f" ({tile_name(tiles, partial[-1], name)})" if partial else ""
        lead = f"It is wrong when {text(context.lengths)}, which leaves a partial tile{which}."
    # A size that is no tensor's length, such as a group's or a window's, has no last tile to lose.
    shapes = _shapes(context)
    is_length = bool(seen) or any(context.lengths[name] in shape for name in aligned for shape in shapes)
    summary = f"{lead} The error is gone when {text(aligned)}, and back when {text(unaligned)}."
    return Finding("tail", summary, is_length)


def _next_power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()


def _shapes(context: ExperimentContext) -> list[tuple[int, ...]]:
    return [*context.run.info.input_shapes.values(), *(each.shape for each in context.run.info.outputs)]
