"""Notes a reference's choices, holds them fixed in other runs, and measures how far rounding moves what decides."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from kernelscope.engine.common.nested import tensors_in
from kernelscope.engine.float64 import thresholds
from kernelscope.engine.float64.choice_ops import Choice, Chooser, Kind
from kernelscope.engine.float64.jitter import Jitter, Source
from kernelscope.engine.float64.noise import pooled_spread, row_sizes

_WITH_VALUES = ("topk", "sort")  # Their values must stay in the order of their indices.


@dataclass(frozen=True)
class Record:
    kind: Kind
    name: str
    shape: torch.Size  # of its scores
    result: torch.Tensor  # of a selection, the indices
    axis: int | None  # along which it selects
    scores: torch.Tensor | None

    def fits(self, choice: Choice, scores: torch.Tensor) -> bool:
        return (self.name, self.shape) == (choice.name, scores.shape)


class Level(NamedTuple):
    """How inexact the arithmetic before a choice may be."""

    eps: float  # of every op
    own_dtypes: bool = False  # An op in a coarser dtype is as inexact as that.
    floor: float = 0.0  # a share of the row's RMS


class Recorder(Chooser):
    def __init__(self, kinks: bool, scores: bool) -> None:
        self.records: list[Record] = []
        self._kinks, self._scores = kinks, scores

    def choose(self, choice: Choice) -> Any:
        if choice.kind == "kink" and not self._kinks:
            return choice.made()
        scores = choice.scores
        shape, kept = scores.shape, scores.clone() if self._scores else None
        result = tensors_in(made := choice.made())[-1]
        result = result.new_empty(0) if choice.kind == "kink" else result.clone()
        self.records.append(Record(choice.kind, choice.name, shape, result, axis_of(choice), kept))
        return made


class Following(Chooser):
    """Meets each choice with the record of the same one. Once a run has taken another path, that may not fit."""

    def __init__(self, records: list[Record]) -> None:
        self._records = records
        self._kinks = any(each.kind == "kink" for each in records)
        self._positions: Iterator[int] = iter(range(len(records)))

    def choose(self, choice: Choice) -> Any:
        if choice.kind == "kink" and not self._kinks:
            return choice.made()
        scores, position = choice.scores, next(self._positions, None)
        fits = position is not None and self._records[position].fits(choice, scores)
        return self.follow(choice, scores, position if fits else None)

    def follow(self, choice: Choice, scores: torch.Tensor, position: int | None) -> Any:
        raise NotImplementedError


class Pinned(Following):
    """Makes each choice as it was recorded, so that a spread holds no jumps. It sums how far the scores have moved."""

    def __init__(self, records: list[Record], squares: dict[int, torch.Tensor] | None = None) -> None:
        super().__init__(records)
        self._squares = squares

    def follow(self, choice: Choice, scores: torch.Tensor, position: int | None) -> Any:
        if position is None:
            return choice.made()
        record = self._records[position]
        if self._squares is not None and record.scores is not None:
            moved = (scores - record.scores).square_().nan_to_num_(nan=0, posinf=0)
            self._squares[position] = moved.add_(self._squares[position]) if position in self._squares else moved
        made = choice.made()
        if choice.kind != "kink" and tensors_in(made)[-1].shape == record.result.shape:
            overrule(choice, made, record.result)
        return made


def overrule(choice: Choice, made: Any, result: torch.Tensor) -> None:
    """Puts another result, or other indices, in the place of those that an op has made."""
    *values, last = tensors_in(made)
    last.copy_(result)
    if choice.name in _WITH_VALUES and result.dim():
        values[0].copy_(choice.operand.gather(choice.arguments.get("dim", -1), result))


def axis_of(choice: Choice) -> int | None:
    """Returns the axis along which a selection chooses, unless it chooses in windows or among all elements."""
    if choice.kind != "selection" or "pool" in choice.name or not (axes := choice.operand.dim()):
        return None
    axis = choice.arguments.get("dim", None if choice.name.startswith("arg") and axes > 1 else -1)
    return None if axis is None else int(axis) % axes


def margins(records: list[Record], run: Callable[[Jitter], object], level: Level) -> list[torch.Tensor]:
    """Returns for each record how far rounding may move its scores. That is zero for those that are only copied."""
    squares: dict[int, torch.Tensor] = {}
    for seed in range(thresholds.MARGIN_RUNS):
        run(_Arithmetic(level, seed, Pinned(records, squares)))
    found = []
    for position, record in enumerate(records):
        assert record.scores is not None
        mean = squares.pop(position, torch.zeros_like(record.scores)) / thresholds.MARGIN_RUNS
        spread, floor = pooled_spread(mean, record.scores), level.floor * row_sizes(record.scores)
        found.append(torch.where(mean > 0, thresholds.MARGIN_SPREADS * torch.maximum(spread, floor), 0.0).nan_to_num_())
    return found


class _Arithmetic(Jitter):
    """Perturbs what is computed, and no input, since both sides get the very same."""

    def __init__(self, level: Level, seed: int, chooser: Chooser) -> None:
        super().__init__(seed=seed, chooser=chooser)
        self._level = level

    def input(self, values: torch.Tensor, source: Source) -> None:
        pass

    def result(self, values: torch.Tensor, dtype: torch.dtype) -> None:
        own = torch.finfo(dtype).eps if self._level.own_dtypes else 0.0
        self._perturb(values, (values.floor() < values) | (values.to(dtype) != values), max(own, self._level.eps) / 2)

    def cast(self, values: torch.Tensor, dtype: torch.dtype) -> None:
        if self._level.own_dtypes or dtype.itemsize > 2:
            self._perturb(values, values.to(dtype) != values, torch.finfo(dtype).eps / 2)
