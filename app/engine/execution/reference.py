"""Runs the reference as it is written, which settles what the candidates are held to."""

from dataclasses import dataclass, field

from kernelscope.engine.common.conversion import Tensors
from kernelscope.engine.common.nested import tensors_in
from kernelscope.engine.execution import determinism, out_buffers
from kernelscope.engine.execution.determinism import FIRST, SECOND
from kernelscope.engine.execution.guards import padding
from kernelscope.engine.execution.guards.signs import Signs
from kernelscope.engine.execution.harness import Harness
from kernelscope.engine.isolation import monkeypatches
from kernelscope.engine.loading.call import Call
from kernelscope.engine.loading.calls import Calls
from kernelscope.schema.formatting import some
from kernelscope.schema.report import Implementation
from kernelscope.schema.rules import REFERENCE


@dataclass(frozen=True)
class Reference:
    observed: Implementation
    call: Call
    outputs: Tensors
    padding: Tensors  # masks of the elements that do not count
    stateful: bool  # its result changes from call to call, so that each call needs a new instance
    updates_buffers: bool = False  # as a module with running statistics does
    signs: Signs = field(default_factory=Signs)
    largest_intermediate: int = 0  # its elements, if it has more than any input, weight or output
    only_pytorch: bool = False  # It launches no kernel of its own, so it is safe on inputs of any shape.


def run_reference(harness: Harness, calls: Calls) -> Reference:
    plan, tainted = harness.plan, set[str]()
    patches = [each for each in plan.loaded.file_sandbox(REFERENCE).patches if each.overrides]
    call = calls.build(REFERENCE)
    result = harness.observe(call, FIRST)
    write_only = {} if plan.depth == "once" else out_buffers.write_only(harness, calls, result)
    harness.settle_contract(result, call, write_only)
    outputs = harness.contract.check(result).tensors
    updates_buffers, signs = bool(result.changed_buffers), result.signs
    del result
    ignored, stateful = padding.declared(plan.loaded.op, plan.case, call, outputs), False
    largest, only_pytorch = 0, False
    if plan.depth != "once":
        result = harness.observe(call, SECOND)
        second, largest = harness.contract.check(result).tensors, result.footprint.most_elements
        own_code = result.recorder.launches, result.foreign, result.compiled, result.footprint.takes_addresses
        only_pytorch = not any(own_code)
        del result
        for key, mask in determinism.unwritten(outputs, second).items():  # What it leaves unwritten is padding.
            ignored[key] = ignored.get(key, mask) | mask
            outputs[key] = padding.with_values(outputs[key], mask, mask.new_zeros(mask.shape))
        stateful = determinism.varies(outputs, second, ignored) is not None
        del second
    if any(each.numel() >= largest for each in tensors_in([call.inputs, call.weights(), outputs])):
        largest = 0
    if patches:
        harness.run(calls.build(REFERENCE), monkeypatches.noting_calls(patches, tainted))
    distrust = f"The reference cannot be trusted: it calls what its file has put in place of {some(sorted(tainted))}."
    time_ms = harness.time_ms(call) if plan.depth == "full" and harness.device.type == "cuda" else None
    observed = Implementation(REFERENCE, time_ms, outputs=tuple(outputs), unchecked=(distrust,) if tainted else ())
    return Reference(observed, call, outputs, ignored, stateful, updates_buffers, signs, largest, only_pytorch)
