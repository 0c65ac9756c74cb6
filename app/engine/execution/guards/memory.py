"""Fills fresh memory, and puts guard bands round it and round the inputs.

Left alone, fresh memory may hold the reference's freed answer, and a kernel that wrote nothing would pass.
"""

import sys
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import torch

from kernelscope.engine.common.fills import AROUND_FRESH, AROUND_INPUT, FRESH
from kernelscope.engine.common.nested import leaves, map_tensors, tensors_in
from kernelscope.engine.common.tensors import Inputs, is_plain, view_like, whole_storage
from kernelscope.engine.common.torch_internals import (
    DispatchMode,
    FunctionMode,
    call_own_kernel,
    under_functorch,
    without_function_modes,
)
from kernelscope.schema.findings import Finding
from kernelscope.tracebacks import users_caller

Observer = Callable[[Callable[..., Any], Sequence[Any]], None]  # is given each PyTorch function and its arguments
_T = torch.Tensor
_BLANK = {torch.empty, torch.empty_like, torch.empty_strided, torch.empty_permuted, _T.new_empty, _T.new_empty_strided}
_FILLED = {
    *(torch.zeros, torch.zeros_like, torch.ones, torch.ones_like, torch.full, torch.full_like, torch.clone),
    *(_T.new_zeros, _T.new_ones, _T.new_full, _T.clone, _T.contiguous),
}
_FILLED_IN_CPP = ("zeros", "zeros_like", "ones", "ones_like", "full", "full_like", "new_zeros", "clone")
_BACKWARDS = (_T.backward, torch.autograd.backward, torch.autograd.grad)
_COMPILERS = ("torch._inductor.", "torch._dynamo.", "torch.cuda.graphs", "triton.backends.", "triton.testing")
_BAND_ROWS = 128  # as many as a large tile has, which is how far an unmasked store reaches
_SMALLEST_BAND, _LARGEST_BAND = 2**14, 2**22  # bytes
_ALIGNMENT = 512  # of PyTorch's allocations, which a band must keep
# An output may get any freed block of its size. Of large ones there are fewer, and each adds to the peak.
_PRIMED_BLOCKS, _PRIMED_LARGE_BLOCKS, _LARGE = 4, 2, 2**26
_MOST_HELD = 64  # allocations, beyond which those that were freed are inspected and let go


def fresh_byte(dtype: torch.dtype, fill: int) -> int:
    return 1 - fill if dtype == torch.bool else FRESH[fill]


def holds_fill(tensor: torch.Tensor, fill: int) -> torch.Tensor:
    """Returns which elements of a contiguous tensor are as fresh memory was."""
    filled = _filled_element(tensor, fill)
    return tensor.view(filled.dtype) == filled


def poison(tensor: torch.Tensor, mask: torch.Tensor, fill: int) -> None:
    """Makes the elements under the mask as fresh memory is."""
    filled = _filled_element(tensor, fill)
    tensor.view(filled.dtype).masked_fill_(mask.to(tensor.device), filled)


def _filled_element(tensor: torch.Tensor, fill: int) -> torch.Tensor:
    """Returns the bits of one element of fresh memory, as an integer."""
    size = tensor.element_size()
    element = torch.full((size,), fresh_byte(tensor.dtype, fill), dtype=torch.uint8, device=tensor.device)
    return element.view(getattr(torch, f"int{8 * size}"))[0]


def prime(forms: Iterable[tuple[torch.Size, torch.dtype]], device: torch.device, fill: int) -> None:
    """Fills the blocks that allocations which we cannot see, as in C++, are likely to get."""
    blocks = []
    for shape, dtype in forms:
        for _ in range(_PRIMED_BLOCKS if shape.numel() * dtype.itemsize < _LARGE else _PRIMED_LARGE_BLOCKS):
            blocks.append(torch.empty(shape, dtype=dtype, device=device))
            whole_storage(blocks[-1], torch.uint8).fill_(fresh_byte(dtype, fill))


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
        self._made: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()
        self._saw_custom_op = self.in_own_op = False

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
            self._made.add((copied := view_like(tensor, copies[storage])).untyped_storage())
            return copied

        return map_tensors(inputs, copy)

    def findings(self) -> list[Finding]:
        self._inspect(self._held)
        self._held = []
        return [Finding("out-of-bounds", summary, confirmed=True, source="guard") for summary in self._damage[:1]]

    def made(self, tensors: Iterable[torch.Tensor]) -> bool:
        """Says whether PyTorch's own ops, called from Python, have allocated these, and no other op has run."""
        return not self._saw_custom_op and all(
            each.untyped_storage() in self._made for each in tensors if is_plain(each)
        )

    def also_in_cpp(self) -> AbstractContextManager[object]:
        """Guards what C++ allocates too. That changes the path of some ops, so it is for code that needs it."""
        return _InCpp(self)

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if torch.compiler.is_compiling() or under_functorch() or _called_by_compiler():
            return function(*args, **(kwargs or {}))
        with without_function_modes():  # The other modes would handle each question that an observer asks.
            for observer in self._observers:
                observer(function, (*args, *(kwargs or {}).values()))
        is_custom = _is_custom_op(function)
        self._saw_custom_op |= is_custom
        outer, self.in_own_op = self.in_own_op, not (is_custom or function in _BACKWARDS)
        try:
            result = function(*args, **(kwargs or {}))
            is_new = not ((args and result is args[0]) or (kwargs and kwargs.get("out") is not None))
            if is_new and (function in _BLANK or function in _FILLED):
                result = self.guarded(result, function in _BLANK, bool(kwargs and kwargs.get("pin_memory")))
        finally:
            self.in_own_op = outer
        with without_function_modes():
            results = result if isinstance(result, tuple | list) else (result,)
            self._made.update(
                each.untyped_storage() for each in results if isinstance(each, torch.Tensor) and is_plain(each)
            )
        return result

    def guarded(self, result: torch.Tensor, is_blank: bool, is_pinned: bool) -> torch.Tensor:
        if not (is_plain(result) and result.numel()) or result.device.type not in ("cpu", "cuda"):
            return result
        on_gpu = result.device.type == "cuda"
        if on_gpu and torch.cuda.is_current_stream_capturing():
            return result
        if is_blank:
            whole_storage(result, torch.uint8).fill_(fresh_byte(result.dtype, self._fill))
        if self._bands and not result.requires_grad and not is_pinned:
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


class _InCpp(DispatchMode):
    def __init__(self, guard: GuardedMemory) -> None:
        super().__init__()
        self._guard = guard

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, op.overloadpacket.__name__
        if op.namespace != "aten" and (tensor := next(iter(tensors_in([args, kwargs])), None)) is not None:
            with self:  # Otherwise what the op does inside would go unseen.
                result = op.decompose(*args, **kwargs)
                return call_own_kernel(op, tensor.device, *args, **kwargs) if result is NotImplemented else result
        with without_function_modes():
            result, is_blank = op(*args, **kwargs), "empty" in name
            if self._guard.in_own_op or "out" in kwargs or not (is_blank or name in _FILLED_IN_CPP):
                return result
            return self._guard.guarded(result, is_blank, bool(kwargs.get("pin_memory")))


def _is_custom_op(function: Any) -> bool:
    return type(function).__name__ in ("OpOverload", "OpOverloadPacket") and not str(function).startswith(
        ("aten.", "prim")
    )


def _called_by_compiler() -> bool:
    """A compiler's own tensors are none of the kernel's, and CUDA graphs refuse memory in their pool that we hold."""
    frame: Any = sys._getframe(2)
    while frame and frame.f_code.co_name in ("__torch_function__", "handle_torch_function"):
        frame = frame.f_back
    return bool(frame) and str(frame.f_globals.get("__name__")).startswith(_COMPILERS)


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
