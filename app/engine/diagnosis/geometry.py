"""Reads a cause from where the wrong elements lie: in a last tile, along a diagonal, or at offsets past 2^31."""

import itertools
import math

import torch

from kernelscope.engine.diagnosis import thresholds
from kernelscope.engine.diagnosis.mismatches import MismatchSample
from kernelscope.engine.diagnosis.regions import axis_name, span_text
from kernelscope.engine.queries.provenance import marks_of
from kernelscope.schema.findings import Finding
from kernelscope.schema.formatting import number
from kernelscope.schema.launches import USUAL_TILES, tile_name, tile_sizes

INT32 = 2**31


def int32_boundary(sample: MismatchSample) -> Finding | None:
    """Suspects an overflow if everything is right until the offsets into some tensor pass 2^31."""
    shapes = sample.run.info.input_shapes | {sample.name: sample.shape}
    for (name, shape), (axis, (start, _)) in itertools.product(shapes.items(), enumerate(sample.region)):
        count, length = math.prod(shape), sample.shape[axis]
        if count > INT32 and start and abs(start - length * INT32 / count) <= 1 + thresholds.INT32_MARGIN * length:
            where = f"{axis_name(sample.info, axis)} {start:,}"
            summary = (
                f"{sample.name} is right up to {where}, where offsets into {name} pass 2^31 and overflow an int32."
            )
            return sample.finding("overflow", summary)
    return None


def last_tiles(sample: MismatchSample) -> list[tuple[int | None, int]]:
    """Returns each axis and tile size whose partial tiles hold all the wrong elements. The axis None is flat memory."""
    tiles = list(tile_sizes(sample.implementation.launches) or USUAL_TILES)
    total, count = math.prod(sample.shape), sample.check.metrics.mismatched
    flat = (sample.mismatches * torch.tensor(sample.actual.stride(), dtype=torch.int64)).sum(1)
    for lines in (
        [(axis, size, sample.mismatches[:, axis]) for axis, size in enumerate(sample.shape)],
        [(None, total, flat)],
    ):
        found, covered = [], torch.zeros(len(sample.mismatches), dtype=torch.bool)
        for axis, size, at in lines:
            # Of the tiles that leave the same remainder, the largest is kept.
            remainders = {size % tile: tile for tile in tiles if tile < size and size % tile}
            for remainder in sorted(remainders, reverse=True):
                inside = at >= size - remainder
                share = inside.double().mean().item() * count / (total / size * remainder)
                if share > thresholds.TAIL_WRONG_SHARE and (
                    remainder > thresholds.LONG_TAIL or (at == size - remainder).any()
                ):
                    found.append((axis, remainders[remainder]))
                    covered |= inside
                    break
        if found and covered.all():
            return found
    return []


def tail(sample: MismatchSample) -> Finding | None:
    tiles, parts = tile_sizes(sample.implementation.launches), []
    for axis, tile in last_tiles(sample):
        name = "element" if axis is None else axis_name(sample.info, axis)
        size = math.prod(sample.shape) if axis is None else sample.shape[axis]
        parts.append(f"{name} {span_text(size - size % tile, size)} ({tile_name(tiles, tile, name)})")
    if not parts:
        return None
    return sample.finding("tail", f"Only the last, partial tile of {sample.name} is wrong: {' and '.join(parts)}.")


def masked(sample: MismatchSample) -> Finding | None:
    """Suspects a mask if the errors follow a diagonal, or if runs of the reference's fill value are missing."""
    if len(sample.mismatches) < thresholds.FEWEST_MISMATCHES:
        return None
    own, theirs = (_fill_value(sample.pick(each, sample.mismatches)) for each in (sample.actual, sample.expected))
    what = f"{sample.name} holds values where the reference has {theirs}"
    what = what if theirs else f"{sample.name} is {own} where the reference has values"
    for first, second in reversed(list(itertools.combinations(range(len(sample.shape)), 2))):
        rows, offsets = sample.mismatches[:, first], sample.mismatches[:, second] - sample.mismatches[:, first]
        low, high = (int(each) for each in offsets.aminmax())
        diagonal = thresholds.DIAGONAL_ASPECT * (high - low + 1) <= len(rows.unique())
        few_rows = max(thresholds.TRIANGLE_ROWS, sample.shape[first] / thresholds.TRIANGLE_ONE_ROW_IN)
        triangle = (low >= 0 or high <= 0) and len(rows.unique()) > few_rows
        if diagonal or ((own or theirs) and triangle and sample.shape[first] == sample.shape[second]):
            between = f"{axis_name(sample.info, second)} − {axis_name(sample.info, first)}"
            band = f"{between} is {low}" if low == high else f"{between} is from {low} to {high}"
            lead = what if own or theirs else f"{sample.name} is wrong"
            return sample.finding("mask", f"{lead}, along a diagonal: where {band}.")
    if theirs and _in_runs(sample):
        return sample.finding("mask", f"{what}, as if a mask or a length were not applied.")
    return None


def never_stored(sample: MismatchSample) -> Finding | None:
    """Suspects elements that were never stored, which the guards miss in memory that was cleared beforehand."""
    marks = marks_of(sample.run, sample.implementation.name, sample.name)
    zeros = not sample.pick(sample.actual, sample.mismatches).any()
    if marks is not None and not sample.pick(marks, sample.mismatches).any():
        return sample.finding("unwritten", f"No program stores the wrong elements of {sample.name}.")
    if marks is None and zeros and _in_runs(sample):
        return sample.finding(
            "unwritten", f"The wrong elements of {sample.name} are all 0, as if nothing had stored them."
        )
    return None


def _fill_value(values: torch.Tensor) -> str | None:
    first = values[0].item()
    return number(first) if (values == first).all() and (first == 0 or abs(first) >= thresholds.MASK_FILL) else None


def _in_runs(sample: MismatchSample) -> bool:
    """Says whether along some axis a wrong element's neighbour is wrong too, as it would not be after a lost ReLU."""
    for axis, size in enumerate(sample.shape):
        beside = sample.mismatches[sample.mismatches[:, axis] < size - 1].clone()
        beside[:, axis] += 1
        differs = sample.pick(sample.actual, beside) != sample.pick(sample.reference, beside)
        filled = (
            [_fill_value(sample.pick(each, beside)) for each in (sample.actual, sample.expected)]
            if len(beside) >= thresholds.FEWEST_MISMATCHES
            else []
        )
        if any(filled) and differs.all():
            return True
    return False
