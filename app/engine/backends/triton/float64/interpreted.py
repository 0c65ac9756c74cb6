"""Interprets a kernel in float64."""

from functools import partial
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from kernelscope.engine.backends.triton.float64.widening import Widening, as_float64, is_narrow, labelled


def widen(hooks: Widening) -> None:
    hooks.semantic_of = lambda _: interpreter.interpreter_semantic
    hooks.install(interpreter.InterpreterBuilder)
    hooks.hook(interpreter, "_implicit_cvt", _argument)
    hooks.hook(interpreter.ReduceScanOpInterface, "apply", partial(_fold, hooks))


def _argument(real: Any, value: Any) -> Any:
    if isinstance(value, float):
        return tl.tensor(interpreter.TensorHandle(np.array([value]), tl.float64), tl.float32)
    converted = real(value)
    if isinstance(converted, tl.tensor):
        converted.handle.dtype = as_float64(converted).dtype
    return converted


def _fold(hooks: Widening, real: Any, ops: Any, inputs: Any) -> Any:
    """Reduces or scans. The interpreter would convert the results to the dtype that they go under."""
    if not isinstance(inputs, tuple):
        return real(ops, inputs)  # This comes back here with a tuple.
    if is_narrow(dtype := inputs[0].dtype) and hooks.rounds(dtype):
        ops.rounds_to = dtype
    results = real(ops, tuple(map(as_float64, inputs)))
    semantic = interpreter.interpreter_semantic
    return tuple(
        hooks.rounded_if_chosen(semantic, labelled(result, given.dtype)) if is_narrow(given.dtype) else result
        for result, given in zip(results, inputs, strict=True)
    )
