"""Patches `triton.language` for the interpreter, also on a machine whose kernels are compiled."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np
import triton.language as tl
from triton.language.semantic import TritonSemantic
from triton.runtime import interpreter
from triton.runtime.jit import JITFunction

from kernelscope.engine.backends.definitions import Replacement, key_of
from kernelscope.engine.backends.hooks import Hooks
from kernelscope.engine.backends.interpretation import Interpretation
from kernelscope.engine.backends.shadow_launch import Roundings, is_kernel_source, running_line
from kernelscope.engine.backends.triton import rewriting
from kernelscope.engine.backends.triton.float64 import interpreted
from kernelscope.engine.backends.triton.float64.widening import Widening, as_float64, is_narrow, labelled
from kernelscope.engine.backends.triton.interpreter import arithmetic, libdevice
from kernelscope.engine.backends.triton.tracing.builder import Builder, quick_handle
from kernelscope.engine.backends.triton.tracing.front_end import FrontEnd

# The engine's own kernels are compiled on another thread, which must wait while the language is patched.
in_use = threading.RLock()
_JITTED = (JITFunction, interpreter.InterpretedFunction)
_ABSENT = object()


class _Widening(Widening):
    """Lets a kernel read the bits of a float, which no verdict could rest on, but a search for a line can."""

    def _bitcast(self, real: Any, semantic: Any, value: Any, dst_ty: Any) -> Any:
        if value.type.scalar == dst_ty.scalar or not (is_narrow(value.type) or is_narrow(dst_ty)):
            return real(semantic, value, dst_ty)
        with self._suspended():
            if is_narrow(value.type):
                value = semantic.cast(semantic.cast(as_float64(value), tl.float32), value.dtype)
            if not is_narrow((value := real(semantic, value, dst_ty)).dtype):
                return value
            return labelled(semantic.cast(semantic.cast(value, tl.float32), tl.float64), value.dtype)


class Language:
    """The patches for one kind of run. They are worked out once, since that takes longer than a program does."""

    def __init__(self, by_line: bool) -> None:
        self.builder = Builder()
        self.builder.options = replace(self.builder.options, sanitize_overflow=False)
        self.front_end = FrontEnd(self.builder)
        self.front_end.caching = not by_line  # What a line rounds is no part of a call's signature.
        self._widening = _Widening(Roundings(everything=by_line), {}, partial(running_line, within="run"))
        self._how = Interpretation()
        self._own: dict[FunctionType, Callable[..., Any]] = {}
        self._replaced: dict[FunctionType, tuple[Replacement, Callable[..., Any]]] = {}
        self._names: dict[FunctionType, dict[str, Any]] = {}
        self._patches = self._work_out_patches()

    @contextmanager
    def patched(self, how: Interpretation) -> Iterator[None]:
        self._how = how
        self._widening.reset(how.roundings, how.lines)
        with in_use, np.errstate(all="ignore"):
            before = [(owner, name, vars(owner).get(name, _ABSENT)) for owner, name, _ in self._patches]
            try:
                _set_all(self._patches)
                yield
            finally:
                _set_all(before)
                self._how = Interpretation()

    def function(self, function: FunctionType) -> Callable[..., Any]:
        """Returns what the interpreter runs for a kernel or a device function."""
        if is_kernel_source(function.__code__.co_filename):
            self._how.functions[function] = None
        if replacement := self._how.replacements.get(key_of(function.__code__)):
            if function not in self._replaced or self._replaced[function][0] is not replacement:
                self._replaced[function] = replacement, self._compiled(function, replacement)
            return self._replaced[function][1]
        if function not in self._own:
            self._own[function] = self._compiled(function, Replacement(rewriting.tree_of(function)))
            if not is_kernel_source(function.__code__.co_filename):  # Triton's own, such as tl.sum, count as one op.
                self._own[function] = self.front_end.cached(self._own[function])
        return self._own[function]

    def forget_functions(self) -> None:
        """Drops what keeps the user's modules alive."""
        for known in (self._own, self._replaced, self._names):
            for function in [each for each in known if is_kernel_source(each.__code__.co_filename)]:
                del known[function]

    def _compiled(self, function: FunctionType, replacement: Replacement) -> Callable[..., Any]:
        if function not in self._names:
            names = rewriting.names_of(function)
            for name, value in names.items():  # These were imported by name, and so miss the patches.
                if isinstance(value, FunctionType) and tl.core.is_builtin(value):
                    names[name] = libdevice.emulation_of(value) or self._builtin(value)
                elif isinstance(value, FunctionType):
                    names[name] = libdevice.emulation_of(value) or value
            builtins = {"range": _range, "min": partial(_extreme, min), "max": partial(_extreme, max)}
            self._names[function] = builtins | names
        return rewriting.compiled(function, replacement, self._names[function])

    def _builtin(self, function: Any) -> Callable[..., Any]:
        return self.front_end.cached(partial(function, _semantic=interpreter.interpreter_semantic))

    def _call(self, jitted: Any, /, *arguments: Any, **named: Any) -> Any:
        call = partial(self.function(jitted.fn), *arguments, **named)
        return self._widening.call(interpreter.interpreter_semantic, jitted, call)

    def _work_out_patches(self) -> list[tuple[Any, str, Any]]:
        owners = [tl, tl.core, tl.math, tl.tensor, tl.dtype, tl.core.tensor_descriptor_base, TritonSemantic, *_JITTED]
        owners += [interpreter, interpreter.interpreter_semantic, interpreter.InterpreterBuilder, *libdevice.modules()]
        owners += [interpreter.ReduceScanOpInterface, interpreter.ReduceOps, interpreter.ScanOps, tl.condition]
        with in_use, Hooks() as hooks:
            before = [dict(vars(each)) for each in owners]
            self._install(hooks)
            return [
                (owner, name, value)
                for owner, old in zip(owners, before, strict=True)
                for name, value in vars(owner).items()
                if old.get(name, _ABSENT) is not value and name != "__annotations__"
            ]

    def _install(self, hooks: Hooks) -> None:
        if not arithmetic.is_installed():
            arithmetic.install(hooks)
        libdevice.install(hooks)
        owners = (tl, tl.core, tl.math, tl.tensor)
        builtins = [
            (each, name) for each in owners for name, member in vars(each).items() if tl.core.is_builtin(member)
        ]
        hooks.callback(interpreter._patch_lang(SimpleNamespace(__globals__={"tl": tl, "core": tl.core})).restore)
        for owner, name in builtins:
            if isinstance(member := vars(owner)[name], FunctionType) and name not in ("static_assert", "static_range"):
                hooks.set(owner, name, self.front_end.cached(member))
        for name, member in list(vars(tl.tensor).items()):
            if isinstance(member, _JITTED):  # The compiler would bind it, as in x.sum().
                hooks.set(tl.tensor, name, lambda *given, member=member, **named: member(*given, **named))
        for name in ("__bool__", "__index__"):
            hooks.wrap(tl.tensor, name, self._reading)
        hooks.set(tl.tensor, "T", property(_transposed))
        hooks.set(tl, "range", _range)
        hooks.set(tl, "static_print", lambda *_, **__: None)
        hooks.set(interpreter.interpreter_semantic, "builder", self.front_end)
        hooks.wrap(interpreter.ReduceScanOpInterface, "apply", self._fold)
        interpreted.widen(hooks.enter_context(self._widening))
        for owner in _JITTED:
            self._widening.set(
                owner, "__call__", lambda jitted, /, *given, **named: self._call(jitted, *given, **named)
            )

    def _reading(self, real: Any, tensor: Any) -> Any:
        self.front_end.is_read(tensor.handle)
        return real(tensor)

    def _fold(self, real: Any, ops: Any, inputs: Any) -> Any:
        if not isinstance(inputs, tuple):
            return real(ops, inputs)  # This comes back here with a tuple.
        given, made = [each.type for each in inputs], []

        def fold(*handles: Any) -> tuple[Any, ...]:
            results = real(ops, tuple(map(tl.tensor, handles, given)))
            made[:] = [each.type for each in results]
            return tuple(each.handle for each in results)

        return tuple(map(tl.tensor, self.front_end.create_fold(fold, ops, *(each.handle for each in inputs)), made))


def _set_all(values: list[tuple[Any, str, Any]]) -> None:
    for owner, name, value in values:
        if value is not _ABSENT:
            setattr(owner, name, value)
        elif name in vars(owner):
            delattr(owner, name)


def _transposed(tensor: Any) -> Any:
    *leading, rows, columns = range(len(tensor.shape))
    return tensor.permute(*leading, columns, rows)


def _range(first: Any, second: Any = None, step: Any = None, **_: Any) -> Iterator[Any]:
    """Counts in tensors, as compiled code does."""
    wide = any(isinstance(each, tl.tensor) and each.dtype.primitive_bitwidth == 64 for each in (first, second, step))
    dtype, held = (tl.int64, np.int64) if wide else (tl.int32, np.int32)
    for index in range(*((0, first) if second is None else (first, second)), 1 if step is None else step):
        yield tl.tensor(quick_handle(np.array([index], held), dtype), dtype)


def _extreme(builtin: Any, *values: Any) -> Any:
    """Takes the minimum or maximum of each lane, as compiled code does."""
    if not any(isinstance(each, tl.tensor) for each in values):
        return builtin(*values)
    result = values[0]
    for each in values[1:]:
        result = (tl.minimum if builtin is min else tl.maximum)(result, each)
    return result
