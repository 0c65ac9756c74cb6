"""Watches the kernels that torch.compile's Inductor has generated, in the modules that call them."""

import linecache
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from kernelscope.engine.backends.hooks import Hooks
from kernelscope.schema.errors import Location
from kernelscope.tracebacks import locate

# Is given a kernel's name, its definition, a function that launches it, and the launch's arguments.
Receiver = Callable[[str, Location, Callable[[], Any], tuple[Any, ...]], Any]
_DEFINITION = re.compile(r"(\w+) = async_compile\.\w+\(")


def definitions() -> Iterator[tuple[Any, str, Location]]:
    """Yields each generated kernel's module, name and place, oldest first."""
    cache = getattr(sys.modules.get("torch._inductor.codecache"), "PyCodeCache", None)
    for module in dict.fromkeys(getattr(cache, "modules", ())):
        for line, text in enumerate(linecache.getlines(module.__file__) if hasattr(module, "call") else (), 1):
            if (found := _DEFINITION.match(text)) and hasattr(module, found[1]):
                yield module, found[1], locate(module.__file__, line)


@contextmanager
def kernels_passed_to(receiver: Receiver) -> Iterator[None]:
    with Hooks() as hooks:
        for module, name, location in definitions():
            hooks.set(module, name, _Watched(getattr(module, name), name, location, receiver))
        yield


@contextmanager
def noting_compiled_code(note: Callable[[], None]) -> Iterator[None]:
    """Calls `note` whenever a compiled function is entered."""

    def entering(real: Callable[[Any], Any], callback: Any) -> Any:
        if callback:
            note()
        return real(callback)

    with Hooks() as hooks:
        if frames := sys.modules.get("torch._dynamo.eval_frame"):
            hooks.wrap(frames, "_callback_from_stance", entering)
        yield


class _Watched:
    """A kernel in C++ is called, and one in Triton is run."""

    def __init__(self, kernel: Any, name: str, location: Location, receiver: Receiver) -> None:
        self._kernel, self._about, self._receiver = kernel, (name, location), receiver

    def __getattr__(self, name: str) -> Any:
        return getattr(self._kernel, name)

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self._receiver(*self._about, lambda: self._kernel(*arguments, **named), arguments)

    def run(self, *arguments: Any, **named: Any) -> Any:
        return self._receiver(*self._about, lambda: self._kernel.run(*arguments, **named), arguments)
