"""Searches the reference's open choices for those that a candidate has made."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache, cached_property
from typing import NamedTuple

import torch

from kernelscope.engine import exceptions
from kernelscope.engine.common.conversion import Tensors
from kernelscope.engine.common.tensors import repeated
from kernelscope.engine.float64 import thresholds
from kernelscope.engine.float64.choices.alternatives import Alternative, wanted_indices
from kernelscope.engine.float64.choices.nearest import Nearest, exactly
from kernelscope.engine.float64.choices.records import Level, Pinned, Record, Recorder, margins
from kernelscope.engine.float64.jitter import Jitter

Units = Mapping[str, torch.Tensor | None]  # by output, the error that rounding explains; None for a discrete one


class Resolved(NamedTuple):
    """Each of these has only the outputs in which a choice matters."""

    values: Tensors
    units: Tensors
    ties: Tensors  # masks
    unexplained: int = 0  # elements
    open: int = 0  # elements that a choice can move


class Choices:
    def __init__(self, run: Callable[..., Tensors], differentiates: bool, any_order: bool) -> None:
        """`run(jitter, **options)` makes the reference's call in float64."""
        self._run, self._differentiates, self._any_order = run, differentiates, any_order
        self._margins = cache(lambda level: margins(self._records, self._run, level))

    def pinned(self, jitter: Jitter) -> Jitter:
        jitter.chooser = Pinned(self._results)
        return jitter

    def resolve(
        self,
        actual: Tensors,
        truth: Tensors,
        units: Units,
        level: Level,
        allowed: Tensors | None = None,
        **options: str,
    ) -> Resolved:
        """Holds the outputs that `units` names. `allowed` is a further result whose discrete values are right."""
        actual = {name: actual[name] for name in units}
        found = {name: Nearest(actual[name], truth[name], unit) for name, unit in units.items()}

        def offer(values: Tensors) -> None:
            values = {name: each for name, each in values.items() if name in found and each.shape == truth[name].shape}
            for name, each in (_in_order_of(actual, values) if self._any_order else values).items():
                found[name].offer(each)

        offer({name: each for name, each in (allowed or {}).items() if name in units and units[name] is None})
        least, waited = None, 0
        for number, group in enumerate(self._alternatives(actual, truth, level)):
            for chooser in group:
                offer(self._attempt(Jitter(chooser=chooser), options))
            masks = {name: each.unexplained() for name, each in found.items()}
            left = sum(int(each.sum()) for each in masks.values())
            least, waited = (left, 0) if least is None or left < least else (least, waited + 1)
            steady = sum(int((masks[name] & ~each.varies).sum()) for name, each in found.items())
            is_hopeless = steady > thresholds.HOPELESS_SHARE * sum(each.numel() for each in masks.values())
            is_measured = number >= thresholds.FEWEST_PAIRS or not any(each.is_spread for each in found.values())
            if (not left and number and is_measured) or (is_hopeless and number >= thresholds.FEWEST_PAIRS):
                break
            if waited >= thresholds.PATIENCE:
                break
        return self._resolved(found, truth)

    @cached_property
    def _results(self) -> list[Record]:
        self._run(Jitter(chooser=(recorder := Recorder(kinks=False, scores=False))))
        return recorder.records

    @cached_property
    def _records(self) -> list[Record]:
        self._run(Jitter(chooser=(recorder := Recorder(self._differentiates, scores=True))))
        return recorder.records

    def _alternatives(self, actual: Tensors, truth: Tensors, level: Level) -> Iterator[list[Alternative]]:
        """Yields first the run with the candidate's own indices, and then pairs that move in opposite directions."""
        known = self._records, self._margins(level), wanted_indices(self._records, truth, actual, self._any_order)
        yield [Alternative(*known, None, 0)] if known[2] or self._any_order else []
        for seed in (None, *range(1, thresholds.MOST_PAIRS)):
            yield [Alternative(*known, seed, direction) for direction in (1, -1)]

    def _attempt(self, jitter: Jitter, options: Mapping[str, str]) -> Tensors:
        try:
            return self._run(jitter, **options)
        except BaseException as error:  # The reference may assert what a turned choice breaks.
            exceptions.raise_if_fatal(error)
            return {}

    def _resolved(self, found: Mapping[str, Nearest], truth: Tensors) -> Resolved:
        values, units, ties, left = {}, dict[str, torch.Tensor](), {}, 0
        widths = {
            each.result.shape[each.axis] for each in self._records if each.name == "topk" and each.axis is not None
        }
        sorts = any(each.name == "sort" for each in self._records)
        for name, each in found.items():
            each.allow_unseen()
            is_indices = truth[name].dtype in (torch.int32, torch.int64) and truth[name].dim()
            is_selected = is_indices and (truth[name].shape[-1] in widths or (sorts and truth[name].dim() > 1))
            if is_selected and not repeated(each.truth).any():  # Each may be right in another run, but not both.
                each.values = torch.where(repeated(each.actual), each.truth, each.values)
            left += int(each.unexplained().sum())
            if each.varies.any():
                values[name], ties[name] = each.values.to(truth[name].dtype), each.ties()
                units |= {} if (unit := each.unit()) is None else {name: unit}
        return Resolved(values, units, ties, left, sum(int(each.varies.sum()) for each in found.values()))


def _in_order_of(actual: Tensors, values: Tensors) -> Tensors:
    """Puts each row in the candidate's order: that of the first integer output, for all outputs of its shape."""
    names = sorted((name for name in values if values[name].dim()), key=lambda name: values[name].is_floating_point())
    if not names:
        return values
    key, given = exactly(values[names[0]]), exactly(actual[names[0]])
    order = key.argsort(dim=-1, stable=True).gather(-1, given.argsort(dim=-1, stable=True).argsort(-1))
    return {name: exactly(each).gather(-1, order) if each.shape == key.shape else each for name, each in values.items()}
