"""Takes the tensors out of a call's arguments, so that the call can be made again with others in their place."""

import copy
import dataclasses
from collections import deque
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import torch

_ATOMS = (str, bytes, int, float, complex, type(None), torch.dtype, torch.device, ModuleType)
_DEEPEST_OBJECT = 4  # objects within objects that are copied. A logger leads to the whole process


@dataclasses.dataclass(frozen=True, slots=True)
class _Hole:
    position: int


@dataclasses.dataclass(frozen=True)
class Template:
    """A copy of some containers, which later changes to them do not reach."""

    _skeleton: Any
    _objects: bool

    @classmethod
    def of(cls, value: Any, objects: bool = False) -> tuple["Template", dict[str, torch.Tensor]]:
        """Also returns the tensors, by their paths. With `objects`, those such as a cache are copied too."""
        tensors: dict[str, torch.Tensor] = {}

        def hole(tensor: torch.Tensor, path: str) -> _Hole:
            tensors[f"{path} ({len(tensors)})" if path in tensors else path] = tensor
            return _Hole(len(tensors) - 1)

        return cls(_rebuilt(value, torch.Tensor, hole, objects), objects), tensors

    def filled(self, tensors: Sequence[torch.Tensor]) -> Any:
        """Returns a fresh copy, with these tensors."""
        return _rebuilt(self._skeleton, _Hole, lambda hole, _: tensors[hole.position], self._objects)


def contents(value: Any) -> dict[str, Any]:
    """Returns by their paths the tensors, numbers and texts in some containers and objects."""
    found: dict[str, Any] = {}
    _rebuilt(value, (torch.Tensor, int, float, str), lambda each, path: found.setdefault(path, each), objects=True)
    return found


def _rebuilt(value: Any, leaf: type | tuple[type, ...], change: Callable[[Any, str], Any], objects: bool) -> Any:
    done: dict[int, Any] = {}

    def rebuilt(item: Any, path: str, depth: int) -> Any:
        if isinstance(item, _ATOMS):
            return change(item, path) if isinstance(item, leaf) else item
        if id(item) in done:
            return done[id(item)]
        if isinstance(item, leaf):
            done[id(item)] = change(item, path)
        elif isinstance(item, tuple):
            parts = [rebuilt(each, f"{path}[{at}]", depth) for at, each in enumerate(item)]
            is_same = all(new is old for new, old in zip(parts, item, strict=True))
            done[id(item)] = item if is_same else getattr(item, "_make", type(item))(parts)
        elif isinstance(item, dict | list | deque) or (depth and _is_copied(item, objects)):
            done[id(item)] = copied = _shallow_copy(item)
            if copied is not item:
                fill(copied, path, depth)
        return done.get(id(item), item)

    def fill(item: Any, path: str, depth: int) -> None:
        dot = f"{path}." if path else ""
        if isinstance(item, dict):
            dict.update(item, {key: rebuilt(each, f"{dot}{key}", depth) for key, each in dict.items(item)})
        elif isinstance(item, list | deque):
            for at, each in enumerate(list(item)):
                item[at] = rebuilt(each, f"{path}[{at}]", depth)
        if attributes := getattr(item, "__dict__", None):
            attributes.update({name: rebuilt(each, f"{dot}{name}", depth - 1) for name, each in attributes.items()})

    try:
        return rebuilt(value, "", _DEEPEST_OBJECT)
    finally:
        rebuilt = fill = None  # type: ignore[assignment]  # Their cycle would hold tensors until it is collected.


def _is_copied(item: Any, objects: bool) -> bool:
    return hasattr(item, "__dict__") and not callable(item) and (objects or dataclasses.is_dataclass(item))


def _shallow_copy(item: Any) -> Any:
    if type(item) in (dict, list):
        return item.copy()
    try:
        copied = copy.copy(item)
    except Exception:  # Such an object is a handle to something outside, as a file or a process group is.
        return item
    getattr(copied, "__dict__", {}).update(getattr(item, "__dict__", {}))  # An optimizer would leave some out.
    return copied
