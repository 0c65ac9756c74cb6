"""Marks each element that a kernel stores, and carries the marks through the copies that PyTorch makes afterwards."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from kernelscope.engine.common.tensors import is_plain
from kernelscope.engine.common.torch_internals import FunctionMode
from kernelscope.schema.errors import Location
from kernelscope.schema.launches import Launch
from kernelscope.tracebacks import locate

# A mark holds three numbers: the last store, the one before it in that launch, and how many that launch made.
BITS = 28
STORE = 2**BITS - 1
MOST_COUNTED = 127
Marks = NDArray[np.int64]
Site = tuple[tuple[str, int], ...]

_T = torch.Tensor
_COPIES = {_T.to, _T.float, _T.half, _T.bfloat16, _T.double, _T.long, _T.int, _T.bool, _T.type, _T.type_as}
_COPIES |= {_T.clone, torch.clone, _T.contiguous, _T.reshape, torch.reshape, _T.flatten, torch.flatten}
_JOINS: dict[Any, Any] = {torch.stack: np.stack, torch.cat: np.concatenate}


class StoreTrace(FunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._marks: WeakKeyDictionary[torch.UntypedStorage, Marks] = WeakKeyDictionary()
        self.sites: dict[Site, int] = {}
        # For each store: its launch, the program's three ids, its site, and whether it is atomic. The first row is a
        # placeholder, so that a mark of zero means that nothing stored the element.
        self.stores: list[tuple[int, ...]] = [(0,) * 6]
        self._launch, self._first_of_launch = -1, 0

    def note(self, launch: int, program: tuple[int, ...], site: Site, atomic: bool) -> None:
        if launch != self._launch:
            self._launch, self._first_of_launch = launch, len(self.stores)
        self.stores.append((launch, *program, self.sites.setdefault(site, len(self.sites)), atomic))

    def mark(self, storage: torch.UntypedStorage, size: int, at: NDArray[Any]) -> None:
        """Records that the store which was noted last wrote these elements, of `size` bytes each."""
        marks = self._room(storage, size)
        if len(marks) == storage.nbytes() // size:
            old = marks[at]
            old[(old & STORE) < self._first_of_launch] = 0
            count = np.minimum((old >> 2 * BITS) + 1, MOST_COUNTED)
            marks[at] = count << 2 * BITS | (old & STORE) << BITS | len(self.stores) - 1

    def of(self, tensor: Any) -> Marks | None:
        """Returns a tensor's marks, in its shape."""
        if not (isinstance(tensor, torch.Tensor) and is_plain(tensor) and tensor.numel()):
            return None
        marks = self._marks.get(storage := tensor.untyped_storage())
        if marks is None or len(marks) != storage.nbytes() // tensor.element_size():
            return None
        return as_strided(marks[int(tensor.storage_offset()) :], tensor.shape, [8 * each for each in tensor.stride()])

    def marks_of(self, results: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        marks = {name: self.of(each) for name, each in results.items()}
        return {name: torch.from_numpy(each.copy()) for name, each in marks.items() if each is not None}

    def table(self, launches: Sequence[Launch]) -> torch.Tensor:
        """Returns the stores that marks point into, each led by the place of its launch among the distinct ones."""
        places = {launch: place for place, launch in enumerate(dict.fromkeys(launches))}
        table = np.array(self.stores, np.int64)
        kinds = np.array([places[launch] for launch in launches])[np.minimum(table[:, 0], len(launches) - 1)]
        return torch.from_numpy(np.column_stack([kinds, table]))

    def locations(self) -> tuple[tuple[Location, ...], ...]:
        return tuple(tuple(locate(*line) for line in site) for site in self.sites)

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if torch.compiler.is_compiling() or not (args and self._marks):
            return result
        if function in _COPIES and (marks := self.of(args[0])) is not None and self.of(result) is None:
            self._carry(result, marks)
        elif function is _T.copy_ and len(args) > 1 and (marks := self.of(args[1])) is not None:
            self._carry(result, marks.copy())
        elif function in _JOINS:
            parts = [self.of(each) for each in args[0]]
            if any(each is not None for each in parts):
                pairs = zip(parts, args[0], strict=True)
                parts = [np.zeros(part.shape, np.int64) if marks is None else marks for marks, part in pairs]
                axis = args[1] if len(args) > 1 else (kwargs or {}).get("dim", (kwargs or {}).get("axis", 0))
                self._carry(result, _JOINS[function]([each for each in parts if each is not None and each.size], axis))
        return result

    def _carry(self, tensor: Any, marks: Marks) -> None:
        if isinstance(tensor, torch.Tensor) and is_plain(tensor) and tensor.numel() == marks.size:
            self._room(tensor.untyped_storage(), tensor.element_size())
            if (room := self.of(tensor)) is not None:
                room[...] = marks.reshape(room.shape)

    def _room(self, storage: torch.UntypedStorage, size: int) -> Marks:
        if storage not in self._marks:
            self._marks[storage] = np.zeros(storage.nbytes() // size, np.int64)
        return self._marks[storage]
