"""Finds, names and replaces the tensors in any container: out, out[1], out.scores."""

import copy
import dataclasses
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator, Mapping, ValuesView
from functools import partial
from types import GeneratorType, MappingProxyType, ModuleType
from typing import Any, TypeVar

import numpy as np
import torch

T = TypeVar("T")
OUT = "out"
_ATOMS = (torch.Tensor, str, bytes, bytearray, int, float, complex, type(None), range, ModuleType, np.generic)
_DEEPEST_OBJECT = 4  # objects within objects that are searched for tensors. A logger leads to the whole process


def leaves(value: Any, drain: bool = False) -> Iterator[tuple[str, Any]]:
    """Yields each value that is no container, under a name that no other has. With `drain`, generators count."""
    found = list(_walk(value, "", OUT, (), drain))
    uses = Counter(name for name, _, _ in found)
    for name, path, leaf in found:
        yield name if uses[name] == 1 else path, leaf


def tensors_in(value: Any) -> list[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        return [value]
    if type(value) in (list, tuple) and all(isinstance(each, _ATOMS) for each in value):  # Most ops return this.
        return [each for each in value if isinstance(each, torch.Tensor)]
    return [leaf for _, _, leaf in _walk(value, "", "", ()) if isinstance(leaf, torch.Tensor)]


def tensors_by_name(value: Any) -> dict[str, torch.Tensor]:
    return {name: leaf for name, leaf in leaves(value) if isinstance(leaf, torch.Tensor)}


def map_tensors(value: T, change: Callable[[torch.Tensor], torch.Tensor]) -> T:
    """Returns a copy of the containers, with each tensor changed. What is passed twice stays one object."""
    result: T = _mapped(value, change, {})
    return result


def _mapped(item: Any, change: Callable[[torch.Tensor], torch.Tensor], done: dict[int, Any]) -> Any:
    # A nested function that called itself would form a cycle, and so keep the tensors until the collector runs.
    mapped = partial(_mapped, change=change, done=done)
    if id(item) in done:
        return done[id(item)]
    if isinstance(item, torch.Tensor):
        done[id(item)] = change(item)
    elif isinstance(item, tuple | set | frozenset):
        done[id(item)] = getattr(item, "_make", type(item))([mapped(each) for each in item])
    elif isinstance(item, MappingProxyType):
        done[id(item)] = MappingProxyType({key: mapped(each) for key, each in item.items()})
    elif isinstance(item, dict | list | deque) or _holds_tensors(item):
        done[id(item)] = copied = copy.copy(item)
        if isinstance(item, dict):
            dict.update(copied, {key: mapped(each) for key, each in dict.items(item)})
        elif isinstance(item, list | deque):
            copied.clear()
            copied.extend(map(mapped, item))
        for name, each in _attributes(item).items():
            object.__setattr__(copied, name, mapped(each))
    return done.get(id(item), item)


def _walk(
    value: Any, name: str, path: str, within: tuple[int, ...], drain: bool = False
) -> Iterator[tuple[str, str, Any]]:
    """Yields each leaf with its short name, and with a path as Python spells it, which is never ambiguous."""
    if id(value) in within:  # An object may point back at its owner.
        return
    contents = _contents(value, drain)
    if contents is None:
        yield name or OUT, path, value
        return
    (items, named), within = contents, (*within, id(value))
    for position, each in enumerate(items):
        yield from _walk(
            each, f"{name or OUT}[{position}]" if len(items) > 1 else name, f"{path}[{position}]", within, drain
        )
    for key, each in named.items():
        yield from _walk(each, f"{name}.{key}" if name else str(key), f"{path}[{key!r}]", within, drain)


def _contents(value: Any, drain: bool) -> tuple[list[Any], Mapping[Any, Any]] | None:
    """Returns a container's items in order and those that have names, or None for a leaf."""
    if isinstance(value, _ATOMS) or (isinstance(value, np.ndarray) and value.dtype != object):
        return None
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return [], fields | {name: each for name, each in _attributes(value).items() if _is_array(each)}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return [], value._asdict()
    if isinstance(value, Mapping):
        return [], value
    attributes = _attributes(value) if _holds_tensors(value) else {}
    if isinstance(value, tuple | list | deque):
        return list(value), attributes
    if attributes:
        return [], attributes
    if isinstance(value, np.ndarray):
        return list(value.flat), {}
    if isinstance(value, set | frozenset):
        return sorted(value, key=_content_order), {}
    if callable(value):
        return None
    if isinstance(value, Collection) or (drain and isinstance(value, Iterator)):
        return list(value), {}
    return None


def _content_order(value: Any) -> tuple[str, float]:
    """Returns a key by which two sets are paired, since a set orders its tensors by their addresses."""
    if isinstance(value, torch.Tensor):
        return f"{value.shape} {value.dtype}", value.detach().double().nan_to_num().sum().item()
    return repr(value), 0.0


def _attributes(value: Any) -> dict[str, Any]:
    if isinstance(value, _ATOMS) or callable(value):
        return {}
    slots = [name for kind in type(value).__mro__ if "__slots__" in vars(kind) for name in _slots(kind)]
    return {name: getattr(value, name) for name in slots if hasattr(value, name)} | dict(getattr(value, "__dict__", {}))


def _slots(kind: type) -> list[str]:
    return [name for name, each in vars(kind).items() if type(each).__name__ == "member_descriptor"]


def _is_array(value: Any) -> bool:
    return isinstance(value, torch.Tensor | np.ndarray)


def _holds_tensors(value: Any, depth: int = _DEEPEST_OBJECT) -> bool:
    """Says whether this is an object that may have tensors among its attributes, such as a cache."""
    waiting, seen = list(_attributes(value).values()) if depth else [], set()
    while waiting:
        if id(each := waiting.pop()) in seen:
            continue
        seen.add(id(each))
        if _is_array(each) or isinstance(each, GeneratorType) or _holds_tensors(each, depth - 1):
            return True
        if isinstance(each, dict | MappingProxyType):
            waiting += each.values()
        elif isinstance(each, tuple | list | deque | set | frozenset | ValuesView):
            waiting += each
    return False
