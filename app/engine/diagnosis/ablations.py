"""Experiments that take one condition away, to see whether the error goes with it."""

import math

from kernelscope.engine.common.nested import tensors_by_name
from kernelscope.engine.common.tensors import is_castable
from kernelscope.engine.diagnosis import geometry, thresholds
from kernelscope.engine.diagnosis.context import ExperimentContext, NotRunnable
from kernelscope.engine.diagnosis.evidence import strided
from kernelscope.engine.execution.candidate import TF32_ADVICE
from kernelscope.schema.findings import Finding
from kernelscope.schema.formatting import number
from kernelscope.schema.rules import REFERENCE


def contiguous_inputs(context: ExperimentContext) -> Finding | None:
    """Tests whether the error is gone with contiguous inputs, and names the one that matters if it can."""

    def fixed_by(names: list[str]) -> bool:
        return context.is_fixed_in(
            context.trial(context.changed_inputs({name: context.operands[name].contiguous() for name in names}))
        )

    names = strided_inputs(context)
    if not fixed_by(names):
        return None
    if len(names) > 1 and (single := next((name for name in names if fixed_by([name])), None)):
        names = [single]
    strides = "; ".join(f"{name} has the strides {list(context.operands[name].stride())}" for name in names)
    return Finding("stride", f"The error is gone when {' and '.join(names)} is made contiguous: {strides}.", True)


def strided_inputs(context: ExperimentContext) -> list[str]:
    return [name for name in strided(context.operands) if name in tensors_by_name(context.inputs)]


def below_int32(context: ExperimentContext) -> Finding | None:
    """Tests whether the error is gone when one size is cut until no tensor has over 2^31 elements."""
    sample = context.mismatches
    guess = geometry.int32_boundary(sample)
    assert guess
    largest = max(map(math.prod, [*context.run.info.input_shapes.values(), sample.shape]))
    wrong = [length for length, (start, _) in zip(sample.shape, sample.region, strict=True) if start]
    name, length = max(context.lengths.items(), key=lambda item: (item[1] in wrong, item[1]))
    longest = length * geometry.INT32 // largest
    # The size is cut by whole tiles, so that its partial tile stays the same.
    tiles = -(-(length - longest + 1) // thresholds.TILE_MULTIPLE)
    shorter = length - tiles * thresholds.TILE_MULTIPLE
    if shorter <= 0:
        shorter = longest
    if not context.is_fixed_in(context.trial_at({name: shorter})):
        return None
    return Finding("overflow", f"{guess.summary} The error is gone when {name} is {shorter:,}.", True)


def without_tf32(context: ExperimentContext) -> Finding | None:
    """Tests whether the candidate passes with TF32 off."""
    sample = context.mismatches
    if context.trial(full_precision=True).judgement.verdict != "pass":
        return None
    bits = f"{sample.name} gets {-math.log2(sample.size):.0f} bits right, and " if 0 < sample.size < 1 else ""
    return Finding(
        "precision",
        f"It multiplies fp32 matrices in TF32, which keeps 11 bits: {bits}the error is gone with TF32 off. "
        f"{TF32_ADVICE}",
        True,
    )


def smaller_inputs(context: ExperimentContext) -> Finding | None:
    """Tests whether the error is gone when the large inputs are scaled down."""
    floats = {name: each for name, each in context.operands.items() if is_castable(each) and each.numel()}
    floats = {name: each for name, each in floats.items() if name not in context.harness.contract.weights}
    peaks = {name: each.nan_to_num(0, 0, 0).abs().max().item() for name, each in floats.items()}
    large = [name for name in floats if peaks[name] > thresholds.LARGE_INPUT]
    if not large:
        raise NotRunnable("no input is large")
    # Powers of two change no other rounding.
    factors = {name: 2.0 ** -math.ceil(math.log2(peaks[name] / thresholds.SCALED_PEAK)) for name in large}
    trial = context.trial(context.changed_inputs({name: floats[name] * factors[name] for name in large}))
    # Where the right result has become all zeros, any kernel that gives zeros would pass.
    if not (context.is_fixed_in(trial) and trial.run.values(REFERENCE, context.mismatches.name).any()):
        return None
    name = max(large, key=peaks.__getitem__)
    sample = context.mismatches
    result = "NaN or infinite" if sample.check.metrics.nonfinite_mismatched else "0"
    seen = f"{sample.name} is {result} in places, with {name} as large as {number(peaks[name])}"
    return Finding("overflow", f"{seen}. The error is gone when that is {1 / factors[name]:,.0f} times smaller.", True)
