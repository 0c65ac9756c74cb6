"""Fills fresh memory. Left alone, it may hold an earlier run's right answer, and a kernel that wrote nothing passes."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_ALLOCATORS = {
    torch.empty,
    torch.empty_like,
    torch.empty_strided,
    torch.empty_permuted,
    torch.Tensor.new_empty,
    torch.Tensor.new_empty_strided,
}


class PoisonedMemory(TorchFunctionMode):
    """Every bit of an `empty` tensor is set, which reads as NaN in floats and -1 in signed integers."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if function in _ALLOCATORS and result.numel() and not result.is_meta and not torch.compiler.is_compiling():
            result.untyped_storage().fill_(1 if result.dtype == torch.bool else 0xFF)
        return result
