"""Runs a 16-bit kernel once more in fp32. Rounding shrinks with precision, and a fault does not."""

from typing import Any

import torch

from kernelscope.engine.bench import Bench
from kernelscope.engine.calling import Outputs
from kernelscope.engine.guards.watch import Watch, watching
from kernelscope.engine.inputs import Inputs, cast_inputs, copy_inputs, is_castable, is_plain, tensors_in, whole_storage
from kernelscope.engine.nested import comparable
from kernelscope.engine.truth.jitter import Jitter
from kernelscope.engine.truth.measure import Truth
from kernelscope.model.report import Probe
from kernelscope.model.rules import ELEMENT_LIMIT, REFERENCE
from kernelscope.model.wording import percent

# In units of the 16-bit noise. Less than this could be a cheap approximation, chosen because 16 bits hide it.
_SMALLEST_RMS, _SMALLEST_ELEMENT = 1 / 50, 0.5
_STRICT_UNITS = 120
_MISROUNDED = 0.005


def worth_probing(result: Outputs, truth: Truth) -> bool:
    """A fault large enough to count would leave more elements rounded the other way than this."""
    for name in truth.noise.keys() & result.keys():
        values, exact = result[name], truth.values[name]
        if (
            values.element_size() > 2
            or (values != exact.to(values.dtype))[exact.isfinite()].float().mean() > _MISROUNDED
        ):
            return True
    return False


def probe(bench: Bench, name: str, result: Outputs, truth: Truth) -> Probe | None:
    """None if it proves nothing: the kernel refuses fp32, or rounds to fewer bits all the same."""
    inputs = cast_inputs(bench.inputs, torch.float32)
    sides = {each: bench.ready(each, torch.float32) for each in (name, REFERENCE)}
    watch = Watch(probing=True)
    wide = _run(bench, name, sides[name], inputs, watch)
    if watch.narrow or watch.tf32 or watch.findings:
        return None
    names = [key for key in truth.noise if key in result and key in wide and wide[key].dtype == torch.float32]
    units = {key: truth.noise[key] * truth.info[key].slack for key in names}

    def z(key: str, values: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
        return torch.where(truth.values[key].isfinite(), (values.double() - other) / units[key], 0.0)

    # Code that reads its inputs as 16 bits whatever they are computes something else altogether.
    if not names or not all(z(key, wide[key], result[key]).abs().max() <= ELEMENT_LIMIT for key in names):
        return None
    # An fp32 result hides nothing behind its own rounding, so less counts there.
    units |= {key: torch.minimum(units[key], _STRICT_UNITS * truth.strict[key]) for key in names if key in truth.strict}
    suspects = [key for key in names if _counts(z(key, wide[key], truth.values[key]))]
    if not suspects:
        return Probe(None)
    # The reference may itself mean something else in fp32, through finfo or a cast.
    reference = _run(bench, REFERENCE, sides[REFERENCE], inputs)
    errors = {key: z(key, wide[key], reference[key]) for key in suspects}
    key = next((key for key in suspects if _counts(errors[key])), None)
    if key is None:
        return Probe(None)
    # A narrow cast that we cannot see leaves error that is new for nearby inputs. A fault's stays the same.
    nearby = _nudged(inputs, torch.finfo(result[key].dtype).eps if result[key].element_size() == 2 else 2**-7)
    again = z(key, *(_run(bench, each, sides[each], nearby)[key] for each in (name, REFERENCE))).nan_to_num()
    if (again - errors[key]).norm() > 0.3 * errors[key].norm():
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


def _counts(z: torch.Tensor) -> bool:
    return _rms(z) > _SMALLEST_RMS or bool(z.abs().max() > _SMALLEST_ELEMENT)


def _nudged(inputs: Inputs, size: float) -> Inputs:
    nudged, jitter = copy_inputs(inputs), Jitter(size)
    for tensor in tensors_in(nudged):
        if is_castable(tensor) and is_plain(tensor):
            jitter.input(whole_storage(tensor, tensor.dtype))
    return nudged


def _run(bench: Bench, name: str, side: Any, inputs: Inputs, watch: Watch | None = None) -> Outputs:
    with bench.setting(name, side, exact=True), watching(watch or Watch(probing=True)):
        found = bench.contract.gather(bench.call(side, copy_inputs(inputs)))
    bench.caller.wait()
    shapes = {key: info.shape for key, info in bench.contract.outputs.items()}
    found = {key: comparable(each, bench.device) for key, each in found.items()}
    return {key: each for key, each in found.items() if each.shape == shapes.get(key)}
