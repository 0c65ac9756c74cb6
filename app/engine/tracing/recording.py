"""Float64 shadows that put a call on a tape, and that interpret its launches on virtual memory."""

import math
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch

from kernelscope.engine.backends import virtual_memory
from kernelscope.engine.backends.interpretation import InterpretedLaunch
from kernelscope.engine.backends.shadow_launch import NoFloat64, Roundings
from kernelscope.engine.backends.virtual_memory import Abandoned, Array
from kernelscope.engine.common.nested import tensors_in
from kernelscope.engine.common.tensors import whole_storage
from kernelscope.engine.common.torch_internals import named_arguments, without_modes
from kernelscope.engine.float64.jitter import Jitter
from kernelscope.engine.float64.ops import ALLOCATIONS
from kernelscope.engine.float64.shadow_memory import has_shadow
from kernelscope.engine.float64.shadows import Shadows
from kernelscope.engine.tracing.host_code import trace_function
from kernelscope.engine.tracing.source import Syntax
from kernelscope.engine.tracing.tape import Buffer, HostOp, LaunchStep, Tape, View

_MOST_BYTES = 2**30  # of the arrays on one tape
_MOST_ELEMENTS = 2**26  # of one tensor that edited code may make


class TooLarge(BaseException):
    """Says by what factor a case is too large to be recorded."""

    def __init__(self, excess: float) -> None:
        self.excess = excess


class TapedShadows(Shadows):
    def __init__(
        self,
        on_op: Callable[[], None],
        roundings: Roundings,
        interpret: Callable[[LaunchStep], None],
        site: Callable[[], Syntax | None],
        edited: bool,
    ) -> None:
        """`interpret` fills in what a launch leaves behind. `edited` code is kept from doing harm."""
        super().__init__(on_op, Jitter() if edited else None, roundings, kept_casts="none")
        self.tape = Tape()
        self._interpret, self._site, self._edited = interpret, site, edited
        self._buffers: WeakKeyDictionary[torch.UntypedStorage, dict[torch.dtype, Buffer]] = WeakKeyDictionary()
        self._bytes = 0
        self._outliving: set[Buffer] = set()

    def name(self, name: str, tensor: torch.Tensor, outlives: bool = False) -> None:
        """Names an input. One that `outlives` the call, as a weight does, is never changed by edited code."""
        if _is_taped(tensor):
            buffer = self.view(tensor).buffer
            buffer.name = buffer.name or name
            self._outliving |= {buffer} if outlives and self._edited else set()

    def view(self, tensor: torch.Tensor, origin: str = "given") -> View:
        if not _is_taped(tensor):
            if tensor.numel():
                raise NoFloat64("it works on complex, sparse or nested tensors")
            return View(Buffer(np.zeros(0), tensor.dtype, origin), tuple(tensor.shape), tuple(tensor.stride()), 0)
        known = self._buffers.setdefault(tensor.untyped_storage(), {})
        if is_new := tensor.dtype not in known:
            site = None if origin == "given" else self._site()
            known[tensor.dtype] = Buffer(self._snapshot(tensor), tensor.dtype, origin, site)
        view = View(known[tensor.dtype], tuple(tensor.shape), tuple(tensor.stride()), int(tensor.storage_offset()))
        if is_new:
            view.buffer.first_view = view
            self.tape.given += [view.buffer] if origin == "given" else []
        return view

    def catch(self, launch: InterpretedLaunch) -> None:
        with trace_function(None), self.launching(launch.tensors) as shadows:
            views = [self.view(each.detach()) for each in launch.tensors]
            buffers = list(dict.fromkeys(each.buffer for each in views))
            addresses = [
                virtual_memory.address(buffers.index(each.buffer), each.offset * each.buffer.values.itemsize)
                for each in views
            ]
            step = LaunchStep(launch, buffers, views, addresses, self._site(), {each: each.values for each in buffers})
            self._interpret(step)
            self._refuse_if_outliving(list(step.after))
            self.tape.steps.append(step)
            for buffer, shadow in dict(zip((each.buffer for each in views), shadows, strict=True)).items():
                if buffer in step.after:
                    buffer.values = self._counted(step.after[buffer])
                    whole_storage(shadow, shadow.dtype).copy_(torch.from_numpy(buffer.values))

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        sizes = (
            each for parameter, each in zip(op._schema.arguments, args, strict=False) if parameter.name != "stride"
        )
        if self._edited and any(_elements(each) > _MOST_ELEMENTS for each in sizes):
            raise Abandoned
        made = super().__torch_dispatch__(op, types, args, kwargs)
        if op.overloadpacket.__name__ in ALLOCATIONS and _is_taped(made):
            with without_modes():  # Otherwise two runs would differ wherever neither writes.
                shadow = self.memory.shadow_of(whole := whole_storage(made, made.dtype))
                shadow.fill_(torch.nan if made.is_floating_point() else virtual_memory.UNWRITTEN_INTEGER)
                whole.copy_(shadow)
                self.view(made, "allocated")
        return made

    def _twice(self, op: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        named = named_arguments(op, args, kwargs)
        operands = tensors_in(list(named.values()))
        written = tensors_in([named.get(each.name) for each in op._schema.arguments if each.is_write])
        views = {id(each): self.view(each) for each in operands}
        step = HostOp(
            op,
            {key: _with_views(value, views) for key, value in named.items()},
            len(args),
            self._site(),
            {each.buffer: each.buffer.values for each in views.values()},
            changed=[views[id(each)] for each in written],
        )
        self._refuse_if_outliving([each.buffer for each in step.changed])
        if self._edited and any(each.is_cuda and not each.is_floating_point() for each in operands):
            # An index that is out of range raises on the CPU, where on a GPU it would end the process's context.
            step.call({buffer: torch.from_numpy(values.copy()) for buffer, values in step.before.items()})
        result = super()._twice(op, name, args, kwargs)
        for tensor in filter(_is_taped, written):
            self.view(tensor).buffer.values = self._snapshot(tensor)
        step.results = [self.view(each, "computed") if _is_taped(each) else None for each in tensors_in(result)]
        step.after = {each.buffer: each.buffer.values for each in (*step.changed, *filter(None, step.results))}
        self.tape.steps.append(step)
        return result

    def _refuse_if_outliving(self, written: list[Buffer]) -> None:
        if self._outliving.intersection(written):
            raise Abandoned

    def _snapshot(self, tensor: torch.Tensor) -> Array:
        shadow = self.memory.shadow_of(whole_storage(tensor, tensor.dtype))
        return self._counted(shadow.to("cpu", copy=True).numpy())

    def _counted(self, array: Array) -> Array:
        self._bytes += array.nbytes
        if self._bytes > _MOST_BYTES:
            raise TooLarge(4)
        return array


def _is_taped(tensor: torch.Tensor) -> bool:
    return has_shadow(tensor) and not tensor.is_complex()


def _with_views(value: Any, views: dict[int, View]) -> Any:
    if type(value) in (list, tuple):
        return [_with_views(each, views) for each in value]
    return views[id(value)] if isinstance(value, torch.Tensor) else value


def _elements(argument: Any) -> int:
    """Returns how many elements a tensor would have, if this were its shape."""
    is_shape = type(argument) in (list, tuple) and all(type(each) is int for each in argument)
    return math.prod(argument) if is_shape else 0
