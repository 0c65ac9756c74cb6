"""Checks each load and store in the interpreter, where a stray one would read or corrupt the heap.

A stray store is dropped and a stray load reads poison; both are reported with their line. Programs run in turn here,
so a lost update never happens; it is recognised by two programs that both read and write one address.
"""

import linecache
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace
from numpy.typing import NDArray
from triton._C.libtriton import ir
from triton.runtime import interpreter

from kernelscope.engine.backends.recorder import LaunchRecorder, current
from kernelscope.engine.backends.triton.interpreter.builder import Builder, Handle
from kernelscope.engine.backends.triton.interpreter.products import TF32_MASK
from kernelscope.engine.common import progress
from kernelscope.engine.common.fills import AROUND_INPUT
from kernelscope.schema.errors import Location
from kernelscope.schema.launches import Launch
from kernelscope.tracebacks import users_caller, users_frames

_MOST_WARNINGS = 3  # about stray loads, for each launch


@dataclass
class _Buffer:
    name: str
    start: int
    stop: int
    storage: torch.UntypedStorage
    writers: NDArray[np.int32] | None = None  # the program that last stored each element
    reread: NDArray[np.int32] | None = None  # the program that then read it


@dataclass
class _Launch:
    recorder: LaunchRecorder
    buffers: list[_Buffer]
    reversible: bool
    checked: bool = True
    program: int = 0
    atomics: bool = False
    lost_update: tuple[str, Location | None] | None = None
    ranges: set[int] = field(default_factory=set)
    warned: set[Any] = field(default_factory=set)


_launches: list[_Launch] = []


def tensor_behind(argument: Any) -> torch.Tensor | None:
    """Returns the tensor that an argument is, or that it wraps as descriptors and shadows do."""
    while not isinstance(argument, torch.Tensor) and hasattr(argument, "base"):
        argument = argument.base
    return argument if isinstance(argument, torch.Tensor) else None


@contextmanager
def checking(kernel: Any, arguments: dict[str, Any], described: Launch) -> Iterator[None]:
    recorder = current()
    if recorder is None:
        yield
        return
    launch = _Launch(recorder, [], reversible=not _may_wait(kernel.fn))
    for name, given in arguments.items():
        for each in given if isinstance(given, tuple) else (given,):
            if (tensor := tensor_behind(each)) is not None:
                storage = tensor.untyped_storage()
                launch.buffers.append(_Buffer(name, storage.data_ptr(), storage.data_ptr() + storage.nbytes(), storage))
            elif hasattr(each, "data_ptr"):
                launch.checked = False
    _launches.append(launch)
    try:
        yield
    finally:
        _launches.pop()
    recorder.launches.append(replace(described, ranges=tuple(sorted(launch.ranges))))
    if launch.lost_update and not launch.atomics:  # Atomics may be a lock round it.
        recorder.find("race", *launch.lost_update)


@contextmanager
def noted_by(recorder: LaunchRecorder) -> Iterator[None]:
    """Keeps what some programs do out of the record of the launch that is in hand."""
    outer = _launches[-1:]
    for launch in outer:
        buffers = [_Buffer(each.name, each.start, each.stop, each.storage) for each in launch.buffers]
        _launches.append(_Launch(recorder, buffers, launch.reversible, launch.checked))
    try:
        yield
    finally:
        del _launches[len(_launches) - len(outer) :]


@lru_cache(256)
def _may_wait(function: Any) -> bool:
    """Says whether a kernel may wait for an earlier program, which it would do for ever if that ran later."""
    return any(line.lstrip().startswith("while ") for line in linecache.getlines(function.__code__.co_filename))


def _line() -> str:
    where = users_caller()
    return f"{Path(where.file).name}, line {where.line}: `{where.code}`" if where else "a kernel"


def _split(pointers: Any, mask: Any) -> tuple[_Buffer | None, NDArray[Any], NDArray[np.bool_] | None]:
    """Returns the one buffer that holds the access, the addresses in use, and which lanes are astray, if any are."""
    launch, active = _launches[-1], np.broadcast_to(mask.data, pointers.data.shape)
    addresses, size = pointers.data[active], _element_size(pointers)
    if not (launch.checked and addresses.size):
        return None, addresses, None
    low, high = int(addresses.min()), int(addresses.max()) + size
    if home := next((each for each in launch.buffers if each.start <= low and high <= each.stop), None):
        return home, addresses, None
    astray = active.copy()
    for each in launch.buffers:
        astray &= (pointers.data < each.start) | (pointers.data > each.stop - size)
    return None, addresses, astray if astray.any() else None


def _element_size(pointers: Any) -> int:
    return max(1, int(pointers.get_element_ty().primitive_bitwidth) // 8)


def _nearest(pointers: Any, astray: NDArray[np.bool_]) -> str:
    address = int(pointers.data[astray][0])
    buffers = _launches[-1].buffers
    nearest = min(buffers, key=lambda each: min(abs(address - each.start), abs(address - each.stop)), default=None)
    return (
        f"{'past the end' if address >= nearest.start else 'before the start'} of {nearest.name}"
        if nearest
        else "astray"
    )


def _without(mask: Any, astray: NDArray[np.bool_]) -> Any:
    return Handle(mask.data & ~astray, mask.dtype)


def _load(original: Any, builder: Any, pointers: Any, mask: Any, *rest: Any, **named: Any) -> Any:
    original = partial(original, **named)  # A descriptor's load gives its options by name.
    if not _launches:
        return original(builder, pointers, mask, *rest)
    launch = _launches[-1]
    if monitor := progress.current.get():
        monitor.tick()
    home, addresses, astray = _split(pointers, mask)
    if home and home.writers is not None and home.reread is not None:
        at = (addresses - home.start) // _element_size(pointers)
        if at.max() < len(home.writers):
            home.reread[at[(home.writers[at] > 0) & (home.writers[at] != launch.program)]] = launch.program
    if astray is None:
        return original(builder, pointers, mask, *rest)
    loaded = original(builder, pointers, _without(mask, astray), *rest)
    floats, fill = pointers.get_element_ty().is_floating(), launch.recorder.fill
    poison = np.full(loaded.data.itemsize, AROUND_INPUT[fill], np.uint8).view(loaded.data.dtype)[0] if floats else fill
    loaded.data[astray] = poison
    if len(launch.warned) < _MOST_WARNINGS and (line := _line()) not in launch.warned:
        launch.warned.add(line)
        launch.recorder.warn(f"A load reads {_nearest(pointers, astray)}, at {line}. On a GPU that may fault.")
    return loaded


def _stray_store(pointers: Any, mask: Any, astray: NDArray[np.bool_] | None) -> Any:
    if astray is None:
        return mask
    recorder = _launches[-1].recorder
    if not recorder.has_found("out-of-bounds"):  # Only the first is kept, and its line is slow to look up.
        recorder.find("out-of-bounds", f"A store writes {_nearest(pointers, astray)}, at {_line()}.", users_caller())
    return _without(mask, astray)


def _trace(builder: Any, home: _Buffer | None, addresses: NDArray[Any], size: int, atomic: bool) -> None:
    launch = _launches[-1]
    if launch.recorder.trace and addresses.size:
        site = tuple(users_frames(within=interpreter.GridExecutor.__call__.__code__))
        launch.recorder.trace.note(len(launch.recorder.launches), builder.grid_idx, site, atomic)
        for each in [home] if home else {each.start: each for each in launch.buffers}.values():
            inside = addresses if home else addresses[(addresses >= each.start) & (addresses <= each.stop - size)]
            if inside.size:
                launch.recorder.trace.mark(each.storage, size, (inside - each.start) // size)


def _store(original: Any, builder: Any, pointers: Any, values: Any, mask: Any, *rest: Any) -> Any:
    if not _launches:
        return original(builder, pointers, values, mask, *rest)
    launch, size = _launches[-1], _element_size(pointers)
    home, addresses, astray = _split(pointers, mask)
    if home:
        if home.writers is None or home.reread is None:
            home.writers, home.reread = np.zeros((2, (home.stop - home.start) // size), np.int32)
        at = (addresses - home.start) // size
        if at.max() < len(home.writers):
            if not launch.lost_update and (home.reread[at] == launch.program).any():
                before = interpreter._interpreter.load(pointers.data, mask.data, values.data, values.data.dtype)
                if before.tobytes() != values.data.tobytes():
                    what = f"Several programs read and write the same element of {home.name}"
                    launch.lost_update = f"{what} with no atomic, at {_line()}.", users_caller()
            home.writers[at] = launch.program
    _trace(builder, home, addresses, size, atomic=False)
    return original(builder, pointers, values, _stray_store(pointers, mask, astray), *rest)


def _atomic(original: Any, builder: Any, op: Any, pointers: Any, values: Any, mask: Any, *rest: Any) -> Any:
    if _launches:
        _launches[-1].atomics = True
        home, addresses, astray = _split(pointers, mask)
        _trace(builder, home, addresses, _element_size(pointers), atomic=True)
        mask = _stray_store(pointers, mask, astray)
    return original(builder, op, pointers, values, mask, *rest)


def _noting(name: str, value: bool) -> Any:
    def patch(original: Any, *arguments: Any) -> Any:
        if _launches:
            setattr(_launches[-1], name, value)
        return original(*arguments)

    return patch


def _next_program(original: Any, builder: Any, *index: int) -> None:
    if monitor := progress.current.get():
        (x, y, z), (width, height, depth) = index, builder.grid_dim
        monitor.interpreted = True
        monitor.advance(0 if monitor.stepping else (x * height + y) * depth + z, width * height * depth)
    if _launches:
        launch = _launches[-1]
        launch.program += 1
        if launch.recorder.backwards and launch.reversible:
            index = tuple(size - 1 - at for size, at in zip(builder.grid_dim, index, strict=True))
    original(builder, *index)


def _range(original: Any, *arguments: Any) -> Any:
    made = original(*arguments)
    if _launches:
        _launches[-1].ranges.add(made.data.size)
    return made


def _dot(original: Any, builder: Any, a: Any, b: Any, accumulator: Any, precision: Any, *rest: Any) -> Any:
    """Cuts fp32 operands to TF32, as a GPU does unless it is told not to."""
    recorder = current()
    if precision == ir.INPUT_PRECISION.TF32 and a.dtype.scalar.is_fp32() and not (recorder and recorder.full_precision):
        a, b = (Handle((each.data.view(np.uint32) & TF32_MASK).view(np.float32), each.dtype) for each in (a, b))
        if recorder:
            recorder.tf32 = True
    return original(builder, a, b, accumulator, precision, *rest)


def _with_checks(name: str, hook: Any) -> Any:
    """Looks the plain op up when it is called, since the patches of the language replace some."""
    return lambda builder, *arguments, **named: hook(getattr(Builder, name), builder, *arguments, **named)


class CheckedBuilder(Builder):
    create_masked_load = _with_checks("create_masked_load", _load)
    create_masked_store = _with_checks("create_masked_store", _store)
    create_atomic_rmw = _with_checks("create_atomic_rmw", _atomic)
    create_atomic_cas = _with_checks("create_atomic_cas", _noting("atomics", True))
    # A table of pointers may lead anywhere.
    create_int_to_ptr = _with_checks("create_int_to_ptr", _noting("checked", False))
    set_grid_idx = _with_checks("set_grid_idx", _next_program)
    create_make_range = _with_checks("create_make_range", _range)
    create_dot = _with_checks("create_dot", _dot)


class ReadOnlyBuilder(CheckedBuilder):
    """Runs a program for its time alone."""

    def create_masked_store(self, *_: Any) -> None:
        pass

    def create_print(self, *_: Any) -> None:
        pass

    def create_atomic_rmw(self, op: Any, pointers: Any, values: Any, *_: Any) -> Any:
        return Handle(np.zeros_like(values.data), values.dtype.scalar)

    def create_atomic_cas(self, pointers: Any, expected: Any, *_: Any) -> Any:
        return expected
