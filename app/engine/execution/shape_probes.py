"""Makes a model file's inputs and calls its reference at other sizes, on the meta device, for their shapes alone."""

import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import FrameType
from typing import Any, NamedTuple, NoReturn

import torch

from kernelscope.engine import exceptions
from kernelscope.engine.backends.recorder import LaunchRecorder, recording
from kernelscope.engine.common.nested import map_tensors, tensors_by_name
from kernelscope.engine.common.progress import Monitor
from kernelscope.engine.common.torch_internals import FunctionMode, without_compiler
from kernelscope.engine.execution import stages
from kernelscope.engine.execution.invocation import invoke
from kernelscope.engine.isolation.cuda_emulation import measuring
from kernelscope.engine.isolation.torch_flags import seed_all
from kernelscope.engine.loading.call import Call, State
from kernelscope.engine.loading.case_inputs import make_inputs
from kernelscope.engine.loading.declaration import Built
from kernelscope.engine.loading.plan import Plan

Shapes = dict[str, tuple[int, ...]]
_META = torch.device("meta")
_MOST_CALLS = 2000  # of PyTorch's functions, for all the probes of a kind. They take a few tenths of a second
_MOST_SECONDS = 1.5  # on the CPU, for code that makes real data all the same, as NumPy's does
_KNOWN_PACKAGES = frozenset({"torch", "numpy", *sys.stdlib_module_names})


class Probed(NamedTuple):
    operands: Shapes  # the inputs, and the reference's weights
    results: Shapes  # its outputs and stages


class _Refused(BaseException):
    """Ends a probe. It is no Exception, so that the user's code does not catch it and go on."""


class Probes:
    """Probes of the inputs alone, or of the reference too. They run inside `probing`, and share a budget."""

    def __init__(self, plan: Plan, state: State, with_reference: bool) -> None:
        self._plan, self._state, self._with_reference = plan, state, with_reference
        self._count, self._deadline = _CallCount(), time.thread_time() + _MOST_SECONDS

    @property
    def exhausted(self) -> bool:
        return self._count.calls > _MOST_CALLS or time.thread_time() > self._deadline

    def at(self, sizes: Mapping[str, int]) -> Probed | None:
        """Returns the shapes with these sizes changed, or None if the code does not run so, or not without data."""
        assert self._plan.loaded.resized
        if self.exhausted:
            return None
        try:
            with self._plan.loaded.resized(sizes), measuring(), self._count:
                return self._probe()
        except BaseException as error:
            exceptions.raise_if_fatal(error)
            return None

    def _probe(self) -> Probed:
        seed_all(self._state.seed)
        inputs, keywords = make_inputs(self._plan, _META)
        if not self._with_reference:
            return Probed(_shapes(tensors_by_name(inputs)), {})
        inputs, code = map_tensors(inputs, lambda each: each.to(_META)), self._plan.loaded.op.reference
        with _only_pytorch(), stages.collected() as handed:
            function = code.build() if isinstance(code, Built) else code
            call = Call(function, {}, {name: inputs[name] for name in keywords if name in inputs}, self._state)
            call = call.with_inputs(inputs)
            outputs = invoke(call, self._plan, Monitor()).outputs
        staged = {name: torch.stack(each) if each[1:] else each[0] for name, each in handed.items() if _alike(each)}
        return Probed(_shapes(call.weights() | tensors_by_name(inputs)), _shapes(staged | outputs))


@contextmanager
def probing(plan: Plan) -> Iterator[State]:
    state = State(plan.case.seed or 0, plan.loaded.flags, plan.loaded.sandbox(None).copy())
    with state.applied(), without_compiler():
        yield state


def _shapes(tensors: Mapping[str, torch.Tensor]) -> Shapes:
    return {name: tuple(each.shape) for name, each in tensors.items()}


def _alike(tensors: list[torch.Tensor]) -> bool:
    return len({each.shape for each in tensors}) == 1


def _refuse(*_: Any) -> NoReturn:
    raise _Refused


class _CallCount(FunctionMode):
    calls = 0

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        self.calls += getattr(function, "__name__", "") != "__get__"  # Reading a shape costs nothing.
        return _refuse() if self.calls > _MOST_CALLS else function(*args, **(kwargs or {}))


class _NoPointers(FunctionMode):
    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        module = getattr(function, "__module__", None) or ""
        if function is torch.Tensor.data_ptr or (module.startswith("torch._ops.") and module != "torch._ops.aten"):
            _refuse()
        watch = sys.getprofile()
        sys.setprofile(None)  # PyTorch's own code needs no watching, which would slow it several times.
        try:
            return function(*args, **(kwargs or {}))
        finally:
            sys.setprofile(watch)


@contextmanager
def _only_pytorch() -> Iterator[None]:
    """Refuses kernels, custom ops and extensions, which would take a meta tensor for memory at address 0."""

    def watch(frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call" and (function.__module__ or "torch").partition(".")[0] not in _KNOWN_PACKAGES:
            _refuse()

    if sys.getprofile():  # A profiler of the user's could not be put back.
        _refuse()
    with recording(LaunchRecorder(catch=_refuse)), _NoPointers():
        sys.setprofile(watch)
        try:
            yield
        finally:
            sys.setprofile(None)
