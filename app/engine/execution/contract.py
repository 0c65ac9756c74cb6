"""What the reference gave, and so what every other implementation must: names, shapes, dtypes and changed buffers."""

from dataclasses import dataclass, field

import torch

from kernelscope.engine.backends.recorder import LaunchRecorder
from kernelscope.engine.common import weights
from kernelscope.engine.common.conversion import Tensors, comparable
from kernelscope.engine.common.nested import OUT
from kernelscope.engine.common.tensors import is_plain
from kernelscope.engine.execution.guards.footprint import Footprint
from kernelscope.engine.execution.guards.signs import Signs
from kernelscope.engine.execution.invocation import Returned, step_axis
from kernelscope.engine.execution.stages import Stages
from kernelscope.engine.loading.call import Call
from kernelscope.engine.loading.plan import Plan
from kernelscope.schema.dtypes import short_name
from kernelscope.schema.errors import usage_error
from kernelscope.schema.findings import OTHER, Finding
from kernelscope.schema.formatting import some
from kernelscope.schema.report import Kind, OutputInfo

STATE = "state"  # the cause of what an implementation wrongly keeps from one call to the next


@dataclass
class CallResult:
    """All that one call left behind."""

    returned: Returned
    arguments: Tensors  # its input tensors, after the call
    stages: Stages
    gradients: Tensors  # by input or parameter
    weights: Tensors
    upstream: Tensors  # the gradients that its backward pass was given
    buffers: Tensors = field(default_factory=dict)  # copies of a module's after the call, under the reference's names
    # What the guards saw.
    changed: list[str] = field(default_factory=list)  # among the arguments
    written: list[str] = field(default_factory=list)  # arguments that PyTorch wrote to, if only the same values
    changed_buffers: list[str] = field(default_factory=list)  # under the module's own names
    changed_upstream: list[str] = field(default_factory=list)
    late: list[str] = field(default_factory=list)  # results that were not ready on the caller's stream
    footprint: Footprint = field(default_factory=Footprint)
    signs: Signs = field(default_factory=Signs)  # for the reference only
    findings: list[Finding] = field(default_factory=list)
    recorder: LaunchRecorder = field(default_factory=LaunchRecorder)
    compiled: bool = False  # It has run code of torch.compile's.
    foreign: bool = False  # It has run code outside Python that allocates, such as an extension.


@dataclass
class Outputs:
    """A call's results under the reference's names, and what is wrong with their form."""

    tensors: Tensors = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    mutated: list[str] = field(default_factory=list)  # inputs that it should have left alone

    def violates(self, summary: str) -> None:
        self.findings.append(Finding(OTHER, summary, source="contract"))


class Contract:
    def __init__(self, plan: Plan, reference: CallResult, call: Call, write_only: Tensors) -> None:
        self._plan, self._loaded, op = plan, plan.loaded, plan.loaded.op
        self._free = {*op.in_place, *plan.case.in_place}
        if unknown := self._free - {name.partition("[")[0] for name in reference.arguments} - set(reference.arguments):
            raise usage_error(f"No input is named {min(unknown)!r}. There are: {', '.join(reference.arguments)}.")
        outputs = reference.returned.outputs
        if missing := [name for name in op.outputs if name not in outputs]:
            raise usage_error(f"The reference did not return {', '.join(missing)}.")
        if plan.case.backward and not reference.gradients:
            raise usage_error("The reference gives no gradients: no output follows from a float input or a parameter.")
        self.weights, self._others = reference.weights, reference.returned.others
        self._returned = list(op.outputs or outputs)
        # Every output adds to the gradients, so a backward pass needs them all.
        self._optional = {} if plan.case.backward else plan.loaded.optional_outputs
        self._required = [name for name in self._returned if name not in self._optional]
        # A buffer that the reference changes is an output, declared or not.
        self.changed = [name for name in reference.arguments if name in reference.changed or name in write_only]
        self._buffers = [name for name in self.changed if name not in op.outputs and not self._is_free(name)]
        # For inputs that the reference only writes, the elements that are poisoned before each call.
        self.write_only = {name: mask for name, mask in write_only.items() if not self._is_free(name)}
        self._aliases = {} if op.outputs else self._inputs_among(outputs, reference.arguments)
        self._own_buffers = {name: self.weights[name] for name in call.buffers(persistent=True) if name in self.weights}
        self.running = {module_buffer(name): name for name in reference.buffers}  # those that the reference updates
        self._live_buffers = call.buffers()
        self._pairs: dict[tuple[str, ...], dict[str, str]] = {}
        self._stacked = {self._stage_name(name) for name, handed in reference.stages.items() if len(handed) > 1}
        self._sources = {self._gradient_name(source): source for source in reference.gradients}
        groups: dict[Kind, Tensors] = {
            "stage": self._stages(reference),
            "output": {name: outputs[name] for name in self._returned} | self._changed_buffers(reference),
            "gradient": {name: reference.gradients[source] for name, source in self._sources.items()},
        }
        if not groups["output"]:
            empty = [name for name, each in reference.arguments.items() if not each.numel()]
            why = f" ({some(empty)} is empty)" if empty else ""
            raise usage_error(
                f"The reference returned no tensor and changed none{why}, so there is nothing to compare."
            )
        self.forms = [(each.shape, each.dtype) for each in groups["output"].values() if is_plain(each)]
        self.outputs = {
            name: self._describe(name, tensor, kind) for kind, group in groups.items() for name, tensor in group.items()
        }

    def renamed(self, outputs: Tensors, arguments: Tensors) -> Tensors:
        """Gives outputs the reference's names: a tuple may stand for a dict, and one tensor for another of any name.

        An input that the reference fills may be returned or not, since the caller has it either way.
        """
        if self._optional and len(outputs) == len(self._required):
            return dict(zip(self._required, outputs.values(), strict=True))
        if len(outputs) != len(self._returned) and not self._loaded.op.outputs:
            filled = self._inputs_among(outputs, arguments)
            fresh = {name: each for name, each in outputs.items() if name not in filled}
            wanted = [name for name in self._returned if name not in self._aliases]
            if len(fresh) == len(wanted):
                fresh = fresh if set(fresh) == set(wanted) else dict(zip(wanted, fresh.values(), strict=True))
                found = fresh | {name: arguments[source] for name, source in self._aliases.items()}
                return {name: found[name] for name in self._returned}
        in_order = any(name.startswith(OUT) for name in (*outputs, *self._returned)) or len(outputs) == 1
        same_names = set(outputs) == set(self._returned)
        if in_order and len(outputs) == len(self._returned) and not (same_names or self._loaded.op.outputs):
            return dict(zip(self._returned, outputs.values(), strict=True))
        return outputs

    def buffer_pairs(self, call: Call) -> dict[str, str]:
        """Returns a module's own names for the buffers that the reference updates. Their first values decide."""
        own = call.buffers() if self.running else {}
        if (key := tuple(own)) not in self._pairs:
            pairs = weights.certain_counterparts(self._own_buffers, own)
            self._pairs[key] = {name: pairs[name] for name in self.running.values() if name in pairs}
        return self._pairs[key]

    def operands_like(self) -> dict[str, str]:
        """Returns, for each output that has the axes of an input or a weight, the name of that."""
        buffers = {self._buffer_name(name): name for name in self._buffers}
        return self._aliases | buffers | self.running | self._sources

    def gather(self, result: CallResult) -> Tensors:
        """Returns a call's results under the reference's names."""
        matched = weights.counterparts(self.weights, result.weights) if result.gradients else {}
        theirs = {own: name for name, own in matched.items()}
        gradients = {self._gradient_name(theirs.get(name, name)): each for name, each in result.gradients.items()}
        given = self._stages(result) | result.returned.outputs | self._changed_buffers(result) | gradients
        return {name: given[name] for name in self.outputs if name in given}

    def check(self, result: CallResult) -> Outputs:
        """Returns copies of a call's results, and what is wrong with their form."""
        outputs = Outputs(findings=list(result.findings), warnings=list(result.recorder.warnings))
        matched, given = weights.counterparts(self.weights, result.weights), self.gather(result)
        self._check_count(result, outputs)
        for name, info in self.outputs.items():
            source = self._sources.get(name)
            if name in given:
                self._take(info, given[name], outputs)
            elif info.kind == "stage":
                outputs.warnings.append(f"It did not hand over the stage {name}, so that was not compared.")
            elif name in self._optional:
                outputs.warnings.append(
                    f"It does not return {name} ({self._optional[name]}), so that was not compared."
                )
            elif name in self.running:
                # A function that has closed over the reference's module has no buffers but those.
                if not result.footprint.touches(self._live_buffers[self.running[name]]):
                    outputs.warnings.append(
                        f"It updates no buffer like the reference's {self.running[name]}, so that was not compared."
                    )
            elif source in self.weights and source not in matched:
                outputs.unchecked.append(f"It has no parameter like {source}, so that gradient was not compared.")
            elif source:
                lacking = "" if result.gradients else " Its outputs have no backward pass."
                outputs.violates(f"It gave no gradient for {source}.{lacking}")
            else:
                outputs.violates(f"It did not return {name}.")
        for name in result.changed:
            if name not in self._buffers and name not in self._loaded.op.outputs and not self._is_free(name):
                summary = f"It changed its input {name}, which the reference leaves alone."
                summary += f" If that is intended, declare it with --in-place {name}."
                outputs.findings.append(
                    Finding("input-mutated", summary, True, output=changed_input(name), source="guard")
                )
                outputs.mutated.append(name)
        for name in result.changed_buffers:
            if name in self._own_buffers and name not in self.running.values():
                summary = f"It changed its buffer {name}, which the reference leaves alone."
                outputs.findings.append(Finding(STATE, summary, True, source="guard"))
        if result.changed_upstream:
            outputs.warnings.append(
                f"Its backward pass overwrites the gradient that it is given for {some(result.changed_upstream)}. "
                "That corrupts other gradients wherever autograd hands the same tensor on, as after a residual add."
            )
        if result.late:
            outputs.unchecked.append(
                f"{some(result.late)} was not ready on the caller's stream when the call returned, so the caller's "
                "next op may read it too early. Make the current stream wait for the one that computes it."
            )
        for name in result.arguments.keys() & result.gradients.keys():
            if name not in self._sources.values() and result.gradients[name].any():
                outputs.violates(f"It gave a gradient for {name}, and the reference none.")
        if others := [f"{name} ({kind})" for name, kind in {**self._others, **result.returned.others}.items()]:
            outputs.warnings.append(f"Only tensors and numbers are compared, and so not {some(others)}.")
        outputs.warnings += filter(None, [weights.differing(self.weights, result.weights)])
        outputs.tensors = {name: comparable(each, self._plan.device) for name, each in outputs.tensors.items()}
        return outputs

    def _is_free(self, name: str) -> bool:
        return name in self._free or name.partition("[")[0] in self._free

    def _check_count(self, result: CallResult, outputs: Outputs) -> None:
        given, wanted = list(result.returned.outputs), self._returned
        extra = [name for name in given if name not in wanted]
        if self._loaded.saved and len(extra) == len(given):
            advice = "" if self._loaded.callers_own else " Choose a tensor of each as FILE:NAME."
            raise usage_error(
                f"The two have no name in common: one holds {some(wanted)}, and the other {some(given)}.{advice}"
            )
        if self._loaded.saved:
            if extra:
                outputs.warnings.append(f"Only this file holds {', '.join(extra)}: not compared.")
        elif not self._loaded.op.outputs and len(given) not in (len(wanted), len(self._required)):
            outputs.violates(
                f"The number of outputs differs: it returned {len(given)}, and the reference {len(wanted)}."
            )
            if given and wanted and not set(given) & set(wanted):  # The first ones are most likely the same thing.
                self._take(self.outputs[wanted[0]], result.returned.outputs[given[0]], outputs)

    def _take(self, info: OutputInfo, tensor: torch.Tensor, outputs: Outputs) -> None:
        shape, dtype = _shape(tensor), short_name(tensor.dtype)
        if shape != info.shape:
            outputs.violates(f"{info.name} has the shape {list(shape)}, not {list(info.shape)}.")
            return
        outputs.tensors[info.name] = tensor
        if {dtype, info.dtype} in ({"bf16", "uint16"}, {"bf16", "int16"}):
            outputs.warnings.append(f"{info.name} is bf16 in one result and integers in the other. Are those raw bits?")
        # A kernel may well hold a stage or a running mean in fp32, and saved tensors come in whatever the chip wrote.
        is_free = info.kind == "stage" or info.name in self.running or self._loaded.saved or self._plan.case.any_dtype
        if dtype != info.dtype and not is_free:
            summary = f"{info.name} has the dtype {dtype}, not {info.dtype}."
            outputs.findings.append(Finding(OTHER, summary, output=info.name, source="contract"))

    def _changed_buffers(self, result: CallResult) -> Tensors:
        found = {self._buffer_name(key): result.arguments[key] for key in self._buffers}
        for name, each in result.buffers.items():
            # Kernels seldom keep up a counter such as num_batches_tracked. If it matters, a later call shows that.
            if each.is_floating_point() or not torch.equal(each, self.weights[name].to(each.device)):
                found[module_buffer(name)] = each
        return found

    def _inputs_among(self, outputs: Tensors, arguments: Tensors) -> dict[str, str]:
        """Returns, for each output that is one of the inputs which the reference changes, that input's name."""
        filled = [name for name in self.changed if name in arguments]
        return {name: key for name, each in outputs.items() for key in filled if _same_view(each, arguments[key])}

    def _buffer_name(self, argument: str) -> str:
        return f"{argument} (input)" if argument in self._returned else argument

    def _gradient_name(self, source: str) -> str:
        name = f"{source}.grad"
        return f"{name} (gradient)" if name in (*self._returned, *self._buffers) else name

    def _stage_name(self, name: str) -> str:
        taken = name in (*self._returned, *self._buffers) or (self._plan.case.backward and name.endswith(".grad"))
        return f"{name} (stage)" if taken else name

    def _stages(self, result: CallResult) -> Tensors:
        """Returns the stages. One that is handed over again and again gains an axis, along which it may drift."""
        found: Tensors = {}
        for name, handed in result.stages.items():
            if len({each.shape for each in handed}) > 1:
                found |= {f"{name} ({number})": each for number, each in enumerate(handed, 1)}
            else:
                found[self._stage_name(name)] = torch.stack(handed) if len(handed) > 1 else handed[0]
        return found

    def _describe(self, name: str, tensor: torch.Tensor, kind: Kind) -> OutputInfo:
        op = self._loaded.op
        axes = tuple(op.axes(name, self._plan.sizes) if name in op.outputs else map(unnamed_axis, range(tensor.dim())))
        if len(axes) != tensor.dim():
            raise usage_error(f"{name} is declared with {len(axes)} axes, but has the shape {list(tensor.shape)}.")
        steps = step_axis(op, axes)
        if name in self._stacked:
            axes, steps = ("call", *axes[1:]), 0
        if tensor.is_complex():
            axes += ("real, imaginary",)
        return OutputInfo(name, _shape(tensor), short_name(tensor.dtype), axes, steps, kind)


def unnamed_axis(position: int) -> str:
    return f"axis {position}"


def changed_input(name: str) -> str:
    """Returns the name under which an input that should not have changed is shown as an output."""
    return f"{name} (changed input)"


def module_buffer(name: str) -> str:
    """Returns the name under which a module's buffer is compared."""
    return f"{name} (buffer)"


def _same_view(a: torch.Tensor, b: torch.Tensor) -> bool:
    if not (is_plain(a) and is_plain(b) and a.untyped_storage() is b.untyped_storage()):
        return False
    return (a.dtype, a.shape, a.stride(), a.storage_offset()) == (b.dtype, b.shape, b.stride(), b.storage_offset())


def _shape(tensor: torch.Tensor) -> tuple[int, ...]:
    return (*tensor.shape, 2) if tensor.is_complex() else tuple(tensor.shape)
