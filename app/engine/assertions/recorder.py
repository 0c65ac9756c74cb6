"""Watches a run of a test: PyTorch's ops, kernel launches, backward passes and Python calls."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any, NamedTuple

import torch

from kernelscope.engine.assertions import frames
from kernelscope.engine.assertions.builder import Builder
from kernelscope.engine.assertions.graph import Slot, Use
from kernelscope.engine.backends import machine
from kernelscope.engine.common.nested import tensors_in
from kernelscope.engine.common.templates import Template
from kernelscope.engine.common.tensors import whole_storage
from kernelscope.engine.common.torch_internals import DispatchMode, FunctionMode, named_arguments, without_modes
from kernelscope.engine.execution.gradients import leaves_behind
from kernelscope.engine.float64.ops import (
    ALLOCATIONS,
    MOVES,
    draws_numbers,
    takes_only_a_shape,
    written_arguments,
)
from kernelscope.engine.float64.shadow_memory import has_shadow
from kernelscope.engine.tracing.host_code import trace_function

OnReturn = Callable[[Any, bool], None]  # is given what a frame returns, and whether an exception has passed through it
_OVERWRITES = ("zero", "fill", "copy")
_FORM = ("size", "shape", "stride", "dim", "dim0", "dim1", "dims", "normalized_shape", "end")
_TO_ARRAYS = {torch.Tensor.numpy, torch.Tensor.__array__}
_TO_NUMBERS = {torch.Tensor.tolist, torch.Tensor.item, torch.Tensor.__float__}
_BACKWARDS = {torch.Tensor.backward, torch.autograd.backward, torch.autograd.grad}


class Export(NamedTuple):
    """A tensor whose values have left PyTorch, as an array or as numbers."""

    slot: Slot
    position: int
    tensor: torch.Tensor
    as_numbers: bool


class Recorder:
    def __init__(self, on_frame: Callable[[FrameType], OnReturn | None]) -> None:
        """`on_frame` is shown each Python call, and takes it for an assertion by returning something."""
        self.builder = Builder()
        self.exports: list[Export] = []
        self._on_frame = on_frame
        self._assertions_open = 0
        self._paused = self._launched = False

    @contextmanager
    def active(self) -> Iterator[None]:
        with ExitStack() as stack:
            # On a GPU the backward pass would run on another thread, whose calls would go unseen.
            stack.enter_context(torch.autograd.set_multithreading_enabled(False))
            stack.enter_context(machine.hooks_installed(callers_own=True))
            stack.enter_context(machine.launches_passed_to(self._launch))
            for context in (_Functions(self._function), _Ops(self._op), trace_function(self._trace)):
                stack.enter_context(context)
            yield

    @contextmanager
    def paused(self) -> Iterator[None]:
        before, self._paused = self._paused, True
        try:
            with without_modes():
                yield
        finally:
            self._paused = before

    def _op(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._paused or op.namespace in ("prim", "profiler"):
            return op(*args, **kwargs)
        with self.paused():
            name, named = op.overloadpacket.__name__.rstrip("_"), named_arguments(op, args, kwargs)
            written = tensors_in([named[key] for key in written_arguments(op, named)])
            overwrites = name in _OVERWRITES and bool(written) and _is_all_of_its_storage(written[0])
            step = self.builder.step("op", name, op, args, kwargs)
            if step.uses and isinstance(first := step.uses[0], Use) and (overwrites or takes_only_a_shape(name)):
                step.uses[0] = first._replace(shape_only=True)
            self._launched = False
            made = tensors_in(result := op(*args, **kwargs))
            if draws_numbers(op, named):
                self._spoil_open_calls()
                for tensor in filter(has_shadow, made or written):
                    self.builder.add_constant(tensor)
                return result
            if overwrites:
                self.builder.forget(written[0])
            step.kind = "launch" if self._launched else "op"
            step.numbers = _numbers([each for key, each in named.items() if key not in _FORM])
            self.builder.add(step, made, written)
            is_float = any(each.is_floating_point() for each in (*made, *written))
            step.computes = is_float and bool(step.reads) and name not in MOVES
            if name in ALLOCATIONS and step.made:
                # It may hold the first run's result, and then a launch that wrote the same would seem to write nothing.
                whole_storage(made[0], torch.uint8).fill_(0xFF if made[0].is_floating_point() else 0)
                next(iter(step.made)).memory.untouched = True
            return result

    def _launch(self, name: str, launch: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._launched = True
        if self._paused:
            return launch(*args, **kwargs)
        with self.paused(), trace_function(None):
            step = self.builder.step("launch", name, launch, args, kwargs)
            tensors = [each for each in Template.of((args, kwargs))[1].values() if has_shadow(each)]
            before = [whole_storage(each, torch.uint8).clone() for each in tensors]
            result = launch(*args, **kwargs)
            written = [
                each
                for each, old in zip(tensors, before, strict=True)
                if ((slot := self.builder.known_slot(each)) and slot.memory.untouched)
                or not torch.equal(old, whole_storage(each, torch.uint8))
            ]
            step.computes = True
            self.builder.add(step, [], written)
            return result

    def _function(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._paused:
            return function(*args, **kwargs)
        if function in _BACKWARDS:
            return self._backward(function, args, kwargs)
        if function in _TO_ARRAYS or (function in _TO_NUMBERS and not self._assertions_open):
            with self.paused():
                if slot := self.builder.slot_of(args[0]):
                    self.exports.append(Export(slot, self.builder.position, args[0].detach(), function in _TO_NUMBERS))
        if function is not torch.nn.functional.scaled_dot_product_attention:
            return function(*args, **kwargs)
        # Its fused ops have no float64 form, and only the function has another.
        on_return, result = self._begin_call(function.__name__, frames.FrameCall(function, args, kwargs)), None
        try:
            result = function(*args, **kwargs)
            return result
        finally:
            on_return(result, result is None)

    def _backward(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with self.paused():
            given = inspect.signature(function).bind(*args, **kwargs).arguments
            roots = tensors_in(next(iter(given.values())))
            upstream = next((given[key] for key in ("gradient", "grad_tensors", "grad_outputs") if key in given), None)
            sources = tensors_in(given.get("inputs")) or leaves_behind(roots)
            step = self.builder.step("backward", "backward", function, (roots, upstream), {})
            step.sources = [(self.builder.known_slot(each), each) for each in sources]
        self._spoil_open_calls()  # It adds to the gradients of tensors that outlive them.
        self.builder.begin(step)
        found: Any = []
        try:
            result = function(*args, **kwargs)
            found = result if function is torch.autograd.grad else [each.grad for each in sources]
            return result
        finally:
            with self.paused():
                self.builder.end(step, found)

    def _trace(self, frame: FrameType, *_: Any) -> Any:
        if self._paused or not (on_return := self._assertion(frame) or self._call(frame)):
            return None
        frame.f_trace_lines, raised = False, False

        def within(frame: FrameType, event: str, value: Any) -> Any:
            nonlocal raised
            raised |= event == "exception" and not issubclass(value[0], StopIteration)
            if event == "return":
                on_return(value, raised)
            return within

        return within

    def _assertion(self, frame: FrameType) -> OnReturn | None:
        if (on_return := self._on_frame(frame)) is None:
            return None
        self._assertions_open += 1

        def close(value: Any, raised: bool) -> None:
            self._assertions_open -= 1
            on_return(value, raised)

        return close

    def _call(self, frame: FrameType) -> OnReturn | None:
        if not frames.is_followed(frame.f_code) or not frames.can_repeat(call := frames.call_of(frame)):
            return None
        return self._begin_call(frames.name_of(frame), call)

    def _begin_call(self, name: str, call: frames.FrameCall) -> OnReturn:
        with self.paused():
            step = self.builder.step("call", name, *call)
            step.numbers = _numbers([*call.args, *call.kwargs.values()])
            given = Template.of((call.args, call.kwargs))[1].values()
        self.builder.begin(step)

        def end(value: Any, raised: bool) -> None:
            step.is_repeatable &= value is not None or not raised
            with self.paused():
                self.builder.end(step, [*Template.of(value)[1].values(), *given] if step.parts else [])

        return end

    def _spoil_open_calls(self) -> None:
        for call in self.builder.open_calls:
            call.is_repeatable = False


class _Ops(DispatchMode):
    def __init__(self, handle: Callable[..., Any]) -> None:
        super().__init__()
        self._handle = handle

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        return self._handle(op, args, kwargs or {})


class _Functions(FunctionMode):
    def __init__(self, handle: Callable[..., Any]) -> None:
        super().__init__()
        self._handle = handle

    def __torch_function__(self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        return self._handle(function, args, kwargs or {})


def _is_all_of_its_storage(tensor: torch.Tensor) -> bool:
    return has_shadow(tensor) and tensor.is_contiguous() and tensor.nbytes == tensor.untyped_storage().nbytes()


def _numbers(arguments: list[Any]) -> tuple[float, ...]:
    return tuple(each for each in arguments if type(each) in (int, float))
