"""The backward pass of one call, under an upstream gradient that is the same for every implementation."""

import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from torch.autograd.graph import get_gradient_edge

from kernelscope.engine.common.conversion import Tensors
from kernelscope.engine.common.draw import Draw
from kernelscope.engine.common.nested import map_tensors, tensors_by_name, tensors_in
from kernelscope.engine.common.tensors import Inputs, is_castable, same_bits, view_like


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
        # Under a seed near the case's, it would be made of the same numbers as inputs that the caller drew.
        self._draw = Draw(zlib.crc32(f"upstream {seed}".encode()), torch.float32, torch.device("cpu"))
        self.drawn: Tensors = {}

    def of(self, name: str, output: torch.Tensor, known: Collection[torch.Tensor]) -> torch.Tensor | None:
        """Returns a copy of an output's gradient. It equals no `known` tensor, which could be mistaken for it."""
        while name not in self.drawn:
            drawn = self._draw.normal(*output.shape)
            drawn = torch.complex(drawn, self._draw.normal(*output.shape)) if output.is_complex() else drawn
            drawn = drawn.to(output.device, output.dtype)
            if not (drawn.numel() and any(same_bits(drawn, each) for each in known)):
                self.drawn[name] = drawn
        drawn = self.drawn[name]
        return drawn.to(output.device, output.dtype, copy=True) if drawn.shape == output.shape else None

    def overwritten(self, given: Tensors) -> list[str]:
        """Returns the outputs whose copy has changed since it was handed out."""
        return [name for name, each in given.items() if not same_bits(self.drawn[name].to(each), each)]


class Backward(NamedTuple):
    gradients: Tensors  # A leaf that the outputs do not depend on has none.
    closed_over: Tensors  # the leaves beyond the known ones: parameters that a function has closed over
    upstream: Tensors  # by output, as the pass left them


def backward(
    outputs: Mapping[str, torch.Tensor], known: Tensors, upstream: Upstream, name_of: Callable[[torch.Tensor], str]
) -> Backward:
    closed_over: Tensors = {}

    def find_leaves(roots: Iterable[torch.Tensor]) -> list[torch.Tensor]:
        seen = {id(each) for each in (*known.values(), *closed_over.values())}
        return [each for each in leaves_behind(roots) if id(each) not in seen]

    closed_over.update((name_of(each), each) for each in find_leaves(outputs.values()))
    sources = {name: each for name, each in (known | closed_over).items() if each.requires_grad}
    drawn = {name: upstream.of(name, each, sources.values()) for name, each in outputs.items() if each.requires_grad}
    handed = {name: each for name, each in drawn.items() if each is not None}
    # Given edges and not tensors, PyTorch leaves our function modes on inside the implementation's own backward.
    edges, given = [get_gradient_edge(outputs[name]) for name in handed], list(handed.values())
    if not (edges and sources):
        return Backward({}, closed_over, {})
    if not any(map(_is_reentrant, _nodes(outputs.values()))):
        found = torch.autograd.grad(
            edges, [get_gradient_edge(each) for each in sources.values()], given, allow_unused=True
        )
        by_name = {name: each for name, each in zip(sources, found, strict=True) if each is not None}
        return Backward(by_name, closed_over, handed)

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
        by_name = {name: each.grad for name, each in (sources | closed_over).items() if each.grad is not None}
        return Backward(by_name, closed_over, handed)
    finally:
        for name, gradient in earlier.items():
            (sources | closed_over)[name].grad = gradient


def leaves_behind(roots: Iterable[torch.Tensor]) -> list[torch.Tensor]:
    return [node.variable for node in _nodes(roots) if hasattr(node, "variable")]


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
