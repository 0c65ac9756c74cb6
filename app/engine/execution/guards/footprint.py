"""The memory that a call touches. Each call has its own inputs, so what two calls share was kept between them."""

from collections.abc import Callable, Iterable
from typing import Any
from weakref import WeakSet

import torch

from kernelscope.engine.common.tensors import is_plain

# These turn a tensor into Python's own values, which can be kept where no tensor shows it.
_HOST_READS = frozenset(["item", "tolist", "numpy", "__array__", "__float__", "__int__", "__index__", "__bool__"])


class Footprint:
    def __init__(self) -> None:
        self._storages: WeakSet[torch.UntypedStorage] = WeakSet()
        self._host_reads = 0
        self.takes_addresses = False  # as code outside PyTorch must
        self.most_elements = 0  # in one storage

    def __call__(self, function: Callable[..., Any], arguments: Iterable[Any]) -> None:
        self._host_reads += getattr(function, "__name__", None) in _HOST_READS
        self.takes_addresses |= function is torch.Tensor.data_ptr
        for argument in arguments:
            self.add(argument if type(argument) in (list, tuple) else [argument])

    def add(self, values: Iterable[Any]) -> None:
        for tensor in _plain(values):
            self._storages.add(storage := tensor.untyped_storage())
            self.most_elements = max(self.most_elements, storage.nbytes() // tensor.itemsize)

    def touches(self, tensor: torch.Tensor) -> bool:
        return any(each in self._storages for each in _storages([tensor]))

    def shows_state(self, later: "Footprint", harmless: Iterable[torch.Tensor]) -> bool:
        """Says whether a later call of the same instance used anything of this one's, but for the `harmless`."""
        shared = (set(self._storages) & set(later._storages)) - set(_storages(harmless))
        return bool(shared) or self._host_reads != later._host_reads


def _storages(values: Iterable[Any]) -> list[torch.UntypedStorage]:
    return [each.untyped_storage() for each in _plain(values)]


def _plain(values: Iterable[Any]) -> list[torch.Tensor]:
    return [each for each in values if isinstance(each, torch.Tensor) and is_plain(each)]
