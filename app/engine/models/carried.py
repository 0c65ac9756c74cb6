"""The error that a candidate's own run carries, and runs that show where it comes from."""

import math
import statistics
from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch
from torch import nn

from kernelscope.engine.common.conversion import Tensors
from kernelscope.engine.common.templates import Template
from kernelscope.engine.common.tensors import copy_inputs, is_castable
from kernelscope.engine.models import optimizers, sketches
from kernelscope.engine.models.logits import steps_alike
from kernelscope.engine.models.module_calls import Models
from kernelscope.engine.models.own_runs import OwnRun, Side
from kernelscope.engine.models.state import holding, parameters_of
from kernelscope.schema.models import OPTIMIZER, CallId


def carried_errors(reference: OwnRun, other: OwnRun, names: Mapping[str, str]) -> dict[CallId, float]:
    """`names` has the other run's name for each of the reference's modules."""
    pairs = (
        (id, other.outputs.get(id._replace(module=names[id.module]))) for id in reference.outputs if id.module in names
    )
    found = {id: sketches.distance(reference.outputs[id], each) for id, each in pairs if each is not None}
    return {id: each for id, each in found.items() if not math.isnan(each)}


def output_errors(reference: OwnRun, other: OwnRun, names: Mapping[str, str]) -> list[float]:
    """Returns by step the error of the last module to end, for as long as both runs have had the same tokens.

    That of the floats which the run returns follows, if they have had them throughout.
    """
    alike, errors = steps_alike(reference.logits, other.logits), carried_errors(reference, other, names)
    floats = (
        id
        for id in errors
        if reference.forms.get(id.module)
        and any(each.is_floating_point for each in reference.forms[id.module].dtypes[-1:])
    )
    last = {id.step: errors[id] for id in floats if len(reference.ids[id.module]) > 1 or reference.steps == 1}
    by_step = [last.get(step, 0.0) for step in range(reference.steps if alike is None else max(1, alike))]
    returned = [
        sketches.distance(each, other.results[name])
        for name, each in reference.results.items()
        if name in other.results
    ]
    return [*by_step, *([max(returned)] if returned and alike is None and not any(map(math.isnan, returned)) else [])]


def usual(errors: Collection[float]) -> float:
    return statistics.median_high(errors) if errors else 0.0


class Replaced(OwnRun):
    """The candidate's run, with the reference's modules or optimizer in the place of some of its own."""

    def __init__(self, models: Models, replaced: Collection[str], reference: OwnRun) -> None:
        super().__init__(models.candidate)
        self._models, self._replaced, self._reference = models, replaced, reference
        self._state: Tensors = {}  # the reference's optimizer's

    def make(self, title: str) -> OwnRun:
        with self._models.reference.state.fresh():
            return super().make(title)

    def result_of(self, module: nn.Module, call: Callable[[], Any], args: Any, kwargs: Any) -> Any:
        pairing = self._models.pairing
        if (pair := pairing.by_candidate.get(module)) is None or pair.name not in self._replaced:
            return call()
        # The candidate's optimizer trains only the candidate's weights.
        held = (
            each for part in pair.reference.modules() for each in parameters_of(part) if each in pairing.counterparts
        )
        weights = {
            each: pairing.counterparts[each].value.to(each.value.dtype) for each in held if self.side.state.trains
        }
        with holding(weights):
            return self._models.in_place_of(pair, lambda *_, **__: call(), args, kwargs)

    def before_step(self, optimizer: torch.optim.Optimizer) -> None:
        super().before_step(optimizer)
        log, step = self._reference.optimizer, len(self.optimizer.steps) - 1
        if OPTIMIZER in self._replaced and self.optimizer.is_followed(optimizer) and step < len(log.steps):
            parameters = self._parameters()
            inputs = self._state | copy_inputs(optimizers.step_inputs(optimizer, parameters, ()))
            self._state = optimizers.stepped(
                log, step, {each: each for each in parameters}, {each: each for each in log.dtypes}, inputs
            )

    def after_step(self, optimizer: torch.optim.Optimizer) -> None:
        for name, each in self._parameters().items() if self.optimizer.is_followed(optimizer) else ():
            if name in self._state:
                each.data.copy_(self._state[name])
        super().after_step(optimizer)

    def _parameters(self) -> Tensors:
        """Returns the candidate's that have gradients, under the reference's names."""
        own = {id(key.value): other.value for key, other in self._models.pairing.counterparts.items()}
        found = ((name, own.get(id(each))) for name, each in self._models.reference.model.named_parameters())
        return {
            name: each
            for name, each in found
            if each is not None and each.grad is not None and name in self._reference.optimizer.groups
        }


class Jittered(OwnRun):
    """The reference's run, with a random error on the output of each module, as large as the candidate's there."""

    def __init__(self, side: Side, sizes: Mapping[str, float]) -> None:
        super().__init__(side)
        self._sizes = sizes
        self._generators: dict[torch.device, torch.Generator] = {}

    def result_of(self, module: nn.Module, call: Callable[[], Any], args: Any, kwargs: Any) -> Any:
        if not (size := self._sizes.get(self.names[module])):
            return call()
        template, tensors = Template.of(call())
        return template.filled([self._jittered(each, size) if is_castable(each) else each for each in tensors.values()])

    def after_step(self, optimizer: torch.optim.Optimizer) -> None:
        if size := self._sizes.get(OPTIMIZER):
            for each in self.model.parameters():
                each.data.copy_(self._jittered(each.data, size))
        super().after_step(optimizer)

    def _jittered(self, tensor: torch.Tensor, size: float) -> torch.Tensor:
        generator = self._generators.setdefault(tensor.device, torch.Generator(tensor.device).manual_seed(0))
        draw = torch.randn(tensor.shape, generator=generator, device=tensor.device, dtype=torch.float64)
        return (tensor * (1 + size * draw)).to(tensor.dtype)
