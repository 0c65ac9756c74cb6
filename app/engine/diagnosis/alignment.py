"""The experiment for a tail: is the error gone when sizes are multiples of the tile, and back when they are not?"""

import math
from collections.abc import Iterator

from kernelscope.engine.diagnosis import geometry
from kernelscope.engine.diagnosis.context import ExperimentContext, NotRunnable
from kernelscope.engine.loading.resizing import Lengths
from kernelscope.schema.findings import Finding
from kernelscope.schema.launches import tile_name, tile_sizes

_MOST_GROWTH = 12
_MOST_TRIES = 8


def aligned_sizes(context: ExperimentContext) -> Finding | None:
    known: dict[frozenset[tuple[str, int]], bool | None] = {}

    def cures(lengths: Lengths) -> bool | None:
        if (key := frozenset(lengths.items())) not in known:
            try:
                known[key] = context.is_cured_in(context.trial_at(lengths))
            except NotRunnable:
                known[key] = None
        return known[key]

    for lengths in _tries(context):
        if len(known) >= _MOST_TRIES:
            break
        if not cures(lengths):
            continue
        for name in list(lengths):
            if len(rest := {key: value for key, value in lengths.items() if key != name}) and cures(rest):
                lengths = rest
        # A larger size may cure for another reason, as a window does that covers everything.
        for ragged in _ragged_again(context, lengths):
            if (cured := cures(ragged)) is not None:
                return None if cured else _finding(context, lengths, ragged)
    if all(each is None for each in known.values()):
        raise NotRunnable("no size could be made a multiple of a tile")
    return None


def _tries(context: ExperimentContext) -> Iterator[Lengths]:
    """Likeliest first."""
    tiles = [tile for tile in tile_sizes(context.implementation.launches) if tile >= 4]
    shapes = [*context.run.info.input_shapes.values(), *(each.shape for each in context.run.info.outputs)]
    # A small size that no tile fits, such as a stride or a count of groups, changes what the op means.
    sizes = {name: size for name, size in context.lengths.items() if size > 8 or _power_of_two(size) in tiles}
    sizes = dict(sorted(sizes.items(), key=lambda item: (any(item[1] in each for each in shapes), item[1]))[::-1])

    def apart(multiples: dict[str, int]) -> Lengths:
        """Two sizes that become equal would also hide a fault that mixes them up."""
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
        assert context.sample
        # An output's length may follow from a size, as a convolution's does.
        length = math.prod(context.sample.shape) if axis is None else context.sample.shape[axis]
        near = sorted(sizes, key=lambda name: abs(math.log(sizes[name] / length)))[: 2 * (axis is not None)]
        tries += [{name: sizes[name] + -length % tile * max(1, round(sizes[name] / length))} for name in near]
    if len(tries) > 2:  # two axes end in partial tiles
        tries.insert(0, tries[0] | tries[2])
    widest = max(tiles, default=128)
    fitting = {name: min(_power_of_two(size), max(widest, 128)) for name, size in sizes.items()}
    tries.append(apart(fitting))
    tries += [apart(fitting | {name: widest}) for name in list(sizes)[:2] if sizes[name] < widest]
    tries += [apart({name: each}) for name in sizes for each in (fitting[name], max(widest, fitting[name]))]
    for lengths in tries:
        growth = math.prod(lengths[name] / sizes[name] for name in lengths)
        if lengths and growth <= max(_MOST_GROWTH, 2**17 / max(map(math.prod, shapes)) / 2):
            yield lengths


def _ragged_again(context: ExperimentContext, aligned: Lengths) -> Iterator[Lengths]:
    """A little larger still, with as much left over as before."""
    tiles = list(tile_sizes(context.implementation.launches)) or [32]
    rests = {
        name: context.lengths[name] % min(size & -size, max(tiles)) or context.lengths[name]
        for name, size in aligned.items()
    }
    yield {name: size + rests[name] for name, size in aligned.items()}
    yield {name: size - (size - context.lengths[name] + 1) // 2 for name, size in aligned.items()}


def _finding(context: ExperimentContext, aligned: Lengths, ragged: Lengths) -> Finding:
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
    return Finding("tail", f"{lead} The error is gone when {text(aligned)}, and back when {text(ragged)}.", True)


def _power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()
