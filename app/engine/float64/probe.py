"""Runs a 16-bit kernel once more in fp32. Rounding shrinks with precision, and a fault does not."""

import torch

from kernelscope.engine.backends.recorder import LaunchRecorder, recording
from kernelscope.engine.common.conversion import Tensors, comparable
from kernelscope.engine.common.nested import tensors_in
from kernelscope.engine.common.tensors import Inputs, cast_inputs, copy_inputs, is_castable, is_plain, whole_storage
from kernelscope.engine.execution.harness import Harness
from kernelscope.engine.float64 import thresholds
from kernelscope.engine.float64.jitter import Jitter
from kernelscope.engine.float64.truth import Truth
from kernelscope.engine.loading.call import Call
from kernelscope.engine.loading.calls import Calls
from kernelscope.schema.formatting import percent
from kernelscope.schema.report import Probe
from kernelscope.schema.rules import REFERENCE


def worth_probing(result: Tensors, truth: Truth) -> bool:
    """Says whether enough elements are rounded the other way for a fault to hide among them."""
    for name in truth.noise.keys() & result.keys():
        values, exact = result[name], truth.values[name]
        if (
            values.element_size() > 2
            or (values != exact.to(values.dtype))[exact.isfinite()].float().mean() > thresholds.PROBE_MISROUNDED
        ):
            return True
    return False


def probe(harness: Harness, calls: Calls, name: str, result: Tensors, truth: Truth) -> Probe | None:
    """Looks for a fault in the fp32 run. Returns None if the kernel refuses fp32, or still rounds to fewer bits."""
    inputs = cast_inputs(calls.arguments.inputs, torch.float32)
    own, reference_call = (calls.build(each, torch.float32).in_full_precision() for each in (name, REFERENCE))
    recorder = LaunchRecorder(full_precision=True)
    in_fp32 = _run(harness, own, inputs, recorder)
    if recorder.low_precision or recorder.tf32 or recorder.findings:
        return None
    names = [key for key in truth.noise if key in result and key in in_fp32 and in_fp32[key].dtype == torch.float32]
    units = {key: truth.noise[key] * truth.info[key].slack for key in names}

    def z(key: str, values: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
        return torch.where(truth.values[key].isfinite(), (values.double() - other) / units[key], 0.0)

    # Code that reads its inputs as 16 bits whatever they are computes something else altogether.
    if not names or not all(
        z(key, in_fp32[key], result[key]).abs().max() <= thresholds.PROBE_SAME_RESULT for key in names
    ):
        return None
    units |= {
        key: torch.minimum(units[key], thresholds.PROBE_FP32_UNITS * truth.strict[key])
        for key in names
        if key in truth.strict
    }
    suspects = [key for key in names if _is_significant(z(key, in_fp32[key], truth.values[key]))]
    if not suspects:
        return Probe(None)
    # The reference may itself mean something else in fp32, through finfo or a cast.
    reference = _run(harness, reference_call, inputs)
    errors = {key: z(key, in_fp32[key], reference[key]) for key in suspects}
    key = next((key for key in suspects if _is_significant(errors[key])), None)
    if key is None:
        return Probe(None)
    # A cast to 16 bits that we cannot see leaves error that is new for nearby inputs. A fault's stays the same.
    nearby = _nearby_inputs(
        inputs, torch.finfo(result[key].dtype).eps if result[key].element_size() == 2 else thresholds.PROBE_NEARBY
    )
    again = z(key, *(_run(harness, each, nearby)[key] for each in (own, reference_call))).nan_to_num()
    if (again - errors[key]).norm() > thresholds.PROBE_STEADY * errors[key].norm():
        return None
    finite = truth.values[key].isfinite()
    size = (errors[key] * units[key]).norm() / truth.values[key][finite].norm()
    return Probe(
        key,
        f"Run in fp32, {key} is still off by {percent(size.item())} RMS, and in the same way for nearby inputs. "
        "That is a fault, which the allowance for 16-bit rounding hides.",
    )


def _rms(z: torch.Tensor) -> float:
    return z.square().mean().sqrt().item()


def _is_significant(z: torch.Tensor) -> bool:
    return _rms(z) > thresholds.PROBE_SMALLEST_RMS or bool(z.abs().max() > thresholds.PROBE_SMALLEST_ELEMENT)


def _nearby_inputs(inputs: Inputs, size: float) -> Inputs:
    nearby, jitter = copy_inputs(inputs), Jitter(size)
    for tensor in tensors_in(nearby):
        if is_castable(tensor) and is_plain(tensor):
            jitter.input(whole_storage(tensor, tensor.dtype))
    return nearby


def _run(harness: Harness, call: Call, inputs: Inputs, recorder: LaunchRecorder | None = None) -> Tensors:
    found = harness.run(call.with_inputs(inputs), recording(recorder or LaunchRecorder(full_precision=True)))
    found = {key: comparable(each, harness.device) for key, each in found.items()}
    return {key: each for key, each in found.items() if each.shape == harness.contract.outputs[key].shape}
