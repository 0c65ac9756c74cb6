"""Records Triton launches: what they are, where they come from, and which autotune config they take."""

import inspect
import os
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any
from unittest.mock import patch

import torch
from msgspec.structs import replace
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction, KernelInterface

from kernelscope.engine.backends import recorder
from kernelscope.engine.backends.backend import LaunchReceiver
from kernelscope.engine.backends.hooks import Hooks
from kernelscope.engine.backends.interpretation import InterpretedLaunch
from kernelscope.engine.backends.triton import editing, kept_builds
from kernelscope.engine.backends.triton.float64 import compiled as in_float64
from kernelscope.engine.backends.triton.interpreter import language
from kernelscope.engine.backends.triton.kept_builds import OPTIONS, Unkeepable
from kernelscope.engine.backends.triton.tracing.launch import CaughtLaunch
from kernelscope.engine.common import progress
from kernelscope.schema.errors import Location
from kernelscope.schema.launches import Launch
from kernelscope.tracebacks import users_frames


def bound(kernel: Any, arguments: tuple[Any, ...], named: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a launch's arguments by name, defaults included."""
    return _parameters(kernel.fn)[0] | dict(zip(kernel.arg_names, arguments, strict=False)) | dict(named)


def describe(kernel: Any, given: Mapping[str, Any], grid: Any, ranges: tuple[int, ...] = ()) -> Launch:
    values = ((name, getattr(given.get(name), "value", given.get(name))) for name in _parameters(kernel.fn)[1])
    constants = tuple((name, str(value)) for name, value in values if isinstance(value, int | float | str))
    code = kernel.fn.__code__
    where = Location(code.co_filename, code.co_firstlineno)
    return Launch(code.co_name, where, tuple(map(int, grid(given) if callable(grid) else grid)), constants, ranges)


@lru_cache(256)
def _parameters(function: Any) -> tuple[dict[str, Any], list[str]]:
    """Returns a kernel's defaults, and the names that are fixed when it is compiled."""
    every = inspect.signature(function).parameters
    defaults = {name: each.default for name, each in every.items() if each.default is not each.empty}
    return defaults, [*(name for name, each in every.items() if "constexpr" in str(each.annotation)), *OPTIONS]


def is_engine_kernel(function: Any) -> bool:
    """Says whether a kernel is the engine's own. Those answer queries on another thread, also while candidates run."""
    return str(function.__module__).startswith("kernelscope.engine.")


def outside_compiler(launch: Any, /, *arguments: Any, **named: Any) -> Any:
    """Keeps torch.compile from tracing into our hooks. Disabling it imports it, so that waits until someone has."""
    return (torch.compiler.disable(launch) if "torch._dynamo" in sys.modules else launch)(*arguments, **named)


def catch(
    receiver: Callable[[InterpretedLaunch], None], kernel: Any, arguments: tuple[Any, ...], named: Mapping[str, Any]
) -> Unkeepable:
    given = bound(kernel, arguments, named)
    receiver(CaughtLaunch(kernel.fn, given, describe(kernel, given, named["grid"]).grid))
    return Unkeepable(kernel, named)


def hook_compiled(hooks: Hooks) -> None:
    kept_builds.install(hooks, _note)
    hooks.wrap(JITFunction, "run", _launch)
    hooks.wrap(JITFunction, "run", outside_compiler)


def hook_autotuner(hooks: Hooks) -> None:
    hooks.wrap(Autotuner, "run", _tune)
    hooks.wrap(Autotuner, "run", outside_compiler)


def pass_on(hooks: Hooks, receiver: LaunchReceiver) -> None:
    """Hooks the outermost of a kernel's decorators, so that a launch which is made again is autotuned again."""

    def with_grid(original: Any, kernel: Any, grid: Any) -> Callable[..., Any]:
        name = getattr(getattr(kernel, "base_fn", kernel.fn), "__name__", "a kernel")
        return lambda *arguments, **named: receiver(name, original(kernel, grid), arguments, named)

    hooks.wrap(KernelInterface, "__getitem__", with_grid)


def _launch(launch: Any, kernel: Any, /, *arguments: Any, **named: Any) -> Any:
    seen = recorder.current()
    if is_engine_kernel(kernel.fn):
        with language.in_use:
            return launch(kernel, *arguments, **named)
    editing.prepare_compiled(kernel)
    if seen is None or named.get("warmup"):
        return launch(kernel, *arguments, **named)
    if seen.catch:
        return catch(seen.catch, kernel, arguments, named)
    # A GPU reports a bad access, or hangs, long after the line that launched the kernel has returned.
    if (monitor := progress.current.get()) and (caller := next(users_frames(), None)):
        monitor.last_launch = Location(*caller)
    if seen.shadows:
        return Unkeepable(kernel, named, in_float64.launch(launch, seen.shadows, kernel, *arguments, **named))
    if seen.full_precision:
        # Triton's cache in memory does not know of this setting, so these builds get their own. One stage leaves room
        # for tiles that are twice as large.
        caches = vars(kernel).setdefault("_full_precision_caches", defaultdict(kernel.create_binder))
        with (
            patch.dict(os.environ, TRITON_F32_DEFAULT=_exact_products()),
            patch.object(kernel, "device_caches", caches),
        ):
            stages = {} if "num_stages" in kernel.arg_names else {"num_stages": 1}
            compiled = launch(kernel, *arguments, **named | stages)
    else:
        compiled = launch(kernel, *arguments, **named)
    _note(seen, kernel, compiled, arguments, named)
    return Unkeepable(kernel, named, compiled) if seen.full_precision or recorder.edited() else compiled


def _exact_products() -> str:
    """Returns how to multiply in fp32. Only NVIDIA's back end has the quicker way."""
    return "tf32x3" if torch.version.cuda else "ieee"


def _note(
    seen: recorder.LaunchRecorder, kernel: Any, compiled: Any, arguments: tuple[Any, ...], named: Mapping[str, Any]
) -> None:
    if not hasattr(compiled, "asm"):
        return
    with suppress(Exception):  # The launch is made, and no kernel may fail because we could not describe it.
        tf32, ranges = _read(compiled.asm.get("ttir", ""))
        seen.tf32 = seen.tf32 or tf32
        seen.launches.append(describe(kernel, bound(kernel, arguments, named), named["grid"], ranges))


@lru_cache(256)
def _read(ttir: str) -> tuple[bool, tuple[int, ...]]:
    """Returns whether a kernel uses TF32, and the lengths of its ranges."""
    tf32 = re.search(r"tt\.dot .*inputPrecision = tf32\b.*: tensor<[\dx]+f32> \*", ttir)
    ranges = sorted(set(map(int, re.findall(r"tt\.make_range .*: tensor<(\d+)xi32>", ttir))))
    return bool(tf32), tuple(ranges)


def _tune(tune: Any, tuner: Any, /, *arguments: Any, **named: Any) -> Any:
    seen, configs = recorder.current(), list(tuner.configs)
    before = len(seen.launches) if seen else 0
    pinned = recorder.pinned_config(tuner.base_fn.__name__)
    if len(configs) > 1 and (pinned is not None or (seen and (seen.full_precision or seen.shadows))):
        tuner.nargs = dict(zip(tuner.arg_names, arguments, strict=False))
        allowed, wanted = tuner.prune_configs(named), configs[(pinned or 0) % len(configs)]
        with patch.object(tuner, "configs", [wanted if wanted in allowed else allowed[0]]):
            result = tune(tuner, *arguments, **named)
    else:
        result = tune(tuner, *arguments, **named)
    if seen and len(seen.launches) > before and len(configs) > 1 and tuner.best_config in configs:
        tuned = replace(seen.launches[-1], config=configs.index(tuner.best_config), configs=_names(configs))
        seen.launches[before:] = [tuned]  # The others were only timed.
    return result


def _names(configs: list[Any]) -> tuple[str, ...]:
    settings = (each.kwargs | {name: getattr(each, name) for name in OPTIONS} for each in configs)
    return tuple(", ".join(f"{name}={value}" for name, value in each.items()) for each in settings)
