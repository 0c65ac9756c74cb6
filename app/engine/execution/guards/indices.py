"""Checks indices before PyTorch uses them. On a GPU one that is out of range would ruin the process's context."""

from collections.abc import Iterator
from typing import Any

import torch

from kernelscope.engine.common.torch_internals import DispatchMode, named_arguments, without_function_modes

INDEX_DTYPES = (torch.int32, torch.int64)


class CheckedIndices(DispatchMode):
    def __torch_dispatch__(self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.is_inference_mode_enabled():
            with self:  # Without autograd, ops that are made of others arrive whole.
                if (result := op.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        name, named = op.overloadpacket.__name__.strip("_"), named_arguments(op, args, kwargs)
        with without_function_modes():
            for index, low, length in _ranges(name, named):
                if index.dtype in INDEX_DTYPES and bool(((index < low) | (index >= length)).any()):
                    raise IndexError(f"an index of {op.overloadpacket.__name__} lies outside a length of {length}")
            if name.startswith("embedding_bag") and "weight" in named:
                _check_offsets(named["offsets"], named["indices"].numel())
            elif name == "repeat_interleave" and "self" not in named:  # The other overloads come down to this one.
                _check_repeats(named["repeats"], named.get("output_size"))
        return op(*args, **kwargs)


def _check_offsets(offsets: torch.Tensor, length: int) -> None:
    if offsets.numel() and bool((offsets[0] != 0) | (offsets[-1] > length) | (offsets.diff() < 0).any()):
        raise IndexError(f"the offsets of embedding_bag do not rise from 0 to at most {length}")


def _check_repeats(repeats: torch.Tensor, size: int | None) -> None:
    """PyTorch checks the repeats on the host only if it is not told the size."""
    if size is not None and bool((repeats < 0).any() | (repeats.sum() != size)):
        raise IndexError(f"the repeats of repeat_interleave are negative, or do not add up to {size}")


def _ranges(name: str, named: dict[str, Any]) -> Iterator[tuple[torch.Tensor, int, int]]:
    """Yields each tensor of indices, with the least that it may hold and the length that it indexes."""
    indexed, index, indices = (named.get(key) for key in ("self", "index", "indices"))
    if name.startswith("embedding") and "weight" in named and isinstance(indices, torch.Tensor):
        yield indices, 0, len(named["weight"])
    elif not isinstance(indexed, torch.Tensor):
        return
    elif isinstance(indices, list | tuple):
        axis = 0
        for each in indices:
            if isinstance(each, torch.Tensor) and axis < indexed.dim():
                yield each, -indexed.shape[axis], indexed.shape[axis]
            axis += each.dim() if isinstance(each, torch.Tensor) and each.dtype not in INDEX_DTYPES else 1
    elif isinstance(index, torch.Tensor):
        length = indexed.shape[named["dim"]] if "dim" in named and indexed.dim() else indexed.numel()
        yield index, -length if name in ("take", "put", "index_fill") else 0, length
    elif name.startswith("nll_loss"):
        target = named["target"]
        yield target[target != named.get("ignore_index", -100)], 0, indexed.shape[min(1, indexed.dim() - 1)]
