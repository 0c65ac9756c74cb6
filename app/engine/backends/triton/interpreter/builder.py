"""The interpreter's builder, with the ops that it lacks if all of a program is to pass through it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from triton.runtime import interpreter

from kernelscope.engine.backends.program_tape import ProgramTape
from kernelscope.engine.backends.virtual_memory import Array

Handle = interpreter.TensorHandle


def quick_handle(data: Array, dtype: Any) -> Any:
    """Makes a handle without the checks that take longer than a small op does."""
    handle = object.__new__(Handle)
    handle.data, handle.dtype, handle.attr = data, dtype, {}
    return handle


class Builder(interpreter.InterpreterBuilder):
    tape: ProgramTape | None = None

    def __init__(self) -> None:
        super().__init__()
        # The check for integer overflow triples the cost of each index, and only a debugging build acts on it.
        self.options: Any = replace(self.options, sanitize_overflow=False)

    def note(self, name: str, op: Callable[..., Any], arguments: Sequence[Any], result: Any) -> None:
        """Is told of each op while there is a tape."""

    def create_fold(self, fold: Callable[..., tuple[Any, ...]], ops: Any, *handles: Any) -> tuple[Any, ...]:
        """Reduces or scans."""
        return fold(*handles)

    def create_external(self, function: Callable[..., Any], *handles: Any) -> Any:
        """Calls a function of libdevice."""
        return function(*handles)
