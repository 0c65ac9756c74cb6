"""Keeps a float64 shadow for each storage that a call touches, and knows where its values have come from."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary, WeakSet, ref

import torch

from kernelscope.engine.backends.shadow_launch import NoFloat64
from kernelscope.engine.common.tensors import is_plain, view_like, whole_storage
from kernelscope.engine.float64.jitter import Jitter, Source

OUTSIDE = "it runs code outside PyTorch and Triton, such as a kernel in CUDA C++"


@dataclass
class _Entry:
    shadows: dict[torch.dtype, torch.UntypedStorage] = field(default_factory=dict)  # by the real dtype
    sources: int = 0  # a bit for each source on which the values depend
    computed: bool = False  # the shadow holds more than the real storage does
    checksum: torch.Tensor | None = None  # of the real storage, as the last op left it
    verified: bool = False  # since then


class ShadowMemory:
    def __init__(self, jitter: Jitter, watchful: bool) -> None:
        """A `watchful` one notices writes that no op of PyTorch's has made, at the cost of a sum for each access."""
        self._jitter, self._watchful = jitter, watchful
        self._entries: WeakKeyDictionary[torch.UntypedStorage, _Entry] = WeakKeyDictionary()
        self._uninitialised: WeakSet[torch.UntypedStorage] = WeakSet()
        self._overwritten: dict[torch.device, torch.Tensor] = {}
        self._watched: list[torch.UntypedStorage] = []
        self._imported: list[ref[torch.UntypedStorage]] = []  # GPU memory that PyTorch does not own, as by DLPack
        self.sources: list[Source] = []
        self.reinterpreted = False  # computed floats were read as another dtype, and so lost their shadow

    def allocated(self, tensor: torch.Tensor) -> None:
        self._uninitialised.add(tensor.untyped_storage())

    def watch(self, tensor: torch.Tensor) -> None:
        """Keeps a tensor until the call has ended, to see then whether code that we cannot follow has changed it."""
        if self._watchful and has_shadow(tensor) and (storage := tensor.untyped_storage()) not in self._uninitialised:
            self._entries.setdefault(storage, _Entry())
            self._verify(storage)
            self._watched.append(storage)

    def read(self, tensor: torch.Tensor) -> torch.Tensor:
        if has_shadow(tensor) and tensor.untyped_storage() in self._uninitialised and not _is_only_a_shape(tensor):
            raise NoFloat64(OUTSIDE)  # No op of PyTorch's has written it.
        shadow = self.shadow_of(tensor)
        if self._watchful and has_shadow(tensor):
            storage = tensor.untyped_storage()
            entry = self._entries[storage]
            if _is_most_of_its_storage(tensor) or not (entry.checksum is None or entry.verified):
                self._verify(storage)
                entry.verified = True
        return shadow

    def about_to_write(self, tensor: torch.Tensor) -> torch.Tensor:
        """Returns the shadow, which must exist before the real tensor changes."""
        shadow = self.shadow_of(tensor)
        if has_shadow(tensor):
            self._uninitialised.discard(storage := tensor.untyped_storage())
            if self._entries[storage].checksum is not None:
                self._verify(storage)
        return shadow

    def shadow_of(self, tensor: torch.Tensor) -> torch.Tensor:
        """Returns a tensor's shadow. A storage that has none yet, or none in this dtype, is exact as it stands."""
        if not has_shadow(tensor):
            return tensor.to(float64(tensor.dtype))
        storage, dtype = tensor.untyped_storage(), tensor.dtype.to_real()
        entry = self._entries.setdefault(storage, _Entry())
        if dtype not in entry.shadows:
            self.reinterpreted |= entry.computed and any(map(_is_rounded, entry.shadows))
            values = whole_storage(tensor, dtype).to(float64(dtype), copy=True)
            if dtype.is_floating_point and storage not in self._uninitialised:
                entry.sources |= 1 << len(self.sources)
                self.sources.append(source := Source.of(dtype, values))
                self._jitter.input(values, source)
                if storage.device.type != "cpu" and not storage.resizable():
                    self._imported.append(ref(storage))
            entry.shadows[dtype] = values.untyped_storage()
        return view_like(tensor, entry.shadows[dtype], float64(tensor.dtype))

    def keep(self, real: torch.Tensor, shadow: torch.Tensor, sources: int, in_place: bool) -> None:
        """Notes that `shadow` holds what has just been written to `real`."""
        storage, dtype = real.untyped_storage(), float64(real.dtype)
        layouts = [(each.stride(), each.storage_offset()) for each in (real, shadow)]
        if not (in_place or (layouts[0] == layouts[1] and shadow.dtype == dtype)):
            buffer = shadow.new_zeros(storage.nbytes() // real.element_size(), dtype=dtype)
            shadow = view_like(real, buffer.untyped_storage(), dtype).copy_(shadow)
        sources |= self.sources_of([real]) if in_place else 0
        checksum = _checksum(storage) if self._watchful and _is_most_of_its_storage(real) else None
        # A shadow in another dtype is now stale.
        self._entries[storage] = _Entry({real.dtype.to_real(): shadow.untyped_storage()}, sources, True, checksum)

    def sources_of(self, tensors: Iterable[torch.Tensor]) -> int:
        bits = 0
        for tensor in filter(has_shadow, tensors):
            if entry := self._entries.get(tensor.untyped_storage()):
                bits |= entry.sources
        return bits

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Refuses a call in which code that we cannot follow has changed a tensor."""
        yield
        for storage in list(self._entries) if self._watchful else ():
            self._verify(storage)
        self._watchful = False
        if any(self._overwritten.values()):
            raise NoFloat64(OUTSIDE)

    def release(self) -> None:
        """Frees the shadows of weights, which outlive the call."""
        self._entries.clear()
        self._watched.clear()

    def refuse_imported_results(self) -> None:
        """Once a call's tensors are freed, refuses it if what was taken for a table has gone with them."""
        if any(each() is None for each in self._imported):
            raise NoFloat64(OUTSIDE)

    def _verify(self, storage: torch.UntypedStorage) -> None:
        entry, checksum = self._entries[storage], _checksum(storage)
        if entry.checksum is not None:  # The answer stays on the device, so that no op waits for it.
            self._overwritten[checksum.device] = (checksum != entry.checksum) | self._overwritten.get(
                checksum.device, False
            )
        entry.checksum = checksum


def float64(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype.is_floating_point else torch.complex128 if dtype.is_complex else dtype


def has_shadow(tensor: torch.Tensor) -> bool:
    return is_plain(tensor) and tensor.numel() > 0 and not tensor.is_meta


def _is_only_a_shape(tensor: torch.Tensor) -> bool:
    """Says whether it is one element, expanded, as stands in for an input of a convolution's backward pass."""
    return tensor.numel() > 1 and tensor.untyped_storage().nbytes() == tensor.element_size()


def _is_rounded(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point and dtype.itemsize in (2, 4)


def _is_most_of_its_storage(tensor: torch.Tensor) -> bool:
    """Says whether a sum over the storage is cheap beside the op. A loop over slices would make it quadratic."""
    return 2 * tensor.nbytes >= tensor.untyped_storage().nbytes()


def _checksum(storage: torch.UntypedStorage) -> torch.Tensor:
    dtype = next(each for each in (torch.int64, torch.int16, torch.uint8) if storage.nbytes() % each.itemsize == 0)
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage).sum()
