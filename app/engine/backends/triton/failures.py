"""Notices Triton launches that raise, whether or not their caller catches the exception."""

from typing import Any

from triton.runtime.autotuner import Autotuner
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITFunction

from kernelscope.engine.backends.hooks import Hooks
from kernelscope.engine.backends.triton.launches import is_engine_kernel, outside_compiler
from kernelscope.engine.common import failed_launches


def install(hooks: Hooks, interprets: bool) -> None:
    for owner in (InterpretedFunction if interprets else JITFunction, Autotuner):
        hooks.wrap(owner, "run", _launch)
        hooks.wrap(owner, "run", outside_compiler)


def _launch(launch: Any, kernel: Any, /, *arguments: Any, **named: Any) -> Any:
    function = kernel.base_fn if isinstance(kernel, Autotuner) else kernel.fn
    if is_engine_kernel(function):
        return launch(kernel, *arguments, **named)
    with failed_launches.launching(function.__name__):
        return launch(kernel, *arguments, **named)
