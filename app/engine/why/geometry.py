"""What the place of the wrong elements says: a last tile, a diagonal, an offset past 2^31."""

import itertools
import math

import torch

from kernelscope.engine.stores.origins import marks_of
from kernelscope.engine.why.clue import Clue
from kernelscope.model.findings import Finding
from kernelscope.model.launches import USUAL_TILES, tile_name, tile_sizes
from kernelscope.model.regions import axis_name
from kernelscope.model.wording import number

INT32 = 2**31


def cliff(clue: Clue) -> Finding | None:
    """Everything is right until the offsets into some tensor pass 2^31."""
    shapes = clue.run.info.input_shapes | {clue.name: clue.shape}
    for (name, shape), (axis, (start, _)) in itertools.product(shapes.items(), enumerate(clue.region)):
        count, length = math.prod(shape), clue.shape[axis]
        if count > INT32 and start and abs(start - length * INT32 / count) <= 1 + 0.001 * length:
            where = f"{axis_name(clue.info, axis)} {start:,}"
            summary = f"{clue.name} is right up to {where}, where offsets into {name} pass 2^31 and overflow an int32."
            return clue.finding("overflow", summary)
    return None


def last_tiles(clue: Clue) -> list[tuple[int | None, int]]:
    """The axes whose last, partial tiles hold all the wrong elements, with the tiles' sizes. None is flat memory."""
    tiles = list(tile_sizes(clue.side.launches) or USUAL_TILES)
    total, count = math.prod(clue.shape), clue.check.figures.mismatched
    flat = (clue.bad * torch.tensor(clue.actual.stride(), dtype=torch.int64)).sum(1)
    for lines in ([(axis, size, clue.bad[:, axis]) for axis, size in enumerate(clue.shape)], [(None, total, flat)]):
        found, covered = [], torch.zeros(len(clue.bad), dtype=torch.bool)
        for axis, size, at in lines:
            # Of the tiles that leave the same remainder, the largest.
            rests = {size % tile: tile for tile in tiles if tile < size and size % tile}
            for rest in sorted(rests, reverse=True):
                inside = at >= size - rest
                share = inside.double().mean().item() * count / (total / size * rest)
                if share > 0.5 and (at == size - rest).any() | (rest > 64):
                    found.append((axis, rests[rest]))
                    covered |= inside
                    break
        if found and covered.all():
            return found
    return []


def tail(clue: Clue) -> Finding | None:
    tiles, parts = tile_sizes(clue.side.launches), []
    for axis, tile in last_tiles(clue):
        name = "element" if axis is None else axis_name(clue.info, axis)
        size = math.prod(clue.shape) if axis is None else clue.shape[axis]
        span = f"{size - size % tile:,}" + f"–{size - 1:,}" * (size % tile > 1)
        parts.append(f"{name} {span} ({tile_name(tiles, tile, name)})")
    if not parts:
        return None
    return clue.finding("tail", f"Only the last, partial tile of {clue.name} is wrong: {' and '.join(parts)}.")


def masked(clue: Clue) -> Finding | None:
    """One side holds a mask's filler where the other holds values, in a band or in runs."""
    if len(clue.bad) < 4:
        return None
    own, theirs = (_filler(clue.pick(each, clue.bad)) for each in (clue.actual, clue.expected))
    what = f"{clue.name} holds values where the reference has {theirs}"
    what = what if theirs else f"{clue.name} is {own} where the reference has values"
    for first, second in reversed(list(itertools.combinations(range(len(clue.shape)), 2))):
        rows, offsets = clue.bad[:, first], clue.bad[:, second] - clue.bad[:, first]
        low, high = (int(each) for each in offsets.aminmax())
        narrow = 4 * (high - low + 1) <= len(rows.unique())
        half = (low >= 0 or high <= 0) and len(rows.unique()) > max(4, clue.shape[first] / 3)
        if narrow or ((own or theirs) and half and clue.shape[first] == clue.shape[second]):
            between = f"{axis_name(clue.info, second)} − {axis_name(clue.info, first)}"
            band = f"{between} is {low}" if low == high else f"{between} is from {low} to {high}"
            lead = what if own or theirs else f"{clue.name} is wrong"
            return clue.finding("mask", f"{lead}, along a diagonal: where {band}.")
    if theirs and _in_runs(clue):
        return clue.finding("mask", f"{what}, as if a mask or a length were not applied.")
    return None


def never_stored(clue: Clue) -> Finding | None:
    """Memory that was cleared beforehand gives no sign of it under the guards."""
    marks = marks_of(clue.run, clue.side.name, clue.name)
    zeros = not clue.pick(clue.actual, clue.bad).any()
    if marks is not None and not clue.pick(marks, clue.bad).any():
        return clue.finding("unwritten", f"No program stores the wrong elements of {clue.name}.")
    if marks is None and zeros and _in_runs(clue):
        return clue.finding("unwritten", f"The wrong elements of {clue.name} are all 0, as if nothing had stored them.")
    return None


def _filler(values: torch.Tensor) -> str | None:
    first = values[0].item()
    return number(first) if (values == first).all() and (first == 0 or abs(first) >= 9e3) else None


def _in_runs(clue: Clue) -> bool:
    """Whether along some axis a wrong element's neighbour is wrong too, as it would not be after a lost ReLU."""
    for axis, size in enumerate(clue.shape):
        beside = clue.bad[clue.bad[:, axis] < size - 1].clone()
        beside[:, axis] += 1
        differs = clue.pick(clue.actual, beside) != clue.pick(clue.baseline, beside)
        filled = [_filler(clue.pick(each, beside)) for each in (clue.actual, clue.expected)] if len(beside) > 3 else []
        if any(filled) and differs.all():
            return True
    return False
