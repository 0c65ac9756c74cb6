"""PyTorch's private names. Any release may drop one, and then only the feature that needs it is lost."""

import pkgutil
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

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


@contextmanager
def without_compiler() -> Iterator[None]:
    """Runs compiled code as it is written, and keeps ops on the meta device from importing the compiler."""
    if "torch._dynamo" in sys.modules:
        with torch.compiler.set_stance("force_eager"):
            yield
        return

    # Such an op asks for a copy of itself that is hidden from the compiler, and imports that, for a second, to make it.
    def look_up(owner: Any, name: str, *default: Any) -> Any:
        return owner if name == "__dynamo_disable" else getattr(owner, name, *default)

    wrappers = private("torch:_compile")
    with patch.object(wrappers, "getattr", look_up, create=True) if wrappers else nullcontext():
        yield


def named_arguments(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    return dict(zip((each.name for each in op._schema.arguments), args, strict=False)) | kwargs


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
