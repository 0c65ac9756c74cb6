"""An implementation's parameters and buffers, and how they compare with the reference's."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from kernelscope.engine.common.tensors import cast_dtype, main_dtype, same_bits
from kernelscope.schema.formatting import some

Weights = dict[str, torch.Tensor]


def place_module(module: torch.nn.Module, device: torch.device | None, dtype: torch.dtype | None) -> None:
    main = main_dtype([*module.parameters(), *module.buffers()]) or torch.float32

    def place(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(device, cast_dtype(tensor, main, dtype) if dtype else None)

    module._apply(place)
    for part in module.modules():  # Some tensors are never registered.
        vars(part).update({name: place(each) for name, each in vars(part).items() if isinstance(each, torch.Tensor)})


def parameters(implementation: Any) -> Weights:
    return _named(implementation.named_parameters()) if isinstance(implementation, torch.nn.Module) else {}


def held(implementation: Any) -> Weights:
    found = parameters(implementation) | (
        _named(implementation.named_buffers()) if isinstance(implementation, torch.nn.Module) else {}
    )
    return {name: each for name, each in found.items() if not torch.nn.parameter.is_lazy(each)}


@contextmanager
def buffers_restored(implementation: Any) -> Iterator[None]:
    """Puts a module's buffers back, since a running mean must neither move on nor change the caller's module."""
    modules = implementation.modules() if isinstance(implementation, torch.nn.Module) else ()
    buffers = [(part, name, each) for part in modules for name, each in part.named_buffers(recurse=False)]
    copies = [each.detach().clone() for _, _, each in buffers]
    try:
        yield
    finally:
        for (part, name, buffer), before in zip(buffers, copies, strict=True):
            part._buffers[name] = buffer
            if buffer.shape == before.shape and not same_bits(before, buffer):
                buffer.detach().copy_(before)


def _named(tensors: Any) -> Weights:
    return {name.replace("_orig_mod.", ""): each for name, each in tensors}  # torch.compile adds that.


def counterparts(reference: Weights, own: Weights) -> dict[str, str]:
    """Pairs each of the reference's weights with one of the same name or, failing that, of the same values."""
    found = {name: name for name in reference if name in own}
    for name in (name for name in reference if name not in found):
        free = (other for other in own if other not in found.values() and _equal(reference[name], own[other]))
        if other := next(free, None):
            found[name] = other
    return found


def differing(reference: Weights, own: Weights) -> str | None:
    names = [name for name in reference if name in own and not _equal(reference[name], own[name])]
    if not names:
        return None
    return (
        f"Its weights differ from the reference's under the same seed: {some(names)}. "
        "Create and initialise them in the same order and way, or a mismatch says nothing about the kernel."
    )


def unmatched(reference: Weights, own: Weights) -> str | None:
    """Names the weights that have no counterpart. They may be fused or repacked, so that matters only in a failure."""
    matched = counterparts(reference, own)
    lonely = [name for name in reference if name not in matched and reference[name].is_floating_point()]
    return f"None of its weights equals the reference's {some(lonely)}." if lonely and own else None


def _equal(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Compares two tensors in the lower of their precisions."""
    low = min(a.dtype, b.dtype, key=lambda dtype: dtype.itemsize)
    return a.shape == b.shape and torch.equal(a.to(low).double(), b.to(a.device, low).double())
