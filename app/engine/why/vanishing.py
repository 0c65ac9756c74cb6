"""Experiments that take one condition away, to see whether the error goes with it."""

import math

import torch

from kernelscope.engine.inputs import cast_inputs, is_castable
from kernelscope.engine.nested import named_tensors
from kernelscope.engine.why import geometry
from kernelscope.engine.why.evidence import strided
from kernelscope.engine.why.lab import Lab, Refused
from kernelscope.model.findings import Finding
from kernelscope.model.wording import number


def contiguous_inputs(lab: Lab) -> Finding | None:
    def cured_by(names: list[str]) -> bool:
        return lab.is_cured_in(lab.trial(lab.changed_inputs({name: lab.operands[name].contiguous() for name in names})))

    names = strided_inputs(lab)
    if not cured_by(names):
        return None
    names = [next((name for name in names if cured_by([name])), "")] if len(names) > 1 else names
    names = names if names[0] else strided_inputs(lab)
    strides = "; ".join(f"{name} has the strides {list(lab.operands[name].stride())}" for name in names)
    return Finding("stride", f"The error is gone when {' and '.join(names)} is made contiguous: {strides}.", True)


def strided_inputs(lab: Lab) -> list[str]:
    return [name for name in strided(lab.operands) if name in named_tensors(lab.bench.inputs)]


def below_int32(lab: Lab) -> Finding | None:
    guess = geometry.cliff(lab.failure)
    assert guess and lab.clue
    largest = max(map(math.prod, [*lab.run.info.input_shapes.values(), lab.clue.shape]))
    wrong = [length for length, (start, _) in zip(lab.clue.shape, lab.clue.region, strict=True) if start]
    name, length = max(lab.lengths.items(), key=lambda item: (item[1] in wrong, item[1]))
    # By whole tiles, so that only the size changes.
    shorter = length - -(-(length - length * geometry.INT32 // largest + 1) // 1024) * 1024
    shorter = shorter if shorter > 0 else length * geometry.INT32 // largest
    if not lab.is_cured_in(lab.trial_at({name: shorter})):
        return None
    return Finding("overflow", f"{guess.summary} The error is gone when {name} is {shorter:,}.", True)


def in_fp32(lab: Lab) -> Lab:
    """With TF32 off."""
    own_inputs = lab.runner.loaded.in_place or lab.case.inputs
    return lab.trial(cast_inputs(lab.bench.inputs, torch.float32) if own_inputs else None, exact=True, dtype="fp32")


def without_tf32(lab: Lab) -> Finding | None:
    assert lab.clue
    if lab.trial(exact=True).judgement.verdict != "pass":
        return None
    bits = f"{lab.clue.name} gets {-math.log2(lab.clue.size):.0f} bits right, and " if 0 < lab.clue.size < 1 else ""
    return Finding(
        "precision",
        f"It multiplies fp32 matrices in TF32, which keeps 11 bits: {bits}the error is gone with TF32 off. "
        'Give tl.dot input_precision="ieee", or declare it with --precision tf32.',
        True,
    )


def smaller_inputs(lab: Lab) -> Finding | None:
    floats = {name: each for name, each in lab.operands.items() if is_castable(each) and each.numel()}
    floats = {name: each for name, each in floats.items() if name not in lab.bench.contract.weights}
    peaks = {name: each.nan_to_num(0, 0, 0).abs().max().item() for name, each in floats.items()}
    large = [name for name in floats if peaks[name] > 4]
    if not large:
        raise Refused("no input is large")
    # Powers of two change no other rounding.
    factors = {name: 2.0 ** -math.ceil(math.log2(peaks[name] / 2)) for name in large}
    if not lab.is_cured_in(lab.trial(lab.changed_inputs({name: floats[name] * factors[name] for name in large}))):
        return None
    name = max(large, key=peaks.__getitem__)
    assert lab.clue
    result = "NaN or infinite" if lab.clue.check.figures.nonfinite_mismatched else "0"
    seen = f"{lab.clue.name} is {result} in places, with {name} as large as {number(peaks[name])}"
    return Finding("overflow", f"{seen}. The error is gone when that is {1 / factors[name]:,.0f} times smaller.", True)
