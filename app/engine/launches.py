"""Watches Triton launches: what they are, where they come from, and which autotune config they take."""

import inspect
import os
import re
import sys
from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache
from typing import Any
from unittest.mock import patch

import torch
from msgspec.structs import replace
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

from kernelscope.engine import progress
from kernelscope.engine.guards import watch
from kernelscope.model.blame import users_frames
from kernelscope.model.faults import Location
from kernelscope.model.launches import Launch

_OPTIONS = ("num_warps", "num_stages")


def bound(kernel: Any, arguments: tuple[Any, ...], named: Mapping[str, Any]) -> dict[str, Any]:
    """A launch's arguments by name, defaults included."""
    return _parameters(kernel.fn)[0] | dict(zip(kernel.arg_names, arguments, strict=False)) | dict(named)


def describe(kernel: Any, given: Mapping[str, Any], grid: Any, ranges: tuple[int, ...] = ()) -> Launch:
    values = ((name, getattr(given.get(name), "value", given.get(name))) for name in _parameters(kernel.fn)[1])
    constants = tuple((name, str(value)) for name, value in values if isinstance(value, int | float | str))
    code = kernel.fn.__code__
    where = Location(code.co_filename, code.co_firstlineno)
    return Launch(code.co_name, where, tuple(map(int, grid(given) if callable(grid) else grid)), constants, ranges)


@lru_cache(256)
def _parameters(function: Any) -> tuple[dict[str, Any], list[str]]:
    """Its defaults, and the names that are fixed when it is compiled."""
    every = inspect.signature(function).parameters
    defaults = {name: each.default for name, each in every.items() if each.default is not each.empty}
    return defaults, [*(name for name, each in every.items() if "constexpr" in str(each.annotation)), *_OPTIONS]


def outside_compiler(launch: Any, *arguments: Any, **named: Any) -> Any:
    """torch.compile would trace into our hooks. Disabling it imports it, so that waits until someone has."""
    return (torch.compiler.disable(launch) if "torch._dynamo" in sys.modules else launch)(*arguments, **named)


def watch_compiled() -> None:
    launch = JITFunction.run

    def run(kernel: Any, *arguments: Any, **named: Any) -> Any:
        if (seen := watch.current()) is None:
            return launch(kernel, *arguments, **named)
        # A GPU reports a bad access, or hangs, long after the line that launched the kernel has returned.
        if (monitor := progress.current.get()) and (caller := next(users_frames(), None)):
            monitor.last_launch = Location(*caller)
        if seen.probing:
            # Triton's cache in memory does not know of this setting, so the probe keeps its own. One stage leaves
            # room for tiles that are twice as large.
            caches = vars(kernel).setdefault("_probe_caches", defaultdict(kernel.create_binder))
            with patch.dict(os.environ, TRITON_F32_DEFAULT="tf32x3"), patch.object(kernel, "device_caches", caches):
                compiled = launch(kernel, *arguments, **named | {"num_stages": 1})
        else:
            compiled = launch(kernel, *arguments, **named)
        if hasattr(compiled, "asm") and not named.get("warmup"):
            tf32, narrow, ranges = _read(compiled.asm["ttir"])
            seen.tf32, seen.narrow = seen.tf32 or tf32, seen.narrow or narrow
            seen.launches.append(describe(kernel, bound(kernel, arguments, named), named["grid"], ranges))
        return compiled

    JITFunction.run = lambda *arguments, **named: outside_compiler(run, *arguments, **named)


@lru_cache(256)
def _read(ttir: str) -> tuple[bool, bool, tuple[int, ...]]:
    """Whether it multiplies fp32 in TF32, whether it has floats of fewer bits, and the lengths of its ranges."""
    tf32 = re.search(r"tt\.dot .*inputPrecision = tf32\b.*: tensor<[\dx]+f32> \*", ttir)
    ranges = sorted(set(map(int, re.findall(r"tt\.make_range .*: tensor<(\d+)xi32>", ttir))))
    return bool(tf32), bool(re.search(r"[<x ](b?f16|f8E\w+)\b", ttir)), tuple(ranges)


def watch_tuning() -> None:
    tune = Autotuner.run

    def run(tuner: Any, *arguments: Any, **named: Any) -> Any:
        seen, configs = watch.current(), list(tuner.configs)
        before = len(seen.launches) if seen else 0
        pinned = watch.pinned_config(tuner.base_fn.__name__)
        if len(configs) > 1 and (pinned is not None or (seen and seen.probing)):
            tuner.nargs = dict(zip(tuner.arg_names, arguments, strict=False))
            allowed, wanted = tuner.prune_configs(named), configs[(pinned or 0) % len(configs)]
            with patch.object(tuner, "configs", [wanted if wanted in allowed else allowed[0]]):
                result = tune(tuner, *arguments, **named)
        else:
            result = tune(tuner, *arguments, **named)
        if seen and len(seen.launches) > before and len(configs) > 1 and tuner.best_config in configs:
            tuned = replace(seen.launches[-1], config=configs.index(tuner.best_config), configs=_names(configs))
            seen.launches[before:] = [tuned]  # the others were only timed
        return result

    Autotuner.run = lambda *arguments, **named: outside_compiler(run, *arguments, **named)


def _names(configs: list[Any]) -> tuple[str, ...]:
    settings = (each.kwargs | {name: getattr(each, name) for name in _OPTIONS} for each in configs)
    return tuple(", ".join(f"{name}={value}" for name, value in each.items()) for each in settings)


def watch_interpreted() -> None:
    from kernelscope.engine.interpreter.patches import watch_programs

    def advance(done: int, total: int) -> None:
        if monitor := progress.current.get():
            monitor.interpreted = True
            monitor.advance(0 if monitor.stepping else done, total)

    watch_programs(advance)
