"""PyTorch's private names. Any release may drop one, and then only the feature that needs it is lost."""

import pkgutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Any

import torch
from torch.overrides import TorchFunctionMode


def private(name: str, fallback: Any = None) -> Any:
    """Returns what "module:attribute" names, or the fallback if this PyTorch has no such thing."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return fallback


def never_compile(function: Callable[..., Any]) -> None:
    """Keeps torch.compile from compiling a hook of ours after a graph break, where it takes x.device for x.shape."""
    frames = private("torch._C._dynamo:eval_frame")
    with suppress(AttributeError, TypeError):
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


# Under vmap and its kin, a tensor has no storage of its own.
under_functorch: Callable[[], bool] = private("torch._C:_are_functorch_transforms_active", lambda: False)
without_function_modes: Callable[[], AbstractContextManager[None]] = private(
    "torch._C:DisableTorchFunction", nullcontext
)


@contextmanager
def without_modes() -> Iterator[None]:
    """Switches off every dispatch mode and function mode, ours among them."""
    with private("torch.utils._python_dispatch:_disable_current_modes")(), without_function_modes():
        yield


def call_own_kernel(op: Any, device: torch.device, *args: Any, **kwargs: Any) -> Any:
    """Calls the function that an op has for a device. The dispatch modes in force see what that function does."""
    keys = private("torch._C:DispatchKeySet")(getattr(private("torch._C:DispatchKey"), device.type.upper()))
    return op.redispatch(keys, *args, **kwargs)


class FunctionMode(TorchFunctionMode):
    """The base of our function modes."""

    def __init_subclass__(cls) -> None:
        never_compile(cls.__torch_function__)


class _NoDispatchMode:
    def __enter__(self) -> None:
        raise NotImplementedError("this version of PyTorch has no TorchDispatchMode")

    def __exit__(self, *_: object) -> None:
        pass


if TYPE_CHECKING:
    from torch.utils._python_dispatch import TorchDispatchMode
else:
    TorchDispatchMode = private("torch.utils._python_dispatch:TorchDispatchMode", _NoDispatchMode)


class DispatchMode(TorchDispatchMode):
    """The base of our dispatch modes."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise the first op would import the whole compiler.
