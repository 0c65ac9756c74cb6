"""Runs a candidate in float64, and tells its logic from its rounding."""

from dataclasses import replace as replace_fields
from typing import NamedTuple

import torch
from msgspec.structs import replace

from kernelscope.engine import exceptions
from kernelscope.engine.backends.recorder import Configs
from kernelscope.engine.backends.shadow_launch import NoFloat64, Roundings, TooLargeInFloat64
from kernelscope.engine.common.conversion import Tensors
from kernelscope.engine.execution.candidate import Candidate
from kernelscope.engine.execution.determinism import varies
from kernelscope.engine.execution.harness import Harness
from kernelscope.engine.execution.reference import Reference
from kernelscope.engine.float64.calling import Float64Run, run_in_float64
from kernelscope.engine.float64.candidate_truth import CandidateTruth
from kernelscope.engine.float64.jitter import Jitter
from kernelscope.engine.float64.logic import Inconsistent, compare_logic
from kernelscope.engine.float64.own_rounding import OwnRounding
from kernelscope.engine.float64.truth import OUT_OF_MEMORY
from kernelscope.engine.loading.calls import Calls
from kernelscope.schema.findings import Finding
from kernelscope.schema.launches import chosen_configs
from kernelscope.schema.report import Logic

EARLIER_FAULT = "it has a fault that comes first"


class Float64Result(NamedTuple):
    logic: Logic
    values: Tensors  # of the float64 run
    units: Tensors  # the difference in these that constants in fp32 explain
    noise: Tensors  # the real result's expected rounding, where its own honest roundings widen that
    truth: Tensors  # where the float64 run's own choices make it another
    race: Finding | None = None


def unknown(reason: str) -> Float64Result:
    return Float64Result(Logic("unknown", reason), {}, {}, {}, {})


def examine(
    harness: Harness, calls: Calls, name: str, candidate: Candidate, reference: Reference, truth: CandidateTruth
) -> Float64Result:
    """Never raises for a float64 run that cannot be made, since the real one could."""
    configs = chosen_configs(candidate.observed.launches) or harness.plan.configs
    try:
        try:
            return _examine(harness, calls, name, configs, candidate.outputs, reference, truth)
        except TooLargeInFloat64:
            if not configs:
                raise
        # An autotuner's first config is mostly its smallest.
        return _examine(harness, calls, name, 0, candidate.outputs, reference, truth)
    except NoFloat64 as reason:
        return unknown(str(reason))
    except (MemoryError, torch.OutOfMemoryError):
        return unknown(OUT_OF_MEMORY)
    except BaseException as error:
        if exceptions.is_interrupt(error) or exceptions.describe(error).fatal:
            raise
        return unknown(f"its float64 run raised {exceptions.in_brief(error)}")


def _examine(
    harness: Harness,
    calls: Calls,
    name: str,
    configs: Configs,
    real: Tensors,
    reference: Reference,
    truth: CandidateTruth,
) -> Float64Result:
    def again(jitter: Jitter | None = None, roundings: Roundings | None = None) -> Float64Run:
        call = calls.build(name)  # A new instance makes under the shadows what it would cache.
        call = replace_fields(call, state=replace_fields(call.state, configs=configs))
        return run_in_float64(harness, call, reference, jitter, roundings, kept_casts="none")

    own = again()
    try:
        logic, values, units, moved = compare_logic(own, again, real, truth.shared, reference)
    except Inconsistent:
        is_staggered = own.seen.launched and harness.device.type == "cuda" and not own.seen.work.random
        if is_staggered and (key := varies(own.values, again(None, Roundings(forwards=True)).values, {})):
            race = Finding(
                "race", f"{key} depends on the order in which programs run.", True, output=key, source="guard"
            )
            return unknown(EARLIER_FAULT)._replace(race=race)
        raise
    if logic.state != "same":  # The other outputs must not fail for roundings that would pass in a right kernel.
        right = {name: each for name, each in real.items() if name not in logic.differing}
        rounding = OwnRounding(own, again, right, truth.truth, reference.outputs)
        rounding.losses(bool(harness.plan.case.precision), find_line=False)
        return Float64Result(logic, values, units, rounding.noise, moved)
    truth.allow_16_bits(is_right=True)
    rounding = OwnRounding(own, again, real, truth.truth, reference.outputs)
    find_line = harness.plan.depth == "full"
    losses = tuple(rounding.losses(bool(harness.plan.case.precision), find_line))
    logic = replace(logic, losses=losses, honest_loss=rounding.honest_loss(find_line and not losses))
    return Float64Result(logic, values, units, rounding.noise, moved)
