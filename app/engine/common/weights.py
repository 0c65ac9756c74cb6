"""An implementation's parameters and buffers, and how they compare with the reference's."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from kernelscope.engine.common.nested import tensors_in
from kernelscope.engine.common.tensors import cast_dtype, is_plain, main_dtype, same_bits
from kernelscope.schema.formatting import some

Weights = dict[str, torch.Tensor]
_NOT_PERSISTENT = "_non_persistent_buffers_set"


def place_module(module: torch.nn.Module, device: torch.device | None, dtype: torch.dtype | None) -> None:
    main = main_dtype([*module.parameters(), *module.buffers()]) or torch.float32

    def place(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(device, cast_dtype(tensor, main, dtype) if dtype else None)

    module._apply(place)
    for part in module.modules():  # Some tensors are never registered.
        vars(part).update({name: place(each) for name, each in vars(part).items() if isinstance(each, torch.Tensor)})


def parameters(implementation: Any) -> Weights:
    return _named(implementation.named_parameters()) if isinstance(implementation, torch.nn.Module) else {}


def buffers(implementation: Any) -> Weights:
    return _named(implementation.named_buffers()) if isinstance(implementation, torch.nn.Module) else {}


def persistent_buffers(implementation: Any) -> Weights:
    """Returns the buffers that a checkpoint would hold. The others are caches, which are the module's own affair."""
    modules = implementation.modules() if isinstance(implementation, torch.nn.Module) else ()
    caches = {id(part._buffers.get(name)) for part in modules for name in vars(part).get(_NOT_PERSISTENT, ())}
    return {name: each for name, each in buffers(implementation).items() if id(each) not in caches}


def held(implementation: Any) -> Weights:
    found = parameters(implementation) | buffers(implementation)
    return {name: each for name, each in found.items() if not torch.nn.parameter.is_lazy(each)}


@contextmanager
def buffers_restored(implementation: Any) -> Iterator[None]:
    """Puts a module's buffers back, since a running mean must neither move on nor change the caller's module."""
    modules = list(implementation.modules()) if isinstance(implementation, torch.nn.Module) else []
    found = [(part, name, each) for part in modules for name, each in part.named_buffers(recurse=False)]
    copies = [each.detach().clone() for _, _, each in found]
    attributes = [dict(vars(part)) for part in modules]
    try:
        yield
    finally:
        changed = False
        for (part, name, buffer), before in zip(found, copies, strict=True):
            changed |= part._buffers.get(name) is not buffer
            part._buffers[name] = buffer
            if buffer.shape == before.shape and not same_bits(before, buffer):
                changed = True
                buffer.detach().copy_(before)
        if changed:  # An attribute may say how far a buffer has been filled, so the two go back together.
            for part, earlier in zip(modules, attributes, strict=True):
                vars(part).clear()
                vars(part).update(earlier)


def _named(tensors: Any) -> Weights:
    return {name.replace("_orig_mod.", ""): each for name, each in tensors}  # torch.compile adds that.


def counterparts(reference: Weights, own: Weights) -> dict[str, str]:
    """Pairs each of the reference's weights with one of the same name or, failing that, of the same values."""
    found = {name: name for name in reference if name in own}
    for name in (name for name in reference if name not in found):
        free = (other for other in own if other not in found.values() and equal(reference[name], own[other]))
        if other := next(free, None):
            found[name] = other
    return found


def certain_counterparts(reference: Weights, own: Weights) -> dict[str, str]:
    """Pairs weights of one shape by name, by the name's last part, or by values, where there is only one choice."""
    found: dict[str, str] = {}
    tests: tuple[Callable[[str, str], bool], ...] = (
        lambda name, other: name == other and reference[name].shape == own[other].shape,
        lambda name, other: name.split(".")[-1] == other.split(".")[-1] and equal(reference[name], own[other]),
        lambda name, other: equal(reference[name], own[other]),
    )
    for alike in tests:
        free = [other for other in own if other not in found.values()]
        pairs = [(name, other) for name in reference if name not in found for other in free if alike(name, other)]
        names, others = Counter(name for name, _ in pairs), Counter(other for _, other in pairs)
        found |= {name: other for name, other in pairs if names[name] == others[other] == 1}
    return found


def hold_the_same(reference: Any, candidate: Any) -> bool:
    """Says whether two modules hold equal floats, one for one, registered or not."""
    unpaired = _floats_held(candidate)
    for tensor in _floats_held(reference):
        if (position := next((at for at, each in enumerate(unpaired) if equal(tensor, each)), None)) is None:
            return False
        del unpaired[position]
    return not unpaired


def _floats_held(implementation: Any) -> list[torch.Tensor]:
    """Returns one tensor for each storage."""
    modules = implementation.modules() if isinstance(implementation, torch.nn.Module) else ()
    found = [*held(implementation).values(), *tensors_in([vars(part) for part in modules])]
    floats = (each for each in reversed(found) if each.is_floating_point() and is_plain(each))
    return list({each.untyped_storage(): each for each in floats}.values())


def differing(reference: Weights, own: Weights) -> str | None:
    names = [name for name in reference if name in own and not equal(reference[name], own[name])]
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


def equal(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Compares two tensors in the lower of their precisions."""
    wide = torch.complex128 if a.is_complex() or b.is_complex() else torch.float64
    are_floats = (a.is_floating_point() and b.is_floating_point()) or (a.is_complex() and b.is_complex())
    low = max(a.dtype, b.dtype, key=lambda dtype: torch.finfo(dtype).eps) if are_floats and a.dtype != b.dtype else wide
    return a.shape == b.shape and torch.equal(a.to(low).to(wide), b.to(a.device, low).to(wide))
