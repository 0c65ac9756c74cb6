"""Fills fresh memory, and puts guard bands round it and round the inputs.

Left alone, fresh memory may hold the reference's freed answer, and a kernel that wrote nothing would pass.
"""

import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch

from kernelscope.engine.common.fills import AROUND_FRESH, AROUND_INPUT, FRESH
from kernelscope.engine.common.nested import leaves, map_tensors
from kernelscope.engine.common.tensors import Inputs, is_plain, view_like, whole_storage
from kernelscope.engine.common.torch_internals import FunctionMode, under_functorch, without_function_modes
from kernelscope.schema.findings import Finding
from kernelscope.tracebacks import users_caller

Observer = Callable[[Callable[..., Any], Sequence[Any]], None]  # is given each PyTorch function and its arguments
_T = torch.Tensor
_BLANK = {torch.empty, torch.empty_like, torch.empty_strided, torch.empty_permuted, _T.new_empty, _T.new_empty_strided}
_FILLED = {
    *(torch.zeros, torch.zeros_like, torch.ones, torch.ones_like, torch.full, torch.full_like, torch.clone),
    *(_T.new_zeros, _T.new_ones, _T.new_full, _T.clone, _T.contiguous),
}
_BAND_ROWS = 128  # as many as a large tile has, which is how far an unmasked store reaches
_SMALLEST_BAND, _LARGEST_BAND = 2**14, 2**22  # bytes
_ALIGNMENT = 512  # of PyTorch's allocations, which a band must keep
_MOST_HELD = 64  # allocations, beyond which those that were freed are inspected and let go


def fresh_byte(dtype: torch.dtype, fill: int) -> int:
    return 1 - fill if dtype == torch.bool else FRESH[fill]


def holds_fill(tensor: torch.Tensor, fill: int) -> torch.Tensor:
    """Returns which elements of a contiguous tensor are as fresh memory was."""
    as_bytes = tensor.reshape(-1, 1).view(torch.uint8)
    return (as_bytes == fresh_byte(tensor.dtype, fill)).all(1).view(tensor.shape)


def poison(tensor: torch.Tensor, mask: torch.Tensor, fill: int) -> None:
    """Makes the elements under the mask as fresh memory is."""
    size = tensor.element_size()
    element = torch.full((size,), fresh_byte(tensor.dtype, fill), dtype=torch.uint8, device=tensor.device)
    bits = getattr(torch, f"int{8 * size}")
    tensor.view(bits).masked_fill_(mask.to(tensor.device), element.view(bits)[0])


def prime(outputs: Iterable[torch.Tensor], fill: int) -> None:
    """Fills the blocks that allocations which we cannot see, as in C++, are likely to get."""
    blocks = [torch.empty_like(each) for each in outputs for _ in range(3)]
    for block in blocks:
        whole_storage(block, torch.uint8).fill_(fresh_byte(block.dtype, fill))


class _Banded(NamedTuple):
    name: str
    block: torch.Tensor  # bytes: a band, the storage, a band
    band: torch.Tensor  # what each of the two should hold
    storage: weakref.ref[torch.UntypedStorage]


class GuardedMemory(FunctionMode):
    def __init__(self, fill: int, beside: int, bands: bool = True, observers: Sequence[Observer] = ()) -> None:
        """Takes `fill` for the pattern in fresh memory, and `beside` for that in the guard bands."""
        super().__init__()
        self._fill, self._beside, self._bands, self._observers = fill, beside, bands, observers
        self._held: list[_Banded] = []
        self._damage: list[str] = []

    def inputs(self, inputs: Inputs) -> Inputs:
        """Returns a copy as `copy_inputs` makes it, but between bands."""
        names = {id(leaf): name for name, leaf in leaves(inputs)}
        copies: dict[torch.UntypedStorage, torch.UntypedStorage] = {}

        def copy(tensor: torch.Tensor) -> torch.Tensor:
            if not is_plain(tensor):
                return tensor.detach().clone()
            if (storage := tensor.untyped_storage()) not in copies:
                name = f"its input {names.get(id(tensor), '')}"
                copies[storage] = self._with_bands(tensor, name, is_input=True) if self._bands else storage.clone()
            return view_like(tensor, copies[storage])

        return map_tensors(inputs, copy)

    def findings(self) -> list[Finding]:
        self._inspect(self._held)
        self._held = []
        return [Finding("out-of-bounds", summary, confirmed=True, source="guard") for summary in self._damage[:1]]

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if not (torch.compiler.is_compiling() or under_functorch()):
            with without_function_modes():  # The other modes would handle each question that an observer asks.
                for observer in self._observers:
                    observer(function, (*args, *(kwargs or {}).values()))
        result = function(*args, **(kwargs or {}))
        if torch.compiler.is_compiling() or not (function in _BLANK or function in _FILLED):
            return result
        if not (is_plain(result) and result.numel()) or result.device.type not in ("cpu", "cuda"):
            return result
        if (args and result is args[0]) or (kwargs and kwargs.get("out") is not None) or under_functorch():
            return result
        on_gpu = result.device.type == "cuda"
        if on_gpu and torch.cuda.is_current_stream_capturing():
            return result
        if function in _BLANK:
            result.untyped_storage().fill_(fresh_byte(result.dtype, self._fill))
        if self._bands and not result.requires_grad and not (kwargs and kwargs.get("pin_memory")):
            line = users_caller()
            name = f"the tensor from `{line.code}` (line {line.line})" if line else "a tensor that it allocated"
            result = view_like(result, self._with_bands(result, name, is_input=False))
        if on_gpu:  # Otherwise our fill could land after the write of a kernel on another stream.
            torch.cuda.current_stream(result.device).synchronize()
        return result

    def _with_bands(self, tensor: torch.Tensor, name: str, is_input: bool) -> torch.UntypedStorage:
        if len(self._held) > _MOST_HELD:
            freed = [each for each in self._held if each.storage() is None]
            self._inspect(freed)
            self._held = [each for each in self._held if each.storage() is not None]
        row = tensor.shape[-1] * tensor.element_size() if tensor.dim() > 1 else 0
        width = -(-min(max(_BAND_ROWS * row, _SMALLEST_BAND), _LARGEST_BAND) // _ALIGNMENT) * _ALIGNMENT
        if is_input and not (tensor.is_floating_point() or tensor.is_complex()):  # A stray index must stay harmless.
            count = width // tensor.element_size()
            band = torch.full((count,), self._beside, dtype=tensor.dtype, device=tensor.device).view(torch.uint8)
        else:
            byte = (AROUND_INPUT if is_input else AROUND_FRESH)[self._beside]
            band = torch.full((1,), byte, dtype=torch.uint8, device=tensor.device).expand(width)
        block = torch.cat([band, whole_storage(tensor, torch.uint8), band])
        storage: torch.UntypedStorage = block.untyped_storage()[width : len(block) - width]
        self._held.append(_Banded(name, block, band, weakref.ref(storage)))
        return storage

    def _inspect(self, held: list[_Banded]) -> None:
        for name, block, band, _ in held:
            before, after = block[: len(band)], block[-len(band) :]
            if not torch.equal(after, band):
                reach = int((after != band).nonzero().max()) + 1
                self._damage.append(f"It wrote outside {name}, up to {reach:,} bytes past its end.")
            elif not torch.equal(before, band):
                reach = len(band) - int((before != band).nonzero().min())
                self._damage.append(f"It wrote outside {name}, up to {reach:,} bytes before its start.")


def wrote_in_gaps(before: Inputs, after: Inputs) -> list[Finding]:
    """Finds a write into the memory between the elements of a slice, or of a view with padded rows."""
    views: dict[torch.UntypedStorage, list[tuple[str, torch.Tensor, torch.Tensor]]] = {}
    for (name, old), (_, new) in zip(leaves(before), leaves(after), strict=False):
        if isinstance(old, torch.Tensor) and isinstance(new, torch.Tensor) and is_plain(old) and old.shape == new.shape:
            views.setdefault(old.untyped_storage(), []).append((name, old, new))
    for storage, sharing in views.items():
        name, old, new = sharing[0]
        if old.nbytes >= storage.nbytes() or storage.nbytes() != new.untyped_storage().nbytes():
            continue
        changed = whole_storage(old, torch.uint8) != whole_storage(new, torch.uint8)
        for _, view, _ in sharing:
            size = view.element_size()
            strides = [size * stride for stride in view.stride()]
            changed.as_strided((*view.shape, size), (*strides, 1), size * int(view.storage_offset())).fill_(False)
        if changed.any():
            summary = f"It wrote between the elements of its input {name}, whose strides are {list(old.stride())}."
            return [Finding("out-of-bounds", summary, confirmed=True, source="guard")]
    return []
