"""Lets code that was written for a GPU run where there is none: "cuda" means the CPU, and the code is not told."""

import linecache
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from types import FrameType, SimpleNamespace
from typing import Any, NoReturn
from unittest.mock import patch

import torch

from kernelscope.engine.common.torch_internals import FunctionMode
from kernelscope.schema.errors import ErrorInfo, RunError
from kernelscope.tracebacks import is_users, locate

_CUDA = torch.device("cuda", 0)
_SEE_REAL_DEVICE = ("torch", "triton", "kernelscope")
_PRODUCTS = (torch.mm, torch.bmm, torch.addmm, torch.baddbmm)
OUR_GAP = "That is a gap in Kernelscope's emulation, and says nothing against the kernel: run it on a GPU."
# Those of an H100, except that there are few multiprocessors, which keeps persistent grids small.
PROPERTIES = SimpleNamespace(
    name="Triton interpreter",
    major=9,
    minor=0,
    multi_processor_count=4,
    total_memory=80 * 2**30,
    warp_size=32,
    max_threads_per_multi_processor=2048,
    shared_memory_per_block=49152,
    shared_memory_per_multiprocessor=233472,
    shared_memory_per_block_optin=232448,
    regs_per_multiprocessor=65536,
    L2_cache_size=50 * 2**20,
)


def not_emulated(what: str, evidence: str = "", line: tuple[str, int] | None = None) -> NoReturn:
    message = " ".join(filter(None, [f"{what} cannot be emulated without a GPU.", evidence, OUR_GAP]))
    raise RunError(ErrorInfo("usage", message, locate(*line) if line else None))


def _without_out_dtype(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Widens the operands of a product in place of its result, which PyTorch can do on a GPU only."""
    dtype = next((each for each in (*args, kwargs.get("out_dtype")) if isinstance(each, torch.dtype)), None)
    operands = [each for key, each in (*enumerate(args), *kwargs.items()) if torch.is_tensor(each) and key != "out"]
    if dtype is None or len(operands) < 2:
        return args, kwargs
    given = operands[-1].dtype
    if operands[-2].dtype != given or dtype not in (given, torch.float32 if given.itemsize == 2 else given):
        raise RuntimeError("out_dtype must be the operands' dtype, or fp32 for fp16 and bf16 operands")

    def widened(value: Any) -> Any:
        return value.to(dtype) if torch.is_tensor(value) else value

    named = {key: each if key == "out" else widened(each) for key, each in kwargs.items() if key != "out_dtype"}
    return tuple(widened(each) for each in args if each is not dtype), named


def _is_cuda(device: Any) -> bool:
    named = isinstance(device, str | torch.device) and str(device).startswith("cuda")
    return named or type(device) is int


def _expects_cuda(frame: FrameType) -> bool:
    """Says whether the code was written for a GPU. Code that never mentions one is told the truth, which is safer."""
    file = frame.f_code.co_filename
    if frame.f_globals.get("__name__", "").partition(".")[0] in _SEE_REAL_DEVICE or not is_users(file):
        return False
    return any("cuda" in line or "get_active_torch_device" in line for line in linecache.getlines(file))


class _Redirect(FunctionMode):
    def __init__(self, to: str) -> None:
        super().__init__()
        self._to = to

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if _is_cuda(kwargs.get("device")):
            kwargs = kwargs | {"device": self._to}
        if kwargs.get("pin_memory"):
            kwargs = kwargs | {"pin_memory": False}
        if function is torch.Tensor.cuda or function is torch.Tensor.pin_memory:
            return args[0]
        if function is torch.Tensor.to and len(args) > 1 and _is_cuda(args[1]):
            args = (args[0], self._to, *args[2:])
        if function in _PRODUCTS:
            args, kwargs = _without_out_dtype(args, kwargs)
        result = function(*args, **kwargs)
        if isinstance(result, torch.device) and not torch.compiler.is_compiling():
            caller = sys._getframe(1)
            while getattr(caller.f_locals.get("function"), "__name__", "") == "__get__" and caller.f_back:
                caller = caller.f_back  # It is another mode, which has only passed the question on.
            if args and isinstance(args[0], torch.Tensor) and _expects_cuda(caller):
                return _CUDA
        return result


class _Stream(nullcontext[None]):
    """A stream or an event. Everything is done in order here, so there is never anything to wait for."""

    cuda_stream = 0

    def __init__(self, *_: Any, **__: Any) -> None:
        super().__init__()

    def synchronize(self, *_: Any) -> None:
        pass

    wait_stream = wait_event = wait = record = synchronize


def _for_users(owner: Any, name: str, stand_in: Callable[..., Any]) -> Any:
    """Patches a function for the user's code only. A library that was told of a GPU would go on to use it."""
    real = getattr(owner, name)

    def either(*arguments: Any, **named: Any) -> Any:
        asked_by_user = not torch.compiler.is_compiling() and _expects_cuda(sys._getframe(1))
        return (stand_in if asked_by_user else real)(*arguments, **named)

    return patch.object(owner, name, either)


class _StandsIn(type):
    """The metaclass of a stand-in for a class of PyTorch's that takes a device. It passes for the real one."""

    real: type
    make: Callable[..., Any]

    def __call__(cls, *arguments: Any, **named: Any) -> Any:
        return (cls.make if _expects_cuda(sys._getframe(1)) else cls.real)(*arguments, **named)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, cls.real)

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls.real, name)


def _class_for_users(owner: Any, name: str, make: Callable[..., Any]) -> Any:
    return patch.object(owner, name, _StandsIn(name, (), {"real": getattr(owner, name), "make": staticmethod(make)}))


def _patches() -> Iterator[Any]:
    answers = {
        "is_available": True,
        "is_bf16_supported": True,
        "device_count": 1,
        "current_device": 0,
        "get_device_name": PROPERTIES.name,
        "get_device_capability": (PROPERTIES.major, PROPERTIES.minor),
        "get_device_properties": PROPERTIES,
        "synchronize": None,
        "set_device": None,
        "current_stream": _Stream(),
        "default_stream": _Stream(),
        "stream": _Stream(),
    }
    for name, answer in answers.items():
        yield _for_users(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    for name in ("range_push", "range_pop", "mark", "range"):
        yield patch.object(torch.cuda.nvtx, name, lambda *_, **__: _Stream())
    for name in ("device", "device_of", "Stream", "Event"):
        yield _class_for_users(torch.cuda, name, _Stream)
    yield _class_for_users(torch.cuda, "CUDAGraph", lambda *_, **__: not_emulated("A CUDA graph"))
    generator = torch.Generator
    yield _class_for_users(torch, "Generator", lambda device="cpu": generator())
    set_default_device, start_autocast = torch.set_default_device, torch.autocast.__init__
    yield patch.object(torch, "set_default_device", lambda to: set_default_device(None if _is_cuda(to) else to))

    def autocast(self: Any, device_type: str, dtype: torch.dtype | None = None, *rest: Any, **named: Any) -> None:
        on_gpu = device_type == "cuda"
        start_autocast(
            self, "cpu" if on_gpu else device_type, dtype or (torch.half if on_gpu else None), *rest, **named
        )

    yield patch.object(torch.autocast, "__init__", autocast)

    register: Any = torch.library.Library.impl

    def impl(library: Any, op: Any, function: Any, dispatch_key: str = "", **named: Any) -> Any:
        """Registers a custom op's CUDA kernel in place of its CPU one, since it is the one under test."""
        moved, key = vars(library).setdefault("_moved_to_cpu", set()), dispatch_key or library.dispatch_key
        caller = sys._getframe(1)
        while caller.f_globals.get("__name__", "").startswith("torch") and caller.f_back:
            caller = caller.f_back
        if key == "CUDA" and is_users(caller.f_code.co_filename):
            moved.add(op)
            return register(library, op, function, "CPU", **named | {"allow_override": True})
        return None if key == "CPU" and op in moved else register(library, op, function, dispatch_key, **named)

    yield patch.object(torch.library.Library, "impl", impl)

    def is_cuda(tensor: torch.Tensor) -> bool:
        return sys._getframe(1).f_globals.get("__name__", "").partition(".")[0] not in _SEE_REAL_DEVICE

    # On the class, since a function mode does not reach inside a custom op.
    yield patch.object(torch.Tensor, "is_cuda", property(is_cuda), create=True)


@contextmanager
def emulating_cuda() -> Iterator[None]:
    """Redirects "cuda" to the CPU for the user's code. Where there is a GPU it does nothing."""
    with ExitStack() as stack:
        if not torch.cuda.is_available():
            for each in (*_patches(), _Redirect("cpu")):
                stack.enter_context(each)
        yield


@contextmanager
def measuring() -> Iterator[None]:
    """Makes new tensors on the meta device, which holds no data, also for code that asks for a GPU."""
    with torch.device("meta"), _Redirect("meta"):
        yield
