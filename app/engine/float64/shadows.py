"""Runs a reference in float64, with no change to its code.

The reference runs as it is written, and every PyTorch op is done a second time on float64 shadows of its storages. So
casts, dtype assertions, `finfo`, default epsilons, random draws and captured weights all behave as usual.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import torch

from kernelscope.engine.common.nested import tensors_in
from kernelscope.engine.common.tensors import is_plain, view_like, whole_storage
from kernelscope.engine.common.torch_internals import DispatchMode, FunctionMode
from kernelscope.engine.float64.jitter import Jitter

# Ops that only move or choose values. Their results get no jitter, so that `x == x.max()` stays true.
_MOVES = """
    _to_copy clone copy cat stack index index_select index_put index_copy index_fill gather scatter embedding take
    masked_fill masked_select masked_scatter where flip roll repeat repeat_interleave tril triu constant_pad_nd fill
    zero max min amax amin aminmax maximum minimum fmax fmin cummax cummin sort topk median kthvalue mode clamp
    clamp_min clamp_max hardtanh relu abs neg sign sgn copysign floor ceil round trunc nan_to_num threshold
    threshold_backward full full_like zeros zeros_like ones ones_like new_full new_zeros new_ones scalar_tensor eye
    lift_fresh_copy _unsafe_view _unsafe_index _index_put_impl slice_backward select_backward slice_scatter
    select_scatter diag_embed max_pool2d_with_indices max_pool3d_with_indices adaptive_max_pool2d pixel_shuffle
    im2col reflection_pad2d replication_pad2d upsample_nearest2d
"""
MOVES = frozenset(_MOVES.split())
_UNINITIALISED = frozenset(["empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"])
MATMULS = frozenset(["mm", "bmm", "addmm", "baddbmm", "addbmm", "mv", "addmv", "dot", "_addmm_activation"])
_ESCAPES = {torch.Tensor.data_ptr, torch.Tensor.numpy, torch.Tensor.__array__, torch.Tensor.__dlpack__}
_OUTSIDE_PYTORCH = "the reference runs code outside PyTorch, such as a kernel of its own"
_keep_rounding: list[None] = []


class NoTruth(BaseException):
    """Says why there is no truth. It is no Exception, so that the reference cannot swallow it."""


def rounded(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Returns `tensor.to(dtype)`, for a reference whose contract includes that rounding: the truth keeps it too."""
    _keep_rounding.append(None)
    try:
        return tensor.to(dtype, copy=True)
    finally:
        _keep_rounding.pop()


class RefuseEscapes(FunctionMode):
    """Gives up when a tensor leaves PyTorch, since its shadow stays behind."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if function in _ESCAPES and args[0].is_floating_point():
            raise NoTruth(_OUTSIDE_PYTORCH)
        return function(*args, **(kwargs or {}))


class Shadows(DispatchMode):
    def __init__(self, jitter: Jitter, on_op: Callable[[], None]) -> None:
        super().__init__()
        self._jitter, self._on_op = jitter, on_op
        self._shadows: WeakKeyDictionary[torch.UntypedStorage, dict[torch.dtype, torch.UntypedStorage]]
        self._shadows = WeakKeyDictionary()
        self._uninitialised: WeakSet[torch.UntypedStorage] = WeakSet()
        self.longest_sum, self.matmuls, self.computed, self.random = 1, 0, False, False
        self.dtypes: set[torch.dtype] = set()

    def result(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.numel() and is_plain(tensor) and tensor.untyped_storage() in self._uninitialised:
            raise NoTruth(_OUTSIDE_PYTORCH)
        return self._shadow_of(tensor.detach())

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        self._on_op()
        kwargs, name = kwargs or {}, op.overloadpacket.__name__.rstrip("_")
        if op.namespace not in ("aten", "prim", "profiler"):
            raise NoTruth(f"the reference calls {op.name()}, which is not one of PyTorch's own ops")
        if (
            op.namespace != "aten"
            or op.is_view
            or torch.Tag.inplace_view in op.tags
            or name in ("set", "record_stream")
        ):
            return op(*args, **kwargs)
        if name in _UNINITIALISED:
            made = op(*args, **kwargs)
            self._uninitialised.add(made.untyped_storage())
            return made
        named = dict(zip((each.name for each in op._schema.arguments), args, strict=False)) | kwargs
        written = tensors_in([named.get(each.name) for each in op._schema.arguments if each.is_write])
        shape_only = name.endswith("_like") or name.startswith("new_")
        for tensor in filter(is_plain, written):
            self._shadow_of(tensor)  # The shadow must exist before the real op overwrites the tensor.
            self._uninitialised.discard(tensor.untyped_storage())
        shadowed = {key: self._to_float64(value, shape_only) for key, value in named.items()}
        real = op(*args, **kwargs)
        if torch.Tag.nondeterministic_seeded in op.tags:
            self.random = True
            for tensor in written:
                self._shadow_of(tensor).copy_(tensor)
            return real
        if name == "_fused_rms_norm" and shadowed.get("eps") is None and named["input"].dtype != torch.float64:
            shadowed["eps"] = torch.finfo(torch.float32).eps
        if "half_to_float" in shadowed:
            shadowed["half_to_float"] = False
        shadow = _in_float64(op, shadowed, len(args))
        if name == "_local_scalar_dense" and isinstance(real, float):
            return shadow
        self._record_op(name, named, real)
        for made, shadow_result in zip(tensors_in(real), tensors_in(shadow), strict=True):
            self._store_shadow(made, shadow_result, exact=name in MOVES, in_place=any(made is each for each in written))
        return real

    def _to_float64(self, value: Any, shape_only: bool) -> Any:
        if type(value) in (list, tuple):
            return type(value)(self._to_float64(each, shape_only) for each in value)
        if isinstance(value, torch.dtype):
            return _float64(value)
        if not isinstance(value, torch.Tensor):
            return value
        if not shape_only and value.numel() and is_plain(value) and value.untyped_storage() in self._uninitialised:
            raise NoTruth(_OUTSIDE_PYTORCH)  # No op of PyTorch's has written it.
        return self._shadow_of(value)

    def _shadow_of(self, tensor: torch.Tensor) -> torch.Tensor:
        """Returns a tensor's shadow. A storage that has none yet, or none in this dtype, is exact as it stands."""
        dtype = _float64(tensor.dtype)
        if not is_plain(tensor) or not tensor.numel():
            return tensor.to(dtype)
        known = self._shadows.setdefault(tensor.untyped_storage(), {})
        if tensor.dtype not in known:
            values = whole_storage(tensor, tensor.dtype).to(dtype, copy=True)
            if tensor.is_floating_point() and tensor.element_size() > 1:
                self.dtypes.add(tensor.dtype)
                self._jitter.input(values)
            known[tensor.dtype] = values.untyped_storage()
        return view_like(tensor, known[tensor.dtype], dtype)

    def _store_shadow(self, real: torch.Tensor, shadow: torch.Tensor, exact: bool, in_place: bool) -> None:
        if real.shape != shadow.shape:
            raise NoTruth("a shape in the reference depends on how its values round")
        if not (is_plain(real) and real.numel()):
            return
        if real.is_floating_point():
            self.dtypes.add(real.dtype)
            if real.element_size() == 1 or _keep_rounding:  # Quantising is always part of the contract.
                shadow.copy_(shadow.to(real.dtype))
            elif not exact:
                self.computed = True
                self._jitter.result(shadow)
        storage = real.untyped_storage()
        fits = (shadow.stride(), shadow.storage_offset(), shadow.dtype) == (
            real.stride(),
            real.storage_offset(),
            _float64(real.dtype),
        )
        if not (fits or in_place):
            buffer = shadow.new_zeros(storage.nbytes() // real.element_size(), dtype=_float64(real.dtype))
            shadow = view_like(real, buffer.untyped_storage(), buffer.dtype).copy_(shadow)
        self._shadows[storage] = {real.dtype: shadow.untyped_storage()}  # A shadow in another dtype is now stale.

    def _record_op(self, name: str, named: dict[str, Any], real: Any) -> None:
        """Notes how long an op's sums are, and counts matrix products."""
        given = [each for each in tensors_in(list(named.values())) if each.is_floating_point() and each.numel()]
        made = [each for each in tensors_in(real) if each.numel()]
        if name in MOVES or not (given and made):
            return
        length = max(each.numel() for each in given) // min(each.numel() for each in made)
        if name in MATMULS:
            length = given[-2].shape[-1] if len(given) > 1 else 1
        elif name == "convolution":
            length = math.prod(named["weight"].shape[1:])
        elif name == "convolution_backward":
            length = given[0].numel() // given[0].shape[1]
        elif isinstance(named.get("dim"), int) and given[0].dim():
            length = max(length, given[0].shape[named["dim"]])
        self.matmuls += name in MATMULS or name.startswith("convolution")
        self.longest_sum = max(self.longest_sum, length)


def _float64(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype.is_floating_point else torch.complex128 if dtype.is_complex else dtype


@contextmanager
def _default_float64() -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def _in_float64(op: Any, named: dict[str, Any], positional: int) -> Any:
    names = list(named)
    try:
        with _default_float64():
            return op(*(named[key] for key in names[:positional]), **{key: named[key] for key in names[positional:]})
    except torch.OutOfMemoryError:
        raise
    except (RuntimeError, IndexError) as error:
        raise NoTruth(f"{op.name()} does not run in float64 ({str(error).splitlines()[0]})") from None
