"""Makes a slice of a recording into a function of its inputs."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.autograd.graph import get_gradient_edge

from kernelscope.engine.assertions.graph import Slot, Step, Use
from kernelscope.engine.assertions.slicing import Slice
from kernelscope.engine.common.conversion import Tensors
from kernelscope.engine.common.nested import tensors_in
from kernelscope.engine.common.templates import Template
from kernelscope.engine.common.tensors import copy_inputs
from kernelscope.engine.loading.resizing import cut_or_repeated

Values = dict[Slot, torch.Tensor]


class Replay:
    def __init__(self, part: Slice, inputs: Sequence[Slot], constants: Values, outputs: Mapping[str, Slot]) -> None:
        steps, self._fixed = part.steps, part.fixed
        self._steps, self._inputs, self._constants, self._outputs = steps, inputs, constants, outputs
        self._follows_grad = any(each.kind in ("call", "backward") for each in steps)
        last_uses = {use.slot: step for step in steps for use in step.uses if isinstance(use, Use)}
        kept = {*outputs.values(), *(slot for step in steps for slot, _ in step.sources)}
        self._freed: dict[Step, list[Slot]] = {}
        for slot in last_uses.keys() - kept:
            self._freed.setdefault(last_uses[slot], []).append(slot)

    def __call__(self, *inputs: torch.Tensor) -> Tensors:
        given = dict(zip(self._inputs, inputs, strict=True))
        lengths = {old: new for slot, each in given.items() for old, new in zip(slot.shape, each.shape, strict=True)}
        lengths = {old: new for old, new in lengths.items() if old != new}
        if lengths:
            self._refuse_if_fixed(lengths)
        constants = cut_or_repeated({"": copy_inputs(list(self._constants.values()))}, lengths)[""]
        values, leaves = dict(zip(self._constants, constants, strict=True)) | given, Values()
        for step in self._steps:
            with torch.set_grad_enabled(self._follows_grad and step.grad_enabled):
                self._make(step, values, leaves, lengths)
            for slot in self._freed.get(step, ()):
                values.pop(slot, None)
        return {name: values[slot].detach() for name, slot in self._outputs.items()}

    def _make(self, step: Step, values: Values, leaves: Values, lengths: dict[int, int]) -> None:
        tensors = [self._argument(each, values, leaves, lengths) for each in step.uses]
        args, kwargs = step.arguments.filled(tensors)
        made: Sequence[torch.Tensor | None]
        if step.kind == "backward":
            sources = [_source(slot, real, values, leaves) for slot, real in step.sources]
            made = _gradients(args[0], args[1], sources)
        elif step.kind == "call":
            args = tuple(lengths.get(each, each) if type(each) is int else each for each in args)
            named = {name: lengths.get(each, each) if type(each) is int else each for name, each in kwargs.items()}
            made = [*Template.of(step.function(*args, **named))[1].values(), *tensors]
        elif step.kind == "launch" and not step.results:
            step.function(*args, **kwargs)
            made = []
        else:
            made = tensors_in(step.function(*(_resized(step, args, lengths) if lengths else args), **kwargs))
        pairs = [(slot, each) for slot, each in zip(step.results, made, strict=True) if slot and each is not None]
        for slot, tensor in pairs:
            # A second name for a tensor, such as a detached one, must not cut it off from its gradient.
            if step.kind == "backward" or slot not in values or tensor.grad_fn:
                values[slot] = tensor

    def _argument(
        self, use: Use | torch.Tensor, values: Values, leaves: Values, lengths: dict[int, int]
    ) -> torch.Tensor:
        if isinstance(use, torch.Tensor):
            return use
        slot = use.slot
        if use.shape_only and slot not in values:
            blank = torch.empty_strided(slot.shape, slot.strides, dtype=slot.dtype, device=slot.device)
            return blank.new_empty([lengths.get(each, each) for each in slot.shape]) if lengths else blank
        if use.grad == "leaf" and self._follows_grad:
            if slot not in leaves:
                leaves[slot] = values[slot].detach().requires_grad_()
            return leaves[slot]
        return values[slot].detach() if use.grad == "none" and values[slot].requires_grad else values[slot]

    def _refuse_if_fixed(self, lengths: dict[int, int]) -> None:
        """The test has worked out grids and scales for its own sizes, and they would be wrong at any other."""
        if any(each.kind == "launch" and not each.results for each in self._steps):
            raise ValueError("its grid was fixed when the test ran")
        if self._fixed & lengths.keys():
            raise ValueError("it holds weights of the test's own size")
        for length in lengths:
            follows = [length - 1, length + 1, math.sqrt(length), length / 2, 1 << (length - 1).bit_length()]
            for step in self._steps:
                # A call is given a length as it is now, while an op keeps what it had.
                derived = [each for each in (*follows, *([] if step.kind == "call" else [length])) if each > 2]
                derived += [1 / each for each in (*derived, length)]
                if any(math.isclose(abs(number), each) for number in step.numbers for each in derived):
                    raise ValueError(f"a number that the test passes follows from the length {length}")


def _source(slot: Slot | None, real: torch.Tensor, values: Values, leaves: Values) -> torch.Tensor:
    """A module that is called again uses its own parameters."""
    return (leaves if real.is_leaf else values).get(slot, real) if slot else real


def _gradients(roots: list[torch.Tensor], upstream: Any, sources: list[torch.Tensor]) -> Sequence[torch.Tensor | None]:
    given = list(upstream) if isinstance(upstream, list | tuple) else [upstream] * len(roots)
    given = [torch.ones_like(root) if each is None else each for root, each in zip(roots, given, strict=True)]
    # Given edges and not tensors, PyTorch leaves our function modes on inside a custom backward.
    outputs, inputs = ([get_gradient_edge(each) for each in group] for group in (roots, sources))
    return torch.autograd.grad(outputs, inputs, given, retain_graph=True, allow_unused=True)


def _resized(step: Step, args: tuple[Any, ...], lengths: dict[int, int]) -> list[Any]:
    """Gives an op's shapes the new lengths. In a view, one that is a product of them is left to PyTorch."""
    schema = getattr(step.function, "_schema", None)
    resized = list(args)
    for at, (parameter, value) in enumerate(zip(schema.arguments if schema else (), args, strict=False)):
        if parameter.name in ("size", "shape", "normalized_shape") and isinstance(value, list):
            resized[at] = [lengths.get(each, each) for each in value]
            if "view" in step.name and -1 not in value and math.prod(resized[at]) != args[0].numel():
                products = [axis for axis, each in enumerate(value) if any(each % old == 0 for old in lengths)]
                resized[at][max(products, key=lambda axis: value[axis] not in lengths, default=0)] = -1
        elif parameter.name == "end" and type(value) is int:
            resized[at] = lengths.get(value, value)
    return resized
