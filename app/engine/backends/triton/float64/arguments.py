"""Puts shadows in the place of a launch's tensors."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
import triton
from triton.tools.tensor_descriptor import TensorDescriptor

from kernelscope.engine.backends.shadow_launch import NoFloat64, ShadowLauncher


@contextmanager
def on_shadows(
    launcher: ShadowLauncher, arguments: tuple[Any, ...], named: Mapping[str, Any]
) -> Iterator[tuple[tuple[Any, ...], dict[str, Any]]]:
    """Gives the arguments for the float64 launch. Each shadow goes under the dtype of its real tensor."""
    tensors: list[torch.Tensor] = []
    map_arguments((*arguments, *named.values()), tensors.append)
    with launcher.launching(tensors) as shadows:
        wrapped = iter([triton.reinterpret(shadow, real.dtype) for shadow, real in zip(shadows, tensors, strict=True)])
        values = map_arguments((*arguments, *named.values()), lambda _: next(wrapped))
        yield values[: len(arguments)], dict(zip(named, values[len(arguments) :], strict=True))


def map_arguments(value: Any, change: Any) -> Any:
    """Returns an argument of a launch with each tensor in it changed."""
    if isinstance(value, tuple):
        changed = [map_arguments(each, change) for each in value]
        return type(value)(*changed) if hasattr(value, "_fields") else tuple(changed)
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, TensorDescriptor):
        descriptor = copy.copy(value)
        descriptor.base = map_arguments(value.base, change)
        return descriptor
    if hasattr(value, "data_ptr"):
        raise NoFloat64(f"a kernel is given a {type(value).__name__} in place of a tensor")
    return value
