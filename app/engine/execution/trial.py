"""What the guards that call a candidate on other inputs have in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from kernelscope.engine import exceptions
from kernelscope.engine.backends.recorder import LaunchRecorder, recording
from kernelscope.engine.common.conversion import Tensors, comparable
from kernelscope.engine.common.nested import tensors_in
from kernelscope.engine.common.tensors import Inputs, copy_inputs, is_plain
from kernelscope.engine.execution.agreement import Agreement
from kernelscope.engine.execution.guards.footprint import Footprint
from kernelscope.engine.execution.guards.memory import GuardedMemory
from kernelscope.engine.execution.harness import Harness
from kernelscope.engine.execution.reference import Reference
from kernelscope.engine.loading import memory_budget
from kernelscope.engine.loading.call import Call
from kernelscope.engine.loading.calls import Calls
from kernelscope.schema.findings import Finding

NO_LATER_CALL = "It was not checked on a later call with other inputs"
_COPIES = 2  # of the inputs and outputs, which a trial holds at the least


@dataclass
class Trial:
    """One candidate that has passed the other guards, and what further calls show of it."""

    harness: Harness
    calls: Calls
    reference: Reference
    name: str
    call: Call
    outputs: Tensors  # on the case's own inputs
    agreement: Agreement
    keeps_state: bool  # it has used, in its second call, something of its first
    footprint: Footprint
    findings: list[Finding] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)

    def results(self, call: Call, inputs: Inputs) -> Tensors:
        return self.results_in_place(call, copy_inputs(inputs))

    def results_in_place(self, call: Call, inputs: Inputs) -> Tensors:
        """Makes a call on these very tensors. Fresh memory is filled, so that it holds no earlier answer."""
        harness, call = self.harness, call.with_inputs(inputs)
        if self.keeps_state:  # A cache may know weights by their address, which must then never hold others.
            harness.held.append(call)
        recorder = LaunchRecorder(full_precision=harness.plan.full_precision)
        found = harness.run_in_place(call, recording(recorder), GuardedMemory(0, 0, bands=False))
        may_reuse = self.keeps_state or call.function is not self.call.function or bool(call.buffers())
        return {name: comparable(each, harness.device, copy=may_reuse) for name, each in found.items()}

    def fail(self, cause: str, summary: str, confirmed: bool = True) -> None:
        self.warnings.clear()  # They were doubts, which this settles.
        self.findings.append(Finding(cause, summary, confirmed, source="guard"))

    @contextmanager
    def attempt(self, otherwise: str | None) -> Iterator[None]:
        """Gives up on an exception, since the other inputs may be at fault. `otherwise` then begins a warning.

        A lack of memory always gets one, since with more the verdict might be another.
        """
        try:
            yield
        except BaseException as error:
            exceptions.raise_if_fatal(error)
            if otherwise or exceptions.describe(error).kind == "memory":
                self.warnings.append(f"{otherwise or NO_LATER_CALL} ({exceptions.in_brief(error)}).")

    def require_memory(self) -> None:
        tensors = [*filter(is_plain, tensors_in(self.call.inputs)), *self.outputs.values()]
        memory_budget.refuse_if_short({self.harness.plan.case.device: _COPIES * sum(each.nbytes for each in tensors)})
