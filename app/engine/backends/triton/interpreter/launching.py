"""Launches that work on a GPU and would not in the interpreter: autotuning, list grids, questions to the driver."""

import ast
import dis
import inspect
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.runtime import interpreter
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

from kernelscope.engine.backends import recorder
from kernelscope.engine.backends.hooks import Hooks
from kernelscope.engine.backends.triton import editing, launches
from kernelscope.engine.backends.triton.float64.arguments import on_shadows
from kernelscope.engine.backends.triton.float64.interpreted import widened
from kernelscope.engine.backends.triton.interpreter.accesses import checking
from kernelscope.engine.backends.triton.interpreter.arithmetic import Builder
from kernelscope.engine.isolation.cuda_emulation import PROPERTIES, not_emulated
from kernelscope.schema.launches import Launch

_DRIVER = SimpleNamespace(
    get_active_torch_device=lambda: torch.device("cuda", 0),
    get_current_device=lambda: 0,
    get_current_target=lambda: GPUTarget("cuda", 10 * PROPERTIES.major, PROPERTIES.warp_size),
    get_benchmarker=lambda: not_emulated("Timing a Triton kernel"),
    get_device_interface=lambda: not_emulated("Timing a Triton kernel (do_bench)"),
    utils=SimpleNamespace(
        get_device_properties=lambda device: {
            "multiprocessor_count": PROPERTIES.multi_processor_count,
            "max_shared_mem": PROPERTIES.shared_memory_per_block_optin,
            "max_num_regs": PROPERTIES.regs_per_multiprocessor,
            "warpSize": PROPERTIES.warp_size,
        }
    ),
)
_numpy_dtypes: dict[str, Any] = {}


def _launch(original: Any, kernel: Any, /, *arguments: Any, grid: Any, warmup: bool, **named: Any) -> Any:
    if warmup:
        not_emulated("Compiling a kernel ahead of its launch (warmup)")
    if (seen := recorder.current()) and seen.catch:
        return launches.catch(seen.catch, kernel, arguments, named | {"grid": grid})
    if seen and (reason := _would_not_compile(kernel.fn)):
        seen.warn(f"{kernel.fn.__name__} {reason}, so it will probably not compile for a GPU.")
    launch = launches.describe(kernel, launches.bound(kernel, arguments, named), grid)
    if not (seen and seen.shadows):
        return _interpret(original, kernel, launch, arguments, named)
    with on_shadows(seen.shadows, arguments, named) as shadowed, widened(seen.shadows):
        return _interpret(original, kernel, launch, *shadowed)


def _interpret(original: Any, kernel: Any, launch: Launch, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
    given = launches.bound(kernel, arguments, named)  # These are not yet turned into Triton's tensors.
    core = dict(vars(tl.core))
    try:
        # A GPU overflows silently, and masked lanes divide by zero all the time.
        with np.errstate(all="ignore"), checking(kernel, given, launch), _patching_once():
            return original(kernel, *arguments, grid=launch.grid, warmup=False, **named)
    finally:
        vars(tl.core).update(core)  # The interpreter leaves it patched after a call such as tl.sum.


@contextmanager
def _patching_once() -> Iterator[None]:
    """Spares each call of a device function from patching the language again, which takes milliseconds."""
    scopes: dict[int, Any] = {}

    def patch(original: Any, function: Any) -> Any:
        if (module := id(function.__globals__)) not in scopes:
            scopes[module] = original(function)
        return scopes[module]

    with Hooks() as hooks:
        hooks.wrap(interpreter, "_patch_lang", patch)
        yield


@lru_cache(256)
def _would_not_compile(function: Any) -> str | None:
    """Names any plain Python in a kernel that the interpreter accepts, and Triton's compiler does not."""
    tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    if jump := next((node for node in ast.walk(tree) if isinstance(node, ast.Break | ast.Continue)), None):
        return f"uses `{ast.unparse(jump)}`"
    names, annotated = function.__globals__, function.__globals__.get("__annotations__", {})
    loaded = (each.argval for each in dis.get_instructions(function) if each.opname == "LOAD_GLOBAL")
    plain = (name for name in loaded if type(names.get(name)) in (int, float) and name not in annotated)
    return next((f"reads the global {name}, which is not a tl.constexpr" for name in plain), None)


def _first_config_wins(tuner: Any, /, *arguments: Any, **named: Any) -> list[float]:
    if seen := recorder.current():
        seen.warn(f"{tuner.base_fn.__name__} ran with its first autotune config only; a GPU may choose another.")
    return [0.0, 0.0, 0.0]


@lru_cache(256)
def _interpreted(function: Any) -> Any:
    return interpreter.InterpretedFunction(function)


def _interpret_compiled_kernels(hooks: Hooks) -> None:
    """Interprets the kernels that were defined before our hooks, Triton's own among them."""
    hooks.set(JITFunction, "run", lambda kernel, /, *given, **named: _interpreted(kernel.fn).run(*given, **named))
    hooks.set(JITFunction, "__call__", lambda kernel, /, *given, **named: _interpreted(kernel.fn)(*given, **named))
    for name, member in list(vars(tl.tensor).items()):
        if isinstance(member, JITFunction):  # The compiler would bind it, as in x.sum().
            hooks.set(tl.tensor, name, lambda *given, member=member, **named: member(*given, **named))


def _numpy_dtype(original: Any, dtype: Any) -> Any:
    """Remembers what the interpreter looks up for each value, in a table that it builds each time."""
    if (name := dtype.scalar.name) not in _numpy_dtypes:
        _numpy_dtypes[name] = original(dtype)
    return _numpy_dtypes[name]


def install(hooks: Hooks) -> None:
    hooks.wrap(interpreter.InterpretedFunction, "run", _launch)
    hooks.wrap(interpreter.InterpretedFunction, "run", launches.outside_compiler)
    hooks.wrap(interpreter.InterpretedFunction, "rewrite", editing.rewrite)
    # The check for integer overflow triples the cost of each index, and only a debugging build acts on it.
    builder = interpreter.interpreter_builder
    hooks.set(builder, "options", replace(builder.options, sanitize_overflow=builder.options.debug))
    hooks.wrap(interpreter, "_get_np_dtype", _numpy_dtype)
    hooks.set(Autotuner, "_bench", _first_config_wins)
    hooks.set(Builder, "create_inline_asm", lambda *_: not_emulated("Inline assembly"))
    hooks.set(Builder, "create_extern_elementwise", lambda *_: not_emulated("An external function"))
    if not torch.cuda.is_available():
        hooks.set(triton.runtime.driver, "_active", _DRIVER)
    _interpret_compiled_kernels(hooks)
