"""The backward pass of one side, under an upstream gradient that is the same for all."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import torch
from torch.autograd.graph import get_gradient_edge

from kernelscope.engine.draw import Draw
from kernelscope.engine.inputs import Inputs, map_tensors, view_like
from kernelscope.engine.nested import leaves

Tensors = dict[str, torch.Tensor]


class _Alias(torch.autograd.Function):
    """The same memory, but no leaf and no view, so that the side may change it in place."""

    @staticmethod
    def forward(context: Any, leaf: torch.Tensor) -> torch.Tensor:
        return view_like(leaf, leaf.untyped_storage())

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> torch.Tensor:
        return gradient


def track(inputs: Inputs, only: Collection[str] | None = None) -> tuple[Inputs, Tensors]:
    """The arguments for the side, and the leaves at which their gradients arrive."""
    found = {name: leaf for name, leaf in leaves(inputs) if isinstance(leaf, torch.Tensor) and _differentiable(leaf)}
    found = {name: leaf for name, leaf in found.items() if only is None or name in only}
    alias: Any = _Alias.apply
    aliases = {id(leaf): alias(leaf.requires_grad_()) for leaf in found.values()}
    return map_tensors(inputs, lambda each: aliases.get(id(each), each)), found


def captured(outputs: Mapping[str, torch.Tensor], known: Iterable[torch.Tensor]) -> list[torch.Tensor]:
    """Other leaves that the outputs follow from: parameters which a function has closed over."""
    skipped, found = set(map(id, known)), []
    nodes, seen = [each.grad_fn for each in outputs.values()], set()
    while nodes:
        if (node := nodes.pop()) is not None and node not in seen:
            seen.add(node)
            nodes += [each for each, _ in reversed(node.next_functions)]
            if (leaf := getattr(node, "variable", None)) is not None and id(leaf) not in skipped:
                found.append(leaf)
    return found


class Upstream:
    """One seeded gradient for each output, drawn when the reference first needs it."""

    def __init__(self, seed: int) -> None:
        self._draw = Draw(seed + 1, torch.float32, torch.device("cpu"))  # under the same seed it would equal an input
        self._drawn: Tensors = {}

    def of(self, name: str, output: torch.Tensor) -> torch.Tensor | None:
        if name not in self._drawn:
            self._drawn[name] = self._draw.normal(*output.shape).to(output.device, output.dtype)
        drawn = self._drawn[name]
        return drawn.to(output.device, output.dtype, copy=True) if drawn.shape == output.shape else None


def backward(outputs: Mapping[str, torch.Tensor], sources: Mapping[str, torch.Tensor], upstream: Upstream) -> Tensors:
    """The gradients that the side gives. A source that its outputs do not depend on has none."""
    sources = {name: source for name, source in sources.items() if source.requires_grad}
    pairs = [(output, upstream.of(name, output)) for name, output in outputs.items() if output.requires_grad]
    pairs = [(output, gradient) for output, gradient in pairs if gradient is not None]
    if not (pairs and sources):
        return {}
    # Given edges and not tensors, PyTorch leaves our function modes on inside the side's own backward.
    gradients = torch.autograd.grad(
        [get_gradient_edge(output) for output, _ in pairs],
        [get_gradient_edge(source) for source in sources.values()],
        [gradient for _, gradient in pairs],
        allow_unused=True,
    )
    return {name: gradient for name, gradient in zip(sources, gradients, strict=True) if gradient is not None}


def _differentiable(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() and tensor.element_size() > 1 and tensor.layout == torch.strided
