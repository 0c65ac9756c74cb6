"""The interpreter's builder, with the ops that it lacks if all of a program is to pass through it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from triton._C.libtriton import ir
from triton.runtime import interpreter

from kernelscope.engine.backends.program_tape import ProgramTape
from kernelscope.engine.backends.virtual_memory import Array
from kernelscope.engine.isolation.cuda_emulation import not_emulated

Handle = interpreter.TensorHandle
_DOT_PRECISIONS = ("tf32", "tf32x3", "ieee", "bf16x3", "bf16x6")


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
        self.options: Any = replace(self.options, sanitize_overflow=False, allowed_dot_input_precisions=_DOT_PRECISIONS)

    def note(self, name: str, op: Callable[..., Any], arguments: Sequence[Any], result: Any) -> None:
        """Is told of each op while there is a tape."""

    def create_fold(self, fold: Callable[..., tuple[Any, ...]], ops: Any, *handles: Any) -> tuple[Any, ...]:
        """Reduces or scans."""
        return fold(*handles)

    def create_descriptor_reduce(self, kind: Any, descriptor: Any, values: Any, indices: Any) -> None:
        pointers, mask = descriptor.materialize_pointers(indices)
        name, dtype = kind.name, pointers.get_element_ty()
        if dtype.is_floating():
            name = "FADD" if name == "ADD" else not_emulated("A descriptor's atomic minimum or maximum of floats")
        elif name in ("MIN", "MAX") and dtype.is_int_unsigned():
            name = f"U{name}"
        self.create_atomic_rmw(getattr(ir.ATOMIC_OP, name), pointers, values, mask, ir.MEM_SEMANTIC.RELAXED, None)

    def create_grid_dependency_wait(self) -> None:
        """Waits for nothing, since each launch ends before the next begins."""

    create_grid_dependency_launch_dependents = create_grid_dependency_wait

    def create_external(self, function: Callable[..., Any], *handles: Any) -> Any:
        """Calls a function of libdevice."""
        return function(*handles)
