"""What the user's code may leave in the process that cannot be undone. An engine that holds any is replaced."""

import sys
import threading
import traceback
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch

from kernelscope.engine.common.torch_internals import private
from kernelscope.schema.formatting import some
from kernelscope.tracebacks import is_users

_DISPATCH_KEYS = ("CPU", "CUDA", "Autograd", "Composite")  # how those begin under which a reference's ops run
_MODE_STACKS = [
    (private("torch.overrides:_get_current_function_mode_stack", list), private("torch.overrides:_pop_mode")),
    tuple(
        private(f"torch.utils._python_dispatch:{name}", list)
        for name in ("_get_current_dispatch_mode_stack", "_pop_mode")
    ),
]
_overrides: weakref.WeakKeyDictionary[Any, list[str]] = weakref.WeakKeyDictionary()  # ops, by torch.library.Library
_irreversible = threading.Event()


def note_irreversible() -> None:
    _irreversible.set()


def exist() -> bool:
    """Says whether the process holds anything that could change the next case's verdict."""
    return bool(_irreversible.is_set() or overridden_ops() or any(map(_runs_users_code, threading.enumerate())))


def overridden_ops() -> str | None:
    """Says why no reference can be trusted, if kernels have been registered for PyTorch's own ops."""
    ops = [op for library, ops in _overrides.items() if getattr(library, "m", True) is not None for op in ops]
    if not ops:
        return None
    return (
        f"torch.library has replaced PyTorch's kernel for {some(ops)}, in the reference too. "
        "Register it only while the candidate runs."
    )


@contextmanager
def watching(unsupported: set[str]) -> Iterator[None]:
    """Notes leftovers, and leaves any mode that the code has entered and not left, which it adds to `unsupported`."""
    register: Any = torch.library.Library.impl

    def impl(library: Any, op: Any, function: Any, dispatch_key: str = "", **named: Any) -> Any:
        key, home = dispatch_key or library.dispatch_key or "Composite", getattr(function, "__globals__", {})
        if (
            library.ns == "aten"
            and key.startswith(_DISPATCH_KEYS)
            and not home.get("__name__", "").startswith("torch.")
        ):
            _overrides.setdefault(library, []).append(str(op))
        return register(library, op, function, dispatch_key, **named)

    depths, inference = [_depth(stack()) for stack, _ in _MODE_STACKS], torch.is_inference_mode_enabled()
    try:
        with patch.object(torch.library.Library, "impl", impl):
            yield
    finally:
        for (stack, pop), depth in zip(_MODE_STACKS, depths, strict=True):
            for _ in range(_depth(stack()) - depth if pop else 0):
                pop()
                unsupported.add("It enters a PyTorch mode and never leaves it, so it ran without. Use a with block.")
        if torch.is_inference_mode_enabled() != inference:
            note_irreversible()


def _depth(modes: list[Any]) -> int:
    # The default device is held as a mode, and is put back with the flags.
    return sum(type(each).__name__ != "DeviceContext" for each in modes)


def _runs_users_code(thread: threading.Thread) -> bool:
    frame = sys._current_frames().get(thread.ident or 0)
    if frame is None or thread in (threading.current_thread(), threading.main_thread()):
        return False
    files = (each.f_code.co_filename for each, _ in traceback.walk_stack(frame))
    return isinstance(thread, threading.Timer) or any(map(is_users, files))
