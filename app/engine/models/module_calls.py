"""Freezes one call of a module, so that the reference's module and the candidate's can both make it at any time."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from kernelscope.engine.common.conversion import Tensors
from kernelscope.engine.common.nested import OUT
from kernelscope.engine.common.templates import Template
from kernelscope.engine.common.tensors import copy_inputs, is_plain, same_bits
from kernelscope.engine.execution import gradients
from kernelscope.engine.isolation import monkeypatches
from kernelscope.engine.isolation.monkeypatches import Monkeypatch
from kernelscope.engine.loading import callables
from kernelscope.engine.models.intercepting import handled_by
from kernelscope.engine.models.own_runs import Side
from kernelscope.engine.models.pairing import Pair, Pairing
from kernelscope.engine.models.state import Held, copied, holding, parameters_of

_SELF = "self"
_MANY = 16  # tensors among the arguments of one call
_SMALL = 2**20  # bytes


@dataclass(frozen=True)
class Models:
    """The two models, as far as a call of one module needs them."""

    reference: Side
    candidate: Side
    pairing: Pairing
    differentiates: bool
    # The state of each module that only the candidate has, as its calls on the reference's inputs have left it.
    lone_state: dict[Held, Any] = field(default_factory=dict)

    @property
    def patches(self) -> Sequence[Monkeypatch]:
        return self.candidate.process.sandbox.patches

    def in_place_of(self, pair: Pair, call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Calls the reference's module where the candidate calls its own."""
        back = {own: theirs for theirs, own in pair.dtypes.items()}
        overrides = [each for each in self.patches if each.overrides]
        given, named = _cast((args, kwargs), back)
        try:
            with handled_by(None), monkeypatches.switched(overrides, on=False):
                return _cast(pair.reference(*given, **named), pair.dtypes)
        except TypeError:  # The candidate passes it options of its own.
            return call(*args, **kwargs)


class ModuleCall:
    def __init__(self, models: Models, pair: Pair, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._models, self.pair, self._count = models, pair, len(args)
        theirs, own = (
            {each: name for name, each in module.named_modules()} for module in (pair.reference, pair.candidate)
        )
        counterparts, is_trained = models.pairing.counterparts, models.reference.state.trains
        parts = theirs if is_trained else pair.parts.values()
        held = [
            each
            for part in parts
            for each in parameters_of(part)
            if is_trained or _is_shared(each, counterparts.get(each))
        ]
        held += [each for each in models.reference.state.changing if each.module in theirs]
        self._held = {f"{theirs[each.module]}.{each.attribute}".lstrip("."): each for each in held}
        self._compared = [
            name for name, each in self._held.items() if each.module in pair.parts.values() and each in counterparts
        ]
        matched = set(counterparts.values())
        lone = [each for each in models.candidate.state.changing if each.module in own and each not in matched]
        self._lone = {each: models.lone_state.get(each, each.value) for each in lone}
        named = callables.by_name(args, pair.reference) | kwargs
        self._template, tensors = Template.of(
            named | {_SELF: {name: each.value for name, each in self._held.items()}}, objects=True
        )
        self.weights = {name for name, each in tensors.items() if isinstance(each, nn.Parameter)}
        # Weights are copied only if the call is kept, which few are.
        self.inputs = tensors | copy_inputs({name: each for name, each in tensors.items() if name not in self.weights})
        self.inputs |= {name: tensors[name].detach() for name in self.weights}
        differentiates = models.differentiates and torch.is_grad_enabled()
        self._tracked = [name for name, each in tensors.items() if differentiates and each.requires_grad]
        self._upstream = gradients.Upstream(0)
        self.constant = set(self.weights)  # the inputs that a call needs no copy of
        self._outputs: list[str] | None = None
        self._lone_after: dict[Held, Any] = {}

    @property
    def has_lone_state(self) -> bool:
        return bool(self._lone)

    def keep(self) -> None:
        """Makes the call independent of what training goes on to do."""
        if self._models.reference.state.trains:
            self.inputs |= copy_inputs({name: self.inputs[name] for name in self.weights})

    def advance(self) -> None:
        """Lets state that only the candidate has go on from where its last call left it."""
        own = set(self.pair.own_parts.values())
        self._models.lone_state.update({key: each for key, each in self._lone_after.items() if key.module in own})

    def reference(self, *inputs: torch.Tensor) -> Tensors:
        with handled_by(None):
            return self._call(self.pair.reference, inputs, {}, lambda key: key)

    def candidate(self, *inputs: torch.Tensor, replaced: Collection[Pair] | None = None) -> Tensors:
        """Calls the reference's modules in the place of those `replaced`, which by default are all others."""
        models = self._models

        def handle(module: nn.Module, call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
            pair = models.pairing.by_candidate.get(module)
            if pair is None or pair is self.pair or (replaced is not None and pair not in replaced):
                return call(*args, **kwargs)
            return models.in_place_of(pair, call, args, kwargs)

        lone = dict(zip(self._lone, copied(list(self._lone.values())), strict=True))
        with handled_by(handle), monkeypatches.switched(models.patches, on=True), holding(lone):
            found = self._call(self.pair.candidate, inputs, self.pair.dtypes, models.pairing.counterparts.get)
            self._lone_after = {key: key.value for key in lone}
            return found

    def _call(
        self,
        module: nn.Module,
        inputs: Sequence[torch.Tensor],
        dtypes: dict[torch.dtype, torch.dtype],
        place_of: Callable[[Held], Held | None],
    ) -> Tensors:
        given = {
            name: each.detach() if each.requires_grad or self._tracked else each
            for name, each in zip(self.inputs, inputs, strict=True)
        }
        with torch.set_grad_enabled(bool(self._tracked)):
            given, leaves = gradients.track(given, self._tracked) if self._tracked else (given, {})
            named = self._template.filled(list(given.values()))
            held = {self._held[name]: each for name, each in named.pop(_SELF).items()}
            named = _cast(named, dtypes, objects=True)
            own = {place: _like(place, each, dtypes) for key, each in held.items() if (place := place_of(key))}
            with holding(held | own):
                names = list(named)
                result = module(
                    *(named[key] for key in names[: self._count]), **{key: named[key] for key in names[self._count :]}
                )
                after = {name: place.value for name in self._compared if (place := place_of(self._held[name]))}
            found = Template.of({OUT: result, **named, _SELF: after}, objects=True)[1]
            if self._outputs is None:  # The reference's first call settles which of its arguments are results too.
                unchanged = _unchanged(self.inputs, found)
                self._outputs = [name for name in found if name not in unchanged]
                # A cache holds the tensors of every other layer too.
                self.constant.update(name for name in unchanged if len(unchanged) > _MANY and "." in name)
            found = {name: found[name] for name in self._outputs if name in found}
            return {name: each.detach() for name, each in found.items()} | self._gradients(found, leaves)

    def _gradients(self, outputs: Tensors, leaves: Tensors) -> Tensors:
        """Leaves out the weights of the paired modules inside it, which are judged on their own."""
        compared = {f"{_SELF}.{name}" for name in self._compared}
        wanted = {name: each for name, each in leaves.items() if name not in self.weights or name in compared}
        tracked = {name: each for name, each in outputs.items() if each.requires_grad}
        found = (
            gradients.backward(tracked, wanted, self._upstream, lambda each: f"other {id(each)}") if wanted else None
        )
        return {f"{name}.grad": each for name, each in (found.gradients if found else {}).items() if name in wanted}


def _unchanged(before: Tensors, after: Tensors) -> set[str]:
    """A cache has two tensors for each layer, so those of a kind are first compared at once."""
    groups: dict[object, list[str]] = {}
    for name in (each for each in after if each in before and before[each].shape == after[each].shape):
        is_small = is_plain(before[name]) and is_plain(after[name]) and before[name].nbytes <= _SMALL
        kind = [(each[name].shape, each[name].dtype, each[name].device) for each in (before, after)]
        groups.setdefault(tuple(kind) if is_small else name, []).append(name)
    found: set[str] = set()
    for names in groups.values():
        together = len(names) > 1 and same_bits(
            *(torch.stack([each[name].detach() for name in names]) for each in (before, after))
        )
        found.update(name for name in names if together or same_bits(before[name], after[name]))
    return found


def _is_shared(key: Held, other: Held | None) -> bool:
    return other is not None and other.value.dtype == key.value.dtype


def _like(place: Held, value: Any, dtypes: dict[torch.dtype, torch.dtype]) -> Any:
    if isinstance(place.value, nn.Parameter) and isinstance(value, torch.Tensor):
        return value.to(place.value.dtype)
    return _cast(value, dtypes, objects=True)


def _cast(value: Any, dtypes: dict[torch.dtype, torch.dtype], objects: bool = False) -> Any:
    if not dtypes:
        return value
    template, tensors = Template.of(value, objects)
    return template.filled([each.to(dtypes.get(each.dtype, each.dtype)) for each in tensors.values()])
