"""The backward pass of one call, under an upstream gradient that is the same for every implementation."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any
from unittest.mock import patch

import torch
from torch.autograd.graph import get_gradient_edge

from kernelscope.engine.common.conversion import Tensors
from kernelscope.engine.common.draw import Draw
from kernelscope.engine.common.nested import map_tensors, tensors_by_name, tensors_in
from kernelscope.engine.common.tensors import Inputs, is_castable, view_like


class _Alias(torch.autograd.Function):
    """Gives the same memory, but as no leaf and no view, so that the implementation may change it in place."""

    @staticmethod
    def forward(context: Any, leaf: torch.Tensor) -> torch.Tensor:
        return view_like(leaf, leaf.untyped_storage())

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> torch.Tensor:
        return gradient


def track(inputs: Inputs, only: Collection[str] | None = None) -> tuple[Inputs, Tensors]:
    """Returns the arguments to call with, and the leaves at which their gradients arrive."""
    found = {name: leaf for name, leaf in tensors_by_name(inputs).items() if _differentiable(leaf)}
    found = {name: leaf for name, leaf in found.items() if only is None or name in only}
    alias: Any = _Alias.apply
    aliases = {id(leaf): alias(leaf.requires_grad_()) for leaf in found.values()}
    return map_tensors(inputs, lambda each: aliases.get(id(each), each)), found


class Upstream:
    """One seeded gradient for each output, drawn when the reference first needs it."""

    def __init__(self, seed: int) -> None:
        self._draw = Draw(seed + 1, torch.float32, torch.device("cpu"))  # Under the same seed it would equal an input.
        self._drawn: Tensors = {}

    def of(self, name: str, output: torch.Tensor) -> torch.Tensor | None:
        if name not in self._drawn:
            drawn = self._draw.normal(*output.shape)
            drawn = torch.complex(drawn, self._draw.normal(*output.shape)) if output.is_complex() else drawn
            self._drawn[name] = drawn.to(output.device, output.dtype)
        drawn = self._drawn[name]
        return drawn.to(output.device, output.dtype, copy=True) if drawn.shape == output.shape else None


def backward(
    outputs: Mapping[str, torch.Tensor], known: Tensors, upstream: Upstream, name_of: Callable[[torch.Tensor], str]
) -> tuple[Tensors, Tensors]:
    """Returns the gradients, and the leaves beyond the `known` ones: parameters that a function has closed over.

    A leaf that the outputs do not depend on has no gradient.
    """
    closed_over: Tensors = {}

    def find_leaves(roots: Iterable[torch.Tensor]) -> list[torch.Tensor]:
        seen = {id(each) for each in (*known.values(), *closed_over.values())}
        return [node.variable for node in _nodes(roots) if hasattr(node, "variable") and id(node.variable) not in seen]

    closed_over.update((name_of(each), each) for each in find_leaves(outputs.values()))
    sources = {name: each for name, each in (known | closed_over).items() if each.requires_grad}
    pairs = [(output, upstream.of(name, output)) for name, output in outputs.items() if output.requires_grad]
    # Given edges and not tensors, PyTorch leaves our function modes on inside the implementation's own backward.
    edges = [get_gradient_edge(output) for output, gradient in pairs if gradient is not None]
    given = [gradient for _, gradient in pairs if gradient is not None]
    if not (edges and sources):
        return {}, closed_over
    if not any(map(_is_reentrant, _nodes(outputs.values()))):
        found = torch.autograd.grad(
            edges, [get_gradient_edge(each) for each in sources.values()], given, allow_unused=True
        )
        return {name: each for name, each in zip(sources, found, strict=True) if each is not None}, closed_over

    # A reentrant checkpoint starts a backward pass of its own, which can only add to each leaf's .grad.
    real, earlier = torch.autograd.backward, {name: each.grad for name, each in sources.items()}

    def inner_backward(roots: Any, *arguments: Any, **named: Any) -> None:
        for leaf in find_leaves(tensors_in(roots)):
            if isinstance(leaf, torch.nn.Parameter):  # The other leaves are the checkpoint's copies of its arguments.
                name = name_of(leaf)
                closed_over[name], earlier[name], leaf.grad = leaf, leaf.grad, None
        real(roots, *arguments, **named)

    try:
        for each in sources.values():
            each.grad = None
        with patch.object(torch.autograd, "backward", inner_backward):
            real(edges, given)
        return {name: each.grad for name, each in (sources | closed_over).items() if each.grad is not None}, closed_over
    finally:
        for name, gradient in earlier.items():
            (sources | closed_over)[name].grad = gradient


def _nodes(roots: Iterable[torch.Tensor]) -> Iterator[Any]:
    waiting, seen = [each.grad_fn for each in roots], set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [each for each, _ in reversed(node.next_functions)]
            yield node


def _is_reentrant(node: Any) -> bool:
    """Says whether a node is PyTorch's reentrant checkpoint, or one of the copies that training libraries keep."""
    return isinstance(node, torch.autograd.function.BackwardCFunction) and "checkpoint" in type(node).__name__.lower()


def _differentiable(tensor: torch.Tensor) -> bool:
    return (is_castable(tensor) or tensor.is_complex()) and tensor.layout == torch.strided
