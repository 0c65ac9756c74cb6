"""A truth for expected values that were only handed over, as those are that NumPy has computed or a file holds."""

import math
from dataclasses import replace

import torch
from msgspec.structs import replace as replace_fields

from kernelscope.engine import exceptions
from kernelscope.engine.backends.shadow_launch import NoFloat64
from kernelscope.engine.common.conversion import comparable
from kernelscope.engine.execution.harness import Harness
from kernelscope.engine.execution.reference import Reference
from kernelscope.engine.float64.calling import run_in_float64
from kernelscope.engine.float64.noise import pooled_spread
from kernelscope.engine.float64.truth import Truth, find_truth, in_opposite_pairs, mean_squared_changes
from kernelscope.engine.loading.calls import Calls

_FP32_EPS = torch.finfo(torch.float32).eps


def with_candidates_noise(harness: Harness, calls: Calls, reference: Reference, given: Truth) -> Truth | str:
    """Nothing shows how the values were rounded, so the candidate's own arithmetic stands in for theirs."""
    call = calls.build(harness.plan.candidates[0])
    try:
        real, exact = harness.run(call), run_in_float64(harness, call, reference).values
    except NoFloat64 as reason:
        return f"the expected values were not computed by PyTorch, and the others cannot be in float64: {reason}"
    except Exception as error:  # It is raised again, with its line, when the candidate runs.
        exceptions.raise_if_fatal(error)
        return given
    if any(name not in real or real[name].shape != each.shape for name, each in reference.outputs.items()):
        return given
    rounded = {name: comparable(exact[name].to(real[name].dtype), harness.device) for name in real}
    own = find_truth(harness, calls, replace(reference, call=call, outputs=rounded, stateful=False))
    if isinstance(own, str):
        return own
    floats = {name: exact[name] for name in own.noise if name in given.noise}
    size = max((own.rounding[name].slack for name in floats), default=0) * _FP32_EPS / 2
    squares = mean_squared_changes(map(own.again, in_opposite_pairs(size)), floats)
    truth = replace(own, values=given.values, noise={}, given_error={}, choices=None)
    for name, values in floats.items():
        # Both have rounded, each in its own way.
        truth.noise[name] = math.sqrt(2) * torch.maximum(own.noise[name], given.noise[name].to(own.noise[name]))
        truth.info[name] = replace_fields(own.info[name], exact=False, discrete=False)
        truth.given_error[name] = pooled_spread(squares[name], values)
        if _has_16_bits(given.values[name]):
            truth.given_in_16_bits = True
            truth.given_error[name] = (truth.noise[name] * own.info[name].slack).double()
    return truth


def _has_16_bits(values: torch.Tensor) -> bool:
    """Says whether the values have been through a 16-bit dtype. Whole numbers would have been anyway."""
    values = values[values.isfinite()]
    fits = any(torch.equal(values.to(each).double(), values) for each in (torch.float16, torch.bfloat16))
    return fits and not torch.equal(values.round(), values)
