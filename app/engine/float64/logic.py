"""Holds a candidate's float64 run to the truth. What still differs there is logic, and not rounding."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch

from kernelscope.engine.backends.shadow_launch import NoFloat64
from kernelscope.engine.common.conversion import Tensors
from kernelscope.engine.compare.blocks import sample
from kernelscope.engine.execution.reference import Reference
from kernelscope.engine.float64 import thresholds
from kernelscope.engine.float64.calling import Float64Run
from kernelscope.engine.float64.choices.records import Level
from kernelscope.engine.float64.jitter import TableJitter
from kernelscope.engine.float64.noise import ordinary, pooled_spread, rms, row_sizes, without_artefacts
from kernelscope.engine.float64.truth import Truth, in_opposite_pairs, mean_squared_changes
from kernelscope.schema.report import Logic
from kernelscope.schema.rules import LOGIC_LIMIT

_FP32_EPS = torch.finfo(torch.float32).eps


class Inconsistent(NoFloat64):
    """The float64 run has a fault that the real result does not have."""


class LogicResult(NamedTuple):
    logic: Logic
    values: Tensors  # the truth plus the float64 difference
    units: Tensors  # for floats: the difference that constants in fp32 explain
    truth: Tensors  # the outputs in which the truth is another, with the choices of this run


def compare_logic(
    own: Float64Run,
    again: Callable[..., Float64Run],
    real: Tensors,
    truth: Truth,
    reference: Reference,
) -> LogicResult:
    """Compares `own`, the candidate's float64 run. Raises NoFloat64 if that is no evidence either way."""
    if truth.casts_matter:
        raise NoFloat64("a result of the reference is the error of a cast, which float64 takes away")
    # The candidate's casts are all left out, and so must those be that the truth keeps.
    exact = truth.again(kept_casts="none").values if truth.first.seen.work.keeps_rounding else truth.values
    names = [name for name in real if name in own.values and own.values[name].shape == real[name].shape]
    floats = {name: exact[name] for name in names if name in truth.noise and real[name].is_floating_point()}
    differences = {name: _difference(own.values[name], exact[name], truth.values[name]) for name in floats}
    units = {name: _least_unit(each, truth.cancelled.get(name, 0.0)) for name, each in floats.items()}

    def differing() -> list[str]:
        return [name for name in floats if _is_off(differences[name], units[name]).any()]

    units |= {name: torch.maximum(units[name], each) for name, each in truth.given_error.items() if name in units}
    if suspects := {name: floats[name] for name in differing() if not truth.given_error}:
        runs = (truth.again(truth.pinned(each), kept_casts="none") for each in in_opposite_pairs(_FP32_EPS / 2))
        for name, squares in mean_squared_changes(runs if truth.first.seen.work.computed else (), suspects).items():
            spread = pooled_spread(without_artefacts(squares, exact[name], reference.outputs[name], 1), exact[name])
            units[name] = _with_inexact_constants(torch.maximum(units[name], spread), differences[name], exact[name])
    integers = [name for name in names if not (real[name].is_floating_point() or exact[name].is_floating_point())]
    expected = truth.values
    if truth.choices and (differing() or any(_off(own.values[name], exact[name]).any() for name in integers)):
        within = {
            name: units[name] if name in units and not truth.info[name].discrete else None
            for name in (*floats, *integers)
        }
        found = truth.choices.resolve(
            own.values, exact, within, Level(thresholds.LOGIC_ROUNDINGS * _FP32_EPS), kept_casts="none"
        )
        expected = expected | {
            name: torch.where(each == exact[name], expected[name], each) for name, each in found.values.items()
        }
        exact, units = exact | found.values, units | found.units
        differences = {name: _difference(own.values[name], exact[name], expected[name]) for name in floats}
    wrong = differing()
    for name in wrong:
        _refuse_if_inconsistent(
            name,
            _is_off(differences[name], units[name]),
            differences[name],
            real[name],
            replace(truth, values=expected),
        )
    if wrong and not truth.given_error:
        _refuse_if_tables_explain({name: differences[name] for name in wrong}, units, own, again, truth)
    wrong += [
        name for name in integers if _is_really_off(own.values[name], real[name], exact[name], reference.outputs[name])
    ]
    if wrong and (doubt := _doubt(own, truth.first)):
        raise NoFloat64(doubt)
    if truth.given_in_16_bits and not wrong:
        raise NoFloat64("the expected values are known only to 16 bits")
    if own.seen.replaced and not wrong:
        raise NoFloat64(own.seen.replaced)
    sizes = {name: _relative(each, floats[name]) for name, each in differences.items()}
    values = {name: expected[name] + each for name, each in differences.items()}
    values |= {name: own.values[name] for name in integers}
    moved = {name: each for name, each in expected.items() if each is not truth.values[name]}
    return LogicResult(Logic("differs" if wrong else "same", "", tuple(wrong), sizes), values, units, moved)


def _off(values: torch.Tensor, exact: torch.Tensor) -> torch.Tensor:
    return values.long() != exact.long()


def _is_really_off(values: torch.Tensor, real: torch.Tensor, exact: torch.Tensor, reference: torch.Tensor) -> bool:
    """Integers that are wrong in float64 alone come from a kernel that relies on how floats round."""
    off = _off(values, exact)
    really = (off & _off(real, exact) & _off(real, reference)).sum()
    return bool(really > thresholds.REALLY_OFF_SHARE * off.sum())


def _difference(values: torch.Tensor, exact: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    """Where the truth is not finite, the real result is held to it, and there is no difference to take."""
    return torch.where(truth.isfinite() & exact.isfinite(), values - exact, 0.0)


def _is_off(difference: torch.Tensor, unit: torch.Tensor) -> torch.Tensor:
    return ~(difference.abs() <= LOGIC_LIMIT.noise * unit)


def _relative(difference: torch.Tensor, truth: torch.Tensor) -> float | None:
    counted = ordinary(truth)
    error, size = rms(difference, counted), rms(truth, counted)
    return 0.0 if not error else error / size if size and difference.isfinite().all() else None


def _least_unit(truth: torch.Tensor, least_size: float) -> torch.Tensor:
    size = truth.abs().nan_to_num(nan=0, posinf=0).clamp_min(least_size)
    some = sample(size)[sample(ordinary(truth) & (size > 0))]
    floor = row_sizes(truth) * thresholds.FLOAT64_OF_ROW
    floor.clamp_min_(some.median().item() * thresholds.FLOAT64_OF_MEDIAN if len(some) else 0.0)
    return torch.maximum(size * (_FP32_EPS * thresholds.LEAST_CONSTANT_ERROR), floor)


def _with_inexact_constants(unit: torch.Tensor, difference: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    counted, rows = sample(ordinary(truth) & (truth != 0) & difference.isfinite()), row_sizes(truth)
    if not counted.any():
        return unit
    errors = sample(difference).abs()[counted]
    if (errors > thresholds.INEXACT_CONSTANT * sample(unit)[counted]).double().mean() > thresholds.INEXACT_EXCEPTIONS:
        return unit
    typical = (rows * (errors / sample(rows)[counted]).median()).clamp_min(errors.median().item())
    return torch.maximum(unit, thresholds.CONSTANT_ERROR_FACTOR * typical)


def _refuse_if_inconsistent(
    name: str, off: torch.Tensor, difference: torch.Tensor, real: torch.Tensor, truth: Truth
) -> None:
    """Refuses a float64 run whose fault the real result does not have, as when a kernel relies on how floats round."""
    unit, expected, actual = (
        truth.noise[name][off] * truth.info[name].slack,
        truth.values[name][off],
        real.double()[off],
    )

    def distance(values: torch.Tensor) -> float:
        alike = (actual == values) | ~(actual.isfinite() | values.isfinite())
        errors = ((actual - values).abs() / unit).nan_to_num(nan=torch.inf).clamp_max(thresholds.INCONSISTENT_CAP)
        return errors.masked_fill(alike, 0).mean().item()

    most = thresholds.INCONSISTENT_FACTOR * distance(expected) + thresholds.INCONSISTENT_ROUNDINGS
    if distance(expected + difference[off]) > most:
        raise Inconsistent(f"in float64 it gives another {name} than it really does")


def _refuse_if_tables_explain(
    differences: Tensors, units: Tensors, own: Float64Run, again: Callable[..., Float64Run], truth: Truth
) -> None:
    """Allows for tables and folded weights that only one side has, which were rounded before the call began."""
    ours, theirs = ({each.identity() for each in run.seen.memory.sources} for run in (own, truth.first))
    allowed = {name: units[name] for name in differences}
    for tables, run, values in ((ours - theirs, again, own.values), (theirs - ours, truth.again, truth.values)):
        runs = (run(TableJitter(tables, seed)) for seed in range(thresholds.TABLE_JITTER_RUNS if tables else 0))
        for name, squares in mean_squared_changes(runs, {name: values[name] for name in differences}).items():
            allowed[name] = torch.maximum(allowed[name], pooled_spread(squares, truth.values[name]))
    if not any(_is_off(each, allowed[name]).any() for name, each in differences.items()):
        raise NoFloat64("it differs by no more than the rounding of tables that were made before the call explains")


def _doubt(*runs: Float64Run) -> str | None:
    """Returns why a difference between these runs need not be one in logic."""
    if any(run.seen.work.random for run in runs):
        return "random numbers are drawn"
    if any(run.seen.memory.reinterpreted for run in runs):
        return "computed floats are read as another dtype"
    return None
