"""What the reference delivered, and so what every other side must: names, shapes, dtypes and changed buffers."""

from dataclasses import dataclass, field

import torch

from kernelscope.engine import weights
from kernelscope.engine.calling import Outputs, step_axis
from kernelscope.engine.guards.watch import Watch
from kernelscope.engine.inputs import is_plain
from kernelscope.engine.nested import OUT, comparable
from kernelscope.engine.sources.loaded import Loaded
from kernelscope.engine.stages import Stages
from kernelscope.model.case import Case
from kernelscope.model.dtypes import short_name
from kernelscope.model.faults import refusal
from kernelscope.model.findings import Finding
from kernelscope.model.report import Kind, OutputInfo
from kernelscope.model.wording import some

_GRADIENT = ".grad"


@dataclass
class Outcome:
    """All that one call of one side left behind."""

    outputs: Outputs
    arguments: Outputs  # its input tensors, after the call
    stages: Stages
    gradients: Outputs
    weights: Outputs
    # What the guards saw.
    changed: list[str] = field(default_factory=list)  # arguments
    findings: list[Finding] = field(default_factory=list)
    watch: Watch = field(default_factory=Watch)


@dataclass
class Delivery:
    tensors: Outputs = field(default_factory=dict)  # under the reference's names
    findings: list[Finding] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    mutated: list[str] = field(default_factory=list)  # inputs that it should have left alone


class Contract:
    def __init__(self, loaded: Loaded, case: Case, reference: Outcome) -> None:
        self._loaded, self._sizes = loaded, case.sizes
        self._free = {*loaded.op.in_place, *case.in_place}
        if unknown := self._free - {name.partition("[")[0] for name in reference.arguments} - set(reference.arguments):
            raise refusal(f"No input is named {min(unknown)!r}. There are: {', '.join(reference.arguments)}.")
        if missing := [name for name in loaded.op.outputs if name not in reference.outputs]:
            raise refusal(f"The reference did not return {', '.join(missing)}.")
        if case.backward and not reference.gradients:
            raise refusal("The reference gives no gradients: no output follows from a float input or a parameter.")
        self.weights = reference.weights
        self._returned = list(loaded.op.outputs or reference.outputs)
        # A buffer that the reference changes is an output, declared or not.
        self._buffers = [
            name for name in reference.changed if name not in loaded.op.outputs and not self._is_free(name)
        ]
        self._stacked = {self._stage_name(name) for name, handed in reference.stages.items() if len(handed) > 1}
        groups: dict[Kind, Outputs] = {
            "stage": self._stages(reference),
            "output": {name: reference.outputs[name] for name in self._returned} | self._changed_buffers(reference),
            "gradient": {name + _GRADIENT: each for name, each in reference.gradients.items()},
        }
        if not groups["output"]:
            empty = [name for name, each in reference.arguments.items() if not each.numel()]
            why = f" ({some(empty)} is empty)" if empty else ""
            raise refusal(f"The reference returned no tensor and changed none{why}, so there is nothing to compare.")
        self._forms = [(each.shape, each.dtype) for each in groups["output"].values() if is_plain(each)]
        self.outputs = {
            name: self._describe(name, tensor, kind) for kind, group in groups.items() for name, tensor in group.items()
        }

    def renamed(self, outputs: Outputs) -> Outputs:
        """A tuple may stand for a dict, and one tensor for another of any name."""
        in_order = any(name.startswith(OUT) for name in (*outputs, *self._returned)) or len(outputs) == 1
        if in_order and len(outputs) == len(self._returned) and not self._loaded.op.outputs:
            return (
                outputs
                if set(outputs) == set(self._returned)
                else dict(zip(self._returned, outputs.values(), strict=True))
            )
        return outputs

    def blanks(self, device: torch.device) -> list[torch.Tensor]:
        return [torch.empty(shape, dtype=dtype, device=device) for shape, dtype in self._forms]

    def gather(self, outcome: Outcome) -> Outputs:
        """Its results under the reference's names."""
        matched = weights.counterparts(self.weights, outcome.weights) if outcome.gradients else {}
        theirs = {own: name for name, own in matched.items()}
        gradients = {theirs.get(name, name) + _GRADIENT: each for name, each in outcome.gradients.items()}
        given = self._stages(outcome) | outcome.outputs | self._changed_buffers(outcome) | gradients
        return {name: given[name] for name in self.outputs if name in given}

    def receive(self, outcome: Outcome, device: torch.device) -> Delivery:
        """Copies of its results, and what is wrong with their form."""
        delivery = Delivery(findings=list(outcome.findings), warnings=list(outcome.watch.warnings))
        matched, given = weights.counterparts(self.weights, outcome.weights), self.gather(outcome)
        self._count(outcome, delivery)
        for name, info in self.outputs.items():
            source = name.removesuffix(_GRADIENT)
            if name in given:
                self._take(info, given[name], delivery)
            elif info.kind == "stage":
                delivery.warnings.append(f"It did not hand over the stage {name}, so that was not compared.")
            elif info.kind == "gradient" and source in self.weights and source not in matched:
                delivery.unchecked.append(f"It has no parameter like {source}, so that gradient was not compared.")
            elif info.kind == "gradient":
                lacking = "" if outcome.gradients else " Its outputs have no backward pass."
                delivery.findings.append(Finding("other", f"It gave no gradient for {source}.{lacking}"))
            else:
                delivery.findings.append(Finding("other", f"It did not return {name}."))
        for name in outcome.changed:
            if name not in self._buffers and name not in self._loaded.op.outputs and not self._is_free(name):
                summary = f"It changed its input {name}, which the reference leaves alone."
                hint = f"If that is intended, declare it with --in-place {name}."
                delivery.findings.append(
                    Finding("input-mutated", f"{summary} {hint}", True, output=changed_input(name))
                )
                delivery.mutated.append(name)
        for name in outcome.arguments.keys() & outcome.gradients.keys():
            if name + _GRADIENT not in self.outputs and outcome.gradients[name].any():
                delivery.findings.append(Finding("other", f"It gave a gradient for {name}, and the reference none."))
        delivery.warnings += filter(None, [weights.warning(self.weights, outcome.weights)])
        delivery.tensors = {name: comparable(each, device) for name, each in delivery.tensors.items()}
        return delivery

    def _is_free(self, name: str) -> bool:
        return name in self._free or name.partition("[")[0] in self._free

    def _count(self, outcome: Outcome, delivery: Delivery) -> None:
        given, wanted = list(outcome.outputs), self._returned
        extra = [name for name in given if name not in wanted]
        if self._loaded.saved and len(extra) == len(given):
            raise refusal(
                f"The two have no name in common: one holds {some(wanted)}, and the other {some(given)}."
                + " Choose a tensor of each as FILE:NAME." * (not self._loaded.in_place)
            )
        if self._loaded.saved:
            delivery.warnings += [f"Only this file holds {', '.join(extra)}: not compared."] * bool(extra)
        elif not self._loaded.op.outputs and len(given) != len(wanted):
            summary = f"The number of outputs differs: it returned {len(given)}, and the reference {len(wanted)}."
            delivery.findings.append(Finding("other", summary))
            if given and wanted and not set(given) & set(wanted):  # the first ones are most likely the same thing
                self._take(self.outputs[wanted[0]], outcome.outputs[given[0]], delivery)

    def _take(self, info: OutputInfo, tensor: torch.Tensor, delivery: Delivery) -> None:
        shape, dtype = _shape(tensor), _dtype(tensor)
        if shape != info.shape:
            summary = f"{info.name} has the shape {list(shape)}, not {list(info.shape)}."
            delivery.findings.append(Finding("other", summary))
            return
        delivery.tensors[info.name] = tensor
        if {dtype, info.dtype} in ({"bf16", "uint16"}, {"bf16", "int16"}):
            delivery.warnings.append(f"{info.name} is bf16 on one side and integers on the other. Are those raw bits?")
        # A kernel may well hold a stage in fp32, and saved tensors come in whatever the chip wrote.
        if dtype != info.dtype and info.kind != "stage" and not self._loaded.saved:
            delivery.findings.append(Finding("other", f"{info.name} has the dtype {dtype}, not {info.dtype}."))

    def _changed_buffers(self, outcome: Outcome) -> Outputs:
        return {name + " (input)" * (name in self._returned): outcome.arguments[name] for name in self._buffers}

    def _stage_name(self, name: str) -> str:
        return f"{name} (stage)" if name in (*self._returned, *self._buffers) else name

    def _stages(self, outcome: Outcome) -> Outputs:
        """One that is handed over again and again gains an axis, along which its drift can be followed."""
        found: Outputs = {}
        for name, handed in outcome.stages.items():
            if len({each.shape for each in handed}) > 1:
                found |= {f"{name} ({number})": each for number, each in enumerate(handed, 1)}
            else:
                found[self._stage_name(name)] = torch.stack(handed) if len(handed) > 1 else handed[0]
        return found

    def _describe(self, name: str, tensor: torch.Tensor, kind: Kind) -> OutputInfo:
        op = self._loaded.op
        axes = tuple(op.axes(name, self._sizes) if name in op.outputs else self._guess_axes(tensor.shape))
        if len(axes) != tensor.dim():
            raise refusal(f"{name} is declared with {len(axes)} axes, but has the shape {list(tensor.shape)}.")
        steps = step_axis(op, axes)
        if name in self._stacked:
            axes, steps = ("call", *axes[1:]), 0
        return OutputInfo(
            name, _shape(tensor), _dtype(tensor), axes + ("real, imaginary",) * tensor.is_complex(), steps, kind
        )

    def _guess_axes(self, shape: torch.Size) -> list[str]:
        """A size's name, where its value leaves no doubt."""
        axes = []
        for position, length in enumerate(shape):
            named = [name for name in self._loaded.axis_names if length > 1 and self._sizes[name] == length]
            axes.append(named[0] if len(named) == 1 == shape.count(length) else f"axis {position}")
        return axes


def changed_input(name: str) -> str:
    """The name under which it is shown as an output."""
    return f"{name} (changed input)"


def _shape(tensor: torch.Tensor) -> tuple[int, ...]:
    return (*tensor.shape, *[2] * tensor.is_complex())


def _dtype(tensor: torch.Tensor) -> str:
    return short_name(tensor.dtype)
