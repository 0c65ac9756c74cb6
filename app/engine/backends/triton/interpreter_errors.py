"""Tells a kernel's own error from a gap of the interpreter's."""

import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from triton.runtime.errors import InterpreterError

from kernelscope.engine.backends.shadow_launch import is_kernel_source
from kernelscope.engine.backends.triton import offline_compiler
from kernelscope.engine.isolation.cuda_emulation import not_emulated
from kernelscope.schema.errors import RunError

# These check at run time what a kernel has promised, which the compiler takes on trust.
_CHECKS = {"create_assert", "create_assume", "create_gather", "validate", "materialize_pointers", "counted"}


def cause_of(error: BaseException) -> BaseException:
    while isinstance(error, InterpreterError) and error.__cause__:
        error = error.__cause__
    return error


def raise_if_gap(error: Exception, kernel: Any, arguments: tuple[Any, ...], named: Mapping[str, Any]) -> None:
    cause = cause_of(error)
    frames = traceback.extract_tb(cause.__traceback__)
    is_own_assert = isinstance(cause, AssertionError) and is_kernel_source(frames[-1].filename)
    if isinstance(cause, RunError | MemoryError) or is_own_assert or any(each.name in _CHECKS for each in frames):
        return
    if offline_compiler.accepts(kernel, arguments, named):
        lines = [each for each in frames if is_kernel_source(each.filename)]
        at = f" ({Path(lines[-1].filename).name}, line {lines[-1].lineno})" if lines else ""
        raised = f"{type(cause).__name__}: {next(iter(str(cause).splitlines()), '')}"
        not_emulated(
            f"Something in {kernel.fn.__name__}{at}",
            f"Triton's compiler accepts it, but the interpreter raised {raised.rstrip('.: ')}.",
            (lines[-1].filename, lines[-1].lineno or 0) if lines else None,
        )
