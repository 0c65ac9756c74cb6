"""Runs a call in float64, with no change to its code.

The code runs as it is written, and every PyTorch op is done a second time on float64 shadows of its storages. So
casts, dtype assertions, `finfo`, default epsilons, random draws and captured weights all behave as usual. Kernels are
launched on the shadows alone.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from kernelscope.engine.backends.shadow_launch import Line, NoFloat64, Roundings, note_rounding, running_line
from kernelscope.engine.common.nested import tensors_in
from kernelscope.engine.common.tensors import whole_storage
from kernelscope.engine.common.torch_internals import (
    DispatchMode,
    call_own_kernel,
    named_arguments,
    without_function_modes,
    without_modes,
)
from kernelscope.engine.float64.choice_ops import Choice, kind_of, operand_key
from kernelscope.engine.float64.jitter import Jitter
from kernelscope.engine.float64.ops import (
    ALLOCATIONS,
    MOVES,
    Workload,
    draws_numbers,
    is_product,
    takes_only_a_shape,
    written_arguments,
)
from kernelscope.engine.float64.shadow_memory import ShadowMemory, float64, has_shadow
from kernelscope.schema.dtypes import short_name

_keep_rounding: list[None] = []


def rounded(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Returns `tensor.to(dtype)`, for a reference whose contract includes that rounding: the truth keeps it too."""
    _keep_rounding.append(None)
    try:
        return tensor.to(dtype, copy=True)
    finally:
        _keep_rounding.pop()


class Shadows(DispatchMode):
    def __init__(
        self, on_op: Callable[[], None], jitter: Jitter | None, roundings: Roundings, kept_casts: str = "declared"
    ) -> None:
        """`kept_casts` is "none", "all", or "declared" for those that are written with `rounded`."""
        super().__init__()
        self._on_op, self._jitter, self._kept_casts = on_op, jitter or Jitter(), kept_casts
        self.memory = ShadowMemory(self._jitter, watchful=jitter is None and not roundings.by_line)
        self.roundings, self.work = roundings, Workload()
        self.lines: dict[Line, str] = {}
        self.launched = False
        self.replaced: str | None = None  # code that ran in another form, of which the run therefore says nothing

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        self._on_op()
        kwargs, name = kwargs or {}, op.overloadpacket.__name__.rstrip("_")
        if op.namespace in ("prim", "profiler"):
            return op(*args, **kwargs)
        if torch.is_inference_mode_enabled() or op.namespace != "aten":
            with self:  # Without autograd, ops that are made of others arrive whole, and some pass for views.
                if (result := op.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        if op.namespace != "aten":
            device = next((each.device for each in tensors_in([args, kwargs])), torch.device("cpu"))
            with self:
                return call_own_kernel(op, device, *args, **kwargs)
        if op.is_view or torch.Tag.inplace_view in op.tags or name in ("set", "record_stream"):
            return op(*args, **kwargs)
        if name in ALLOCATIONS:
            self.memory.allocated(made := op(*args, **kwargs))
            return made
        with without_function_modes():  # In a backward pass they are still on, and would handle our own ops too.
            return self._twice(op, name, args, kwargs)

    @contextmanager
    def launching(self, tensors: Sequence[torch.Tensor]) -> Iterator[list[torch.Tensor]]:
        with without_modes(), torch.no_grad():
            self.launched = True
            shadows = [self.memory.about_to_write(each.detach()) for each in tensors]
            self.work.note_unseen(list(tensors))
            sources = self.memory.sources_of(tensors)
            stored = {(each.untyped_storage(), each.dtype): each for each in tensors if has_shadow(each)}.values()
            wholes = [whole_storage(each, each.dtype) for each in stored]
            pairs = [(each, self.memory.shadow_of(each)) for each in wholes]
            for real, shadow in pairs if self.roundings.operands else ():
                shadow.copy_(shadow.to(real.dtype))
            before = [shadow.clone() for _, shadow in pairs]
            yield shadows
            for (real, shadow), old in zip(pairs, before, strict=True):
                self._write_back(real, shadow, old, sources)

    def _write_back(self, real: torch.Tensor, shadow: torch.Tensor, old: torch.Tensor, sources: int) -> None:
        """Gives host code the kernel's results. What it only read stays as it is, since a shadow may be jittered."""
        bits = getattr(torch, f"int{8 * shadow.element_size()}")
        if not (changed := shadow.view(bits) != old.view(bits)).any():
            return
        real_bits = real.view(getattr(torch, f"int{8 * real.element_size()}"))
        real_bits.copy_(torch.where(changed, shadow.to(real.dtype).view(real_bits.dtype), real_bits))
        if real.is_floating_point() and real.element_size() > 1:
            self._jitter.result(shadow, real.dtype)
            if self.roundings.operands:
                shadow.copy_(shadow.to(real.dtype))
        self.memory.keep(real, shadow, sources, in_place=True)

    def _twice(self, op: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        named = named_arguments(op, args, kwargs)
        changes = written_arguments(op, named)
        written = tensors_in([named[key] for key in changes])
        shape_only = takes_only_a_shape(name)
        for tensor in written:
            self.memory.about_to_write(tensor)
        shadowed = {key: self._to_float64(value, name, shape_only) for key, value in named.items()}
        sources = 0 if shape_only else self.memory.sources_of(tensors_in(list(named.values())))
        real = op(*args, **kwargs)
        if draws_numbers(op, named):
            self.work.random = True
            for tensor in filter(has_shadow, written):
                self.memory.keep(tensor, self.memory.shadow_of(tensor).copy_(tensor), sources, in_place=True)
            return real
        if name == "_fused_rms_norm" and shadowed.get("eps") is None and named["input"].dtype != torch.float64:
            shadowed["eps"] = torch.finfo(torch.float32).eps
        if "state_steps" in named:  # Fused optimizers read these as fp32, whatever they are.
            shadowed |= {key: named[key] for key in ("state_steps", "lr", "grad_scale", "found_inf") if key in named}
        if "half_to_float" in shadowed:
            shadowed["half_to_float"] = False
        if is_product(name):
            shadowed = self._jitter.factors(name, shadowed)
        compute = partial(in_float64, op, positional=len(args))
        kind = kind_of(name, named)
        shadow = (
            self._choose(Choice(kind, name, shadowed, compute, operand_key(name) in changes))
            if kind
            else compute(shadowed)
        )
        if name == "_local_scalar_dense" and isinstance(real, float):
            return shadow
        self.work.note(name, named, real)
        # Ops on lists of tensors change them in place, and return nothing.
        mutated = [shadowed[key] for key in changes]
        results = dict(zip(map(id, written), zip(written, tensors_in(mutated), strict=True), strict=True))
        results |= {id(each): (each, twin) for each, twin in zip(tensors_in(real), tensors_in(shadow), strict=True)}
        operands = tensors_in(list(named.values()))
        from_floats = any(each.is_floating_point() for each in operands)
        for index, (made, twin) in enumerate(results.values()):
            if made.shape != twin.shape:
                raise NoFloat64("a shape in it depends on how its values round")
            if has_shadow(made):
                if (from_floats or kind) and not (made.is_floating_point() or made.is_complex()):
                    made.copy_(twin)  # Indices and masks decide shapes and branches, which must be the shadows'.
                if made.is_floating_point() and made.element_size() == 1:
                    self._quantise(name, operands, made, twin)
                else:
                    self._round_or_jitter(name, made, twin)
                if not (index or shape_only):
                    self._jitter.first_result(operands, made, twin)
                self.memory.keep(made, twin, sources, in_place=any(made is each for each in written))
        return real

    def _choose(self, choice: Choice) -> Any:
        self.work.choices.add(choice.kind)
        return self._jitter.chooser.choose(choice)

    def _quantise(self, name: str, operands: list[torch.Tensor], real: torch.Tensor, shadow: torch.Tensor) -> None:
        """Rounds to fp8, which is always part of the contract. The real bits follow, as they may be read as bytes."""

        def round_shadow(arguments: dict[str, torch.Tensor]) -> torch.Tensor:
            return shadow.copy_(arguments["self"].to(real.dtype))

        if any(each.is_floating_point() and each.element_size() > 1 for each in operands):
            real.copy_(self._choose(Choice("rounding", f"{name} to fp8", {"self": shadow}, round_shadow)))
        else:
            round_shadow({"self": shadow})

    def _to_float64(self, value: Any, name: str, shape_only: bool) -> Any:
        if type(value) in (list, tuple):
            return type(value)(self._to_float64(each, name, shape_only) for each in value)
        if isinstance(value, torch.dtype):
            return float64(value)
        if not isinstance(value, torch.Tensor):
            return value
        shadow = self.memory.shadow_of(value) if shape_only else self.memory.read(value)
        return shadow.copy_(shadow.to(value.dtype)) if self._rounds_operands(name, value) else shadow

    def _rounds_operands(self, name: str, tensor: torch.Tensor) -> bool:
        return self.roundings.operands and is_product(name) and tensor.is_floating_point() and 0 not in tensor.stride()

    def _round_or_jitter(self, name: str, real: torch.Tensor, shadow: torch.Tensor) -> None:
        if not real.is_floating_point():
            return
        self.work.keeps_rounding |= bool(_keep_rounding)
        declared = bool(_keep_rounding) and self._kept_casts != "none"
        kept = declared or (self._kept_casts == "all" and name == "_to_copy")
        if kept or self._rounds_operands(name, real) or self._is_chosen(name, real.dtype):
            shadow.copy_(shadow.to(real.dtype))
        elif name not in MOVES:
            self._jitter.result(shadow, real.dtype)
        elif name in ("_to_copy", "copy"):
            self._jitter.cast(shadow, real.dtype)

    def _is_chosen(self, name: str, dtype: torch.dtype) -> bool:
        if not self.roundings.by_line or dtype == torch.float64:
            return False
        if (self.roundings.casts_only or name in MOVES) and name not in ("_to_copy", "copy"):
            return False
        note_rounding(self.lines, line := running_line(within="call_under"), short_name(dtype))
        return self.roundings.everything or line in self.roundings.lines


@contextmanager
def _default_float64() -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def _scaled_mm(named: dict[str, Any]) -> torch.Tensor:
    """Multiplies matrices with a scale for each tensor or row, which PyTorch does in fp8 only."""
    product: torch.Tensor = (named["self"] * named["scale_a"]) @ (named["mat2"] * named["scale_b"])
    return product if named.get("bias") is None else product + named["bias"]


def in_float64(op: Any, named: dict[str, Any], positional: int) -> Any:
    names = list(named)
    try:
        with _default_float64():
            if op.name() == "aten::_scaled_mm":
                return _scaled_mm(named)
            return op(*(named[key] for key in names[:positional]), **{key: named[key] for key in names[positional:]})
    except torch.OutOfMemoryError:
        raise
    except (RuntimeError, IndexError) as error:
        raise NoFloat64(f"{op.name()} does not run in float64 ({str(error).splitlines()[0]})") from None
