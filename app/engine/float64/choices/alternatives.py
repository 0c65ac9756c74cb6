"""Runs of the reference in which each choice that is within its margin may go the other way."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from kernelscope.engine.common.conversion import Tensors
from kernelscope.engine.common.nested import tensors_in
from kernelscope.engine.common.tensors import repeated
from kernelscope.engine.float64 import thresholds
from kernelscope.engine.float64.choice_ops import Choice
from kernelscope.engine.float64.choices.records import Following, Record, axis_of, overrule

_HUGE = 1e300  # stands in for an infinite score, so that ties among those can be broken too


class Wanted(NamedTuple):
    """The indices that a candidate has returned for a selection, in rows."""

    rows: torch.Tensor
    any_order: bool


def wanted_indices(records: list[Record], truth: Tensors, actual: Tensors, any_order: bool) -> dict[int, Wanted]:
    """Finds the selections whose indices, or the first of them, are an output as they stand."""
    found = {}
    for name in (each for each in actual if not truth[each].is_floating_point()):
        for position, record in reversed(list(enumerate(records))):
            if record.kind != "selection" or "pool" in record.name:
                continue
            indices, axis = _with_axis(record.result, len(record.shape), record.axis)
            count, rest = divmod(truth[name].numel(), max(1, indices.numel() // max(1, indices.shape[axis])))
            if rest or not 0 < count <= indices.shape[axis]:
                continue
            first = indices.narrow(axis, 0, count)
            if torch.equal(first.flatten(), truth[name].flatten().to(first)):
                rows = _rows(actual[name].to(first).view(first.shape), axis)
                found[position] = Wanted(rows, any_order)
                break
    return found


class Alternative(Following):
    """Moves every score by a share of its margin. With a `direction` of 0, only the `wanted` indices are taken."""

    def __init__(
        self,
        records: list[Record],
        margins: list[torch.Tensor],
        wanted: Mapping[int, Wanted],
        seed: int | None,
        direction: int,
    ) -> None:
        """With no `seed`, each moves by all of its margin."""
        super().__init__(records)
        self._margins, self._wanted, self._seed, self._direction = margins, wanted, seed, direction
        self._generators: dict[torch.device, torch.Generator] = {}

    def follow(self, choice: Choice, scores: torch.Tensor, position: int | None) -> Any:
        margin = self._usual_margin(choice, scores) if position is None else self._margins[position]
        if position is not None and position in self._wanted:
            return _as_wanted(choice, scores, margin, self._wanted[position])
        if not self._direction:
            return choice.made()
        shares = self._shares(scores, random=choice.kind == "selection")
        if choice.kind == "selection":
            return _selected(choice, scores, margin, shares)
        if choice.kind == "threshold":
            return choice.made(choice.operand + margin * shares)
        moved = scores + margin * shares
        if choice.name == "relu":
            return choice.made(torch.where(scores.abs() < margin, moved, scores))
        # A rounded value may be an index, which must stay in its range.
        finite = scores.nan_to_num(nan=0)
        return choice.made(moved.clamp(finite.min().clamp_max(0), finite.max()))

    def _shares(self, scores: torch.Tensor, random: bool) -> torch.Tensor:
        if self._seed is None and not random:
            return torch.full_like(scores, self._direction)
        if scores.device not in self._generators:
            self._generators[scores.device] = torch.Generator(scores.device).manual_seed(self._seed or 0)
        angles = torch.empty_like(scores).uniform_(-math.pi, math.pi, generator=self._generators[scores.device])
        return angles.sin_().mul_(self._direction)  # Most lie near the ends, where choices turn.

    def _usual_margin(self, choice: Choice, scores: torch.Tensor) -> torch.Tensor:
        """Serves after a flipped choice has changed a shape, as that of an expert's tokens."""
        alike = [
            (margin, record.scores)
            for margin, record in zip(self._margins, self._records, strict=True)
            if record.name == choice.name and record.scores is not None
        ]
        if not alike:
            return torch.zeros_like(scores)
        if choice.kind == "rounding":
            return scores.abs().nan_to_num(0, 0) * max(
                (each / at.abs()).nan_to_num(0, 0).median() for each, at in alike
            )
        return (scores != 0) * max(each.median() for each, _ in alike)


def _selected(choice: Choice, scores: torch.Tensor, margin: torch.Tensor, shares: torch.Tensor) -> Any:
    scores = scores.clamp(-_HUGE, _HUGE)
    if not choice.arguments.get("stable"):  # Equal scores may come in any order.
        margin = margin + thresholds.TIE_BREAK * scores.abs().clamp_min(1 / _HUGE**0.5)
    unsorted = {key: each for key, each in choice.arguments.items() if key not in ("values", "indices", "out")}
    if len(unsorted) < len(choice.arguments):  # It writes to given tensors, whose dtype the scores may not have.
        return choice.made()
    indices = tensors_in(choice.made(scores + margin * shares))[-1]
    overrule(choice, made := choice.made(), indices)
    return made


def _as_wanted(choice: Choice, scores: torch.Tensor, margin: torch.Tensor, wanted: Wanted) -> Any:
    """Takes each of the candidate's indices whose score is as good, and which it has chosen only once."""
    made = choice.made()
    result, axis = tensors_in(made)[-1], axis_of(choice)
    indices, along = _with_axis(result, scores.dim(), axis)
    scores, margin = (each.reshape(1, -1) if axis is None else _rows(each, along) for each in (scores, margin))
    every, given = _rows(indices, along), wanted.rows
    own, chosen = every[:, : given.shape[1]], given.clamp(0, scores.shape[1] - 1)
    valid = (chosen == given) & ~repeated(given)
    if wanted.any_order or choice.arguments.get("sorted") is False:  # Each is held to the one of its own rank.
        ranks = scores.gather(1, chosen).argsort(dim=1, stable=True).argsort(1)
        own = own.gather(1, scores.gather(1, own).argsort(dim=1, stable=True)).gather(1, ranks)
    mine, theirs = scores.gather(1, chosen), scores.gather(1, own)
    room = margin.gather(1, chosen) + margin.gather(1, own)
    equal = (mine == theirs) | (mine.isnan() & theirs.isnan())
    valid &= (chosen == own) | ((mine - theirs).abs() < room) | (equal & (not choice.arguments.get("stable")))
    taken = torch.where(valid, chosen, own)
    if taken.shape != every.shape:  # The rest follow in their own order.
        is_taken = torch.zeros_like(scores, dtype=torch.int8).scatter_(1, taken, 1).gather(1, every)
        rest = every.gather(1, is_taken.argsort(dim=1, stable=True))
        taken = torch.cat([taken, rest[:, : every.shape[1] - taken.shape[1]]], 1)
    overrule(choice, made, taken.view(indices.movedim(along, -1).shape).movedim(-1, along).reshape(result.shape))
    return made


def _with_axis(indices: torch.Tensor, axes: int, axis: int | None) -> tuple[torch.Tensor, int]:
    if axis is None:
        return indices.reshape(-1), 0
    return (indices if indices.dim() == axes else indices.unsqueeze(axis)), axis


def _rows(tensor: torch.Tensor, axis: int) -> torch.Tensor:
    return tensor.movedim(axis, -1).reshape(-1, tensor.shape[axis])
