"""The memory of an interpreted launch. Its addresses are not the process's, so no access can do harm."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelscope.engine.backends.shadow_launch import NoFloat64

Array = NDArray[Any]
_SLOT_BITS = 44
_START = 1 << (_SLOT_BITS - 1)  # Each array begins in the middle of its slot, so that a negative offset stays in it.
UNWRITTEN_INTEGER = 85  # what fresh memory holds, where it cannot hold NaN


class Abandoned(BaseException):
    """Ends a trial that has gone astray, or takes too long. It is no Exception, so that no code swallows it."""


@dataclass(slots=True)
class Access:
    slot: int
    index: Array  # the element that each lane addresses, whether or not it is masked
    active: Array  # the lanes that are not masked, and lie within the array
    astray: Array | None  # the lanes that are not masked, and lie outside it


def address(slot: int, offset: int) -> int:
    """Returns the address of a byte of the array in a slot."""
    return ((slot + 1) << _SLOT_BITS) + _START + offset


class VirtualMemory:
    def __init__(self, arrays: Sequence[Array], strict: bool = False) -> None:
        """The arrays are never changed: one is copied when it is first written. `strict` abandons a stray access."""
        self.arrays = list(arrays)
        self.written: set[int] = set()
        self.strays = 0
        self._strict = strict

    def resolve(self, addresses: Array, mask: Array, dtype: np.dtype[Any]) -> Access:
        addresses = addresses.astype(np.int64)
        active = mask if mask.shape == addresses.shape else np.broadcast_to(mask, addresses.shape)
        used = addresses[active]
        slot = self._slot_of(used if used.size else addresses)
        start, size = address(slot, 0), dtype.itemsize
        index, length = (addresses - start) // size, self.arrays[slot].nbytes // size
        if not used.size or (start <= used.min() and used.max() < start + length * size):
            return Access(slot, index, active, None)
        if self._strict:
            raise Abandoned
        astray = active & ((index < 0) | (index >= length))
        if any(self._holds(each) for each in addresses[astray][:: max(1, int(astray.sum()) // 2)].tolist()):
            raise NoFloat64("a kernel reaches several tensors in one access")
        self.strays += 1
        return Access(slot, index, active & ~astray, astray)

    def locate(self, addresses: Array, dtype: np.dtype[Any]) -> tuple[int, Array]:
        """Returns the slot into which pointers lead, and each one's offset in elements."""
        slot = self._slot_of(addresses)
        return slot, (addresses.astype(np.int64) - address(slot, 0)) // dtype.itemsize

    def load(self, access: Access, other: Array | None, dtype: np.dtype[Any]) -> Array:
        values = np.zeros(access.index.shape, dtype)
        if other is not None:
            values[...] = other
        values[access.active] = self.read(access.slot, dtype)[access.index[access.active]]
        if access.astray is not None:
            values[access.astray] = np.nan if dtype.kind == "f" else 0
        return values

    def read(self, slot: int, dtype: np.dtype[Any]) -> Array:
        array = self.arrays[slot]
        if array.dtype == dtype:
            return array
        return array.view(np.uint8)[: array.nbytes - array.nbytes % dtype.itemsize].view(dtype)

    def writable(self, slot: int, dtype: np.dtype[Any]) -> Array:
        if slot not in self.written:
            self.arrays[slot] = self.arrays[slot].copy()
            self.written.add(slot)
        return self.read(slot, dtype)

    def _slot_of(self, addresses: Array) -> int:
        return min(max((int(addresses.flat[0]) >> _SLOT_BITS) - 1, 0), len(self.arrays) - 1)

    def _holds(self, at: int) -> bool:
        slot = (at >> _SLOT_BITS) - 1
        return 0 <= slot < len(self.arrays) and 0 <= at - address(slot, 0) < self.arrays[slot].nbytes
