"""A side that is a torch module: puts it where the case runs, and holds its weights against the reference's."""

import copy
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from kernelscope.engine.declaration import Built, Code, Stepped
from kernelscope.engine.inputs import cast_dtype, main_dtype, same_bits
from kernelscope.engine.sources.parts import as_code
from kernelscope.model.wording import some

Weights = dict[str, torch.Tensor]


def ready(code: Code, device: torch.device | None, dtype: torch.dtype | None) -> Callable[..., Any] | Stepped:
    """With no device, a module is the caller's own, and is used as it is."""
    code = as_code(code) if inspect.isclass(code) else code
    if isinstance(code, Built):
        code = code.build()
    elif isinstance(code, torch.nn.Module) and (device or dtype):
        code = copy.deepcopy(code)
    if isinstance(code, torch.nn.Module) and (device or dtype):
        _place(code, device, dtype)
    return code


def _place(module: torch.nn.Module, device: torch.device | None, dtype: torch.dtype | None) -> None:
    main = main_dtype([*module.parameters(), *module.buffers()]) or torch.float32

    def place(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(device, cast_dtype(tensor, main, dtype) if dtype else None)

    module._apply(place)
    for part in module.modules():  # tensors that were never registered
        vars(part).update({name: place(each) for name, each in vars(part).items() if isinstance(each, torch.Tensor)})


def parameters(side: Any) -> Weights:
    return _named(side.named_parameters()) if isinstance(side, torch.nn.Module) else {}


def held(side: Any) -> Weights:
    found = parameters(side) | (_named(side.named_buffers()) if isinstance(side, torch.nn.Module) else {})
    return {name: each for name, each in found.items() if not torch.nn.parameter.is_lazy(each)}


def snapshot(side: Any) -> Weights:
    return {name: each.detach().clone() for name, each in held(side).items()}


@contextmanager
def buffers_restored(side: Any) -> Iterator[None]:
    """A side is called many times, and a running mean must neither move on nor change the caller's module."""
    modules = side.modules() if isinstance(side, torch.nn.Module) else ()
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
    return {name.replace("_orig_mod.", ""): each for name, each in tensors}  # torch.compile wraps a module so


def counterparts(reference: Weights, own: Weights) -> dict[str, str]:
    """For each of the reference's weights, the side's of the same name or, failing that, of the same values."""
    found = {name: name for name in reference if name in own}
    for name in (name for name in reference if name not in found):
        free = (other for other in own if other not in found.values() and _equal(reference[name], own[other]))
        if other := next(free, None):
            found[name] = other
    return found


def warning(reference: Weights, own: Weights) -> str | None:
    differing = [name for name in reference if name in own and not _equal(reference[name], own[name])]
    if not differing:
        return None
    return (
        f"Its weights differ from the reference's under the same seed: {some(differing)}. "
        "Create and initialise them in the same order and way, or a mismatch says nothing about the kernel."
    )


def doubt(reference: Weights, own: Weights) -> str | None:
    """Weights may be fused or repacked, so this matters only once the outputs differ."""
    matched = counterparts(reference, own)
    lonely = [name for name in reference if name not in matched and reference[name].is_floating_point()]
    return f"None of its weights equals the reference's {some(lonely)}." if lonely and own else None


def _equal(a: torch.Tensor, b: torch.Tensor) -> bool:
    """As far as the narrower can tell."""
    narrow = min(a.dtype, b.dtype, key=lambda dtype: dtype.itemsize)
    return a.shape == b.shape and torch.equal(a.to(narrow).double(), b.to(a.device, narrow).double())
