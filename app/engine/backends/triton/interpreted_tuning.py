"""Autotuning in the interpreter: the first config that compiles is tried once, and wins.

A GPU tries each config many times over the same buffers. One try is enough to show a kernel that does not survive that.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

import torch
from triton.runtime.autotuner import Autotuner

from kernelscope.engine.backends import recorder
from kernelscope.engine.backends.hooks import Hooks
from kernelscope.engine.backends.triton.interpreter.accesses import tensor_behind
from kernelscope.engine.backends.triton.interpreter.statements import FailedStaticAssertion
from kernelscope.engine.backends.triton.interpreter_errors import cause_of
from kernelscope.engine.common import time_budget
from kernelscope.engine.common.torch_internals import without_modes
from kernelscope.tracebacks import locate

_WINS, _LOSES = [0.0] * 3, [math.inf] * 3
Bytes = dict[str, torch.Tensor]


@dataclass
class _Tuning:
    given: Mapping[str, Any]
    has_winner: bool = False
    left_behind: Bytes = field(default_factory=dict)  # by the try, in the arguments that it changed
    were_zero: set[str] = field(default_factory=set)


_tunings: list[_Tuning] = []


def _run(original: Any, tuner: Any, /, *arguments: Any, **named: Any) -> Any:
    _tunings.append(tuning := _Tuning(dict(zip(tuner.arg_names, arguments, strict=False)) | named))
    try:
        result = original(tuner, *arguments, **named)
    finally:
        _tunings.pop()
    if tuning.left_behind and (seen := recorder.current()):
        after = _copies(tuning.given)
        if again := _changed(tuning.left_behind, after):
            remedy = "reset_to_zero" if tuning.were_zero.issuperset(again) else "restore_value"
            summary = (
                f"{tuner.base_fn.__name__} is autotuned and updates {', '.join(again)} in place, so its first call is "
                f"wrong: tuning runs it many times over the same memory. Give triton.autotune {remedy}={again}."
            )
            code = tuner.base_fn.__code__
            seen.spoilt_by_tuning.append((summary, locate(code.co_filename, code.co_firstlineno)))
    return result


def _bench(original: Any, tuner: Any, /, *arguments: Any, **named: Any) -> list[float]:
    tuning, seen = _tunings[-1], recorder.current()
    if tuning.has_winner or (seen and seen.catch):
        return _LOSES
    before = _copies(tuning.given)
    # The try has a recorder of its own, so that no store is counted twice.
    own = recorder.LaunchRecorder(seen.fill, seen.backwards, seen.full_precision) if seen else recorder.LaunchRecorder()
    try:
        with recorder.recording(own), time_budget.only_once(), patch.dict(vars(tuner), do_bench=_once):
            original(tuner, *arguments, **named)
    except Exception as error:
        if not isinstance(cause_of(error), FailedStaticAssertion):
            raise
        _restore(tuning.given, before)
        return _LOSES
    tuning.has_winner = True
    if seen:
        seen.warn(f"{tuner.base_fn.__name__} ran with its first autotune config only; a GPU may choose another.")
    if seen and seen.judges_tuning:
        after = _copies(tuning.given)
        tuning.left_behind = {name: after[name] for name in _changed(before, after)}
        with without_modes():
            tuning.were_zero = {name for name in tuning.left_behind if not before[name].any()}
    else:  # Nobody would be told why the result is wrong.
        _restore(tuning.given, before)
    return _WINS


def _once(launch: Any, quantiles: Any) -> list[float]:
    launch()
    return _WINS


def _tensors(given: Mapping[str, Any]) -> Iterator[tuple[str, torch.Tensor]]:
    for name, value in given.items():
        if isinstance(value, tuple):
            yield from _tensors({f"{name}[{at}]": each for at, each in enumerate(value)})
        if (tensor := tensor_behind(value)) is not None:
            yield name, tensor


def _bytes(tensor: torch.Tensor) -> torch.Tensor:
    """Returns the memory from a tensor's first element to its last."""
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    start, length = (tensor.element_size() * each for each in (tensor.storage_offset(), span if tensor.numel() else 0))
    return torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())[int(start) : int(start + length)]


def _copies(given: Mapping[str, Any]) -> Bytes:
    with without_modes():
        return {name: _bytes(each).clone() for name, each in _tensors(given)}


def _restore(given: Mapping[str, Any], copies: Bytes) -> None:
    with without_modes():
        for name, each in _tensors(given):
            _bytes(each).copy_(copies[name])


def _changed(before: Bytes, after: Bytes) -> list[str]:
    with without_modes():
        return [name for name, each in before.items() if not torch.equal(each, after[name])]


def install(hooks: Hooks) -> None:
    hooks.wrap(Autotuner, "run", _run)
    hooks.wrap(Autotuner, "_bench", _bench)
