"""Intermediate tensors that an implementation hands over while it runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch

from kernelscope.engine.common.conversion import as_tensor

T = TypeVar("T")
Stages = dict[str, list[torch.Tensor]]
_collecting: list[Stages] = []  # not a context variable: a backward pass runs on a thread of PyTorch's


def stage(name: str, tensor: T) -> T:
    """Hands over a copy of an intermediate tensor, and returns the tensor. Outside a run it does nothing."""
    if _collecting:
        if (given := as_tensor(tensor, name)) is None:
            raise TypeError(f"stage {name!r} takes a tensor, not a {type(tensor).__name__}")
        _collecting[-1].setdefault(str(name), []).append(given.detach().clone())
    return tensor


@contextmanager
def collected() -> Iterator[Stages]:
    _collecting.append({})
    try:
        yield _collecting[-1]
    finally:
        _collecting.pop()
