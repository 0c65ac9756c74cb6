"""Launches that work on a GPU and would not in the interpreter: autotuning, list grids, questions to the driver."""

import ast
import dis
import inspect
import textwrap
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import torch
import triton
from triton.runtime import interpreter
from triton.runtime.jit import JITFunction

from kernelscope.engine.backends import recorder
from kernelscope.engine.backends.hooks import Hooks
from kernelscope.engine.backends.interpretation import Interpretation
from kernelscope.engine.backends.triton import interpreted_tuning, interpreter_errors, launches, offline_compiler
from kernelscope.engine.backends.triton.float64.arguments import on_shadows
from kernelscope.engine.backends.triton.interpreter.accesses import CheckedBuilder, checking
from kernelscope.engine.backends.triton.interpreter.forecast import Forecast
from kernelscope.engine.backends.triton.interpreter.language import language
from kernelscope.engine.backends.triton.interpreter.scalars import as_declared
from kernelscope.engine.common import time_budget
from kernelscope.engine.isolation.cuda_emulation import PROPERTIES, not_emulated
from kernelscope.schema.launches import Launch

_DRIVER = SimpleNamespace(
    get_active_torch_device=lambda: torch.device("cuda", 0),
    get_current_device=lambda: 0,
    get_current_target=lambda: offline_compiler.TARGET,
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


def _launch(original: Any, kernel: Any, /, *arguments: Any, grid: Any, warmup: bool, **named: Any) -> Any:
    if warmup:
        not_emulated("Compiling a kernel ahead of its launch (warmup)")
    if (seen := recorder.current()) and seen.catch:
        return launches.catch(seen.catch, kernel, arguments, named | {"grid": grid})
    if seen and (reason := _would_not_compile(kernel.fn)):
        seen.warn(f"{kernel.fn.__name__} {reason}, so it will probably not compile for a GPU.")
    launch = launches.describe(kernel, launches.bound(kernel, arguments, named), grid)
    edits = recorder.edited()
    how = Interpretation(edits.replacements if edits else {})
    if not (seen and seen.shadows):
        try:
            return _interpret(kernel, launch, arguments, named, how, widened=False)
        except Exception as error:
            if not edits:  # The compiler would be shown the source without them.
                interpreter_errors.raise_if_gap(error, kernel, arguments, named)
            raise
    how.roundings, how.lines = seen.shadows.roundings, seen.shadows.lines
    with on_shadows(seen.shadows, arguments, named) as shadowed:
        return _interpret(kernel, launch, *shadowed, how, widened=True)


def _interpret(
    kernel: Any, launch: Launch, arguments: tuple[Any, ...], named: dict[str, Any], how: Interpretation, widened: bool
) -> None:
    given = launches.bound(kernel, arguments, named)  # These are not yet turned into Triton's tensors.
    patches, declared = language(widened), as_declared(kernel.fn, given)
    positional = kernel.arg_names[: len(arguments)]
    arguments = (*map(declared.pop, positional), *arguments[len(positional) :])
    budget = None if widened else time_budget.current()
    if forecast := budget and Forecast(budget, patches.front_end, launch.grid):
        how.tick = forecast.tick
    with checking(kernel, given, launch), patches.patched(CheckedBuilder(), how):
        function = forecast.timed(patches.function(kernel.fn)) if forecast else patches.function(kernel.fn)
        interpreter.GridExecutor(function, kernel.arg_names, launch.grid, kernel.pre_run_hooks)(*arguments, **declared)
    if forecast:
        forecast.finish()


@lru_cache(256)
def _would_not_compile(function: Any) -> str | None:
    """Names any plain Python in a kernel that the interpreter accepts, and Triton's compiler does not."""
    tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    if jump := next((node for node in ast.walk(tree) if isinstance(node, ast.Break | ast.Continue)), None):
        return f"uses `{ast.unparse(jump)}`"
    names = function.__globals__
    loaded = (each.argval for each in dis.get_instructions(function) if each.opname == "LOAD_GLOBAL")
    plain = (name for name in loaded if type(names.get(name)) in (int, float))
    return next((f"reads the global {name}, which is not a tl.constexpr" for name in plain), None)


def _run_interpreted(kernel: Any, /, *arguments: Any, **named: Any) -> Any:
    if kernel.is_gluon():
        not_emulated(f"A Gluon kernel ({kernel.fn.__name__})")
    return _interpreted(kernel.fn).run(*arguments, **named)


@lru_cache(256)
def _interpreted(function: Any) -> Any:
    return interpreter.InterpretedFunction(function)


def install(hooks: Hooks) -> None:
    hooks.wrap(interpreter.InterpretedFunction, "run", _launch)
    hooks.wrap(interpreter.InterpretedFunction, "run", launches.outside_compiler)
    interpreted_tuning.install(hooks)
    if not torch.cuda.is_available():
        hooks.set(triton.runtime.driver, "_active", _DRIVER)
    # Kernels that were defined before our hooks are interpreted too.
    hooks.set(JITFunction, "run", _run_interpreted)
