"""Runs the reference again, and freezes calls on the way: any module's, and the optimizer's steps."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn

from kernelscope.engine.common.tensors import copy_inputs
from kernelscope.engine.models import optimizers
from kernelscope.engine.models.intercepting import Watcher
from kernelscope.engine.models.module_calls import Models, ModuleCall
from kernelscope.engine.models.own_runs import OwnRun
from kernelscope.engine.models.pairing import Pair
from kernelscope.engine.models.screening import FrozenCall
from kernelscope.schema.errors import usage_error
from kernelscope.schema.models import OPTIMIZER, CallId


class Ended(BaseException):
    """Ends a run early. It is no Exception, so that the user's code cannot swallow it."""


class Found(Ended):
    def __init__(self, call: FrozenCall) -> None:
        self.call = call


class Replayer(Watcher):
    """Knows which call of the reference's own run each call is, and can freeze it."""

    def __init__(self, models: Models, own: tuple[OwnRun, OwnRun]) -> None:
        super().__init__(models.reference.model)
        self.models, self.monitor, self._own = models, models.reference.monitor, own
        self.optimizer_keys = optimizers.state_keys(own[0].optimizer, own[1].optimizer)
        self._counts = Counter[str]()
        names = {id(each): name for name, each in models.candidate.model.named_parameters()}
        held = {id(key.value): names.get(id(other.value)) for key, other in models.pairing.counterparts.items()}
        found = {name: held.get(id(each)) for name, each in self.model.named_parameters()}
        self._names = {
            name: other
            for name, other in found.items()
            if name in own[0].optimizer.groups and other in own[1].optimizer.groups
        }

    def next_id(self, name: str) -> CallId:
        self._counts[name] += 1
        if self._counts[name] > len(known := self._own[0].ids.get(name, [])):
            raise usage_error(
                "The run does not make the same calls each time. It must start afresh whenever it is called."
            )
        return known[self._counts[name] - 1]

    def module_call(self, id: CallId, pair: Pair, args: Any, kwargs: Any) -> tuple[FrozenCall, ModuleCall]:
        call = ModuleCall(self.models, pair, args, kwargs)
        lower = min(pair.dtypes.values(), key=lambda each: each.itemsize, default=None)
        frozen = FrozenCall(
            id, lambda: call.inputs, call.reference, call.candidate, call.constant, lower, on_keep=call.keep
        )
        return frozen, call

    def optimizer_calls(self, optimizer: torch.optim.Optimizer, every: bool = False) -> list[Callable[[], FrozenCall]]:
        theirs, own, keys = self._own[0].optimizer, self._own[1].optimizer, self.optimizer_keys
        parameters = {
            name: each for name, each in self.model.named_parameters() if name in self._names and each.grad is not None
        }
        is_followed = any(
            each is parameter
            for group in optimizer.param_groups
            for each in group["params"][:1]
            for name, parameter in self.model.named_parameters()
            if name in theirs.groups
        )
        if keys is None or not (parameters and is_followed):
            return []
        step = self.next_id(OPTIMIZER).step
        if step >= len(own.steps):
            return []

        def frozen(number: int, names: list[str]) -> FrozenCall:
            inputs = copy_inputs(optimizers.step_inputs(optimizer, {name: parameters[name] for name in names}, keys))
            same_names, same_keys = {each: each for each in names}, {each: each for each in keys}
            others = {each: str(self._names[each]) for each in names}
            return FrozenCall(
                CallId(OPTIMIZER, step, number),
                lambda: inputs,
                lambda *given: optimizers.stepped(
                    theirs, step, same_names, same_keys, dict(zip(inputs, given, strict=True))
                ),
                lambda *given: optimizers.stepped(own, step, others, keys, dict(zip(inputs, given, strict=True))),
                lower=min(filter(None, own.dtypes.values()), key=lambda each: each.itemsize, default=None),
            )

        groups = list(enumerate(optimizers.in_groups(parameters)))
        return [partial(frozen, *each) for each in (groups if every or not step else [groups[step % len(groups)]])]


class Seeker(Replayer):
    def __init__(self, models: Models, own: tuple[OwnRun, OwnRun], wanted: CallId) -> None:
        super().__init__(models, own)
        self._wanted = wanted

    def on_call(self, module: nn.Module, call: Callable[[], Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if (pair := self.models.pairing.by_reference.get(module)) and pair.name == self._wanted.module:
            frozen, made = self.module_call(self.next_id(pair.name), pair, args, kwargs)
            if frozen.id == self._wanted:
                frozen.result(frozen.reference)
                raise Found(frozen.keep())
            if made.has_lone_state:
                for function in (frozen.reference, frozen.candidate):
                    frozen.result(function)
                made.advance()
        return call()

    def before_step(self, optimizer: torch.optim.Optimizer) -> None:
        self.models.reference.state.note_optimizer(optimizer)
        calls = self.optimizer_calls(optimizer, every=True)
        if self._wanted[:2] == (OPTIMIZER, self._counts[OPTIMIZER] - 1) and self._wanted.occurrence < len(calls):
            raise Found(calls[self._wanted.occurrence]().keep())
