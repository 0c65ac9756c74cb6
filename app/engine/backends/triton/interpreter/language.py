"""Patches `triton.language` for the interpreter, also on a machine whose kernels are compiled.

Triton's own patching takes milliseconds for each launch and each call of a device function. Here the patches are worked
out once, and only set and unset.
"""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache, partial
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
from kernelscope.engine.backends.triton.float64 import interpreted
from kernelscope.engine.backends.triton.float64.widening import Widening
from kernelscope.engine.backends.triton.interpreter import (
    arithmetic,
    folds,
    libdevice,
    products,
    rewriting,
    scalars,
    statements,
)
from kernelscope.engine.backends.triton.interpreter.builder import Builder
from kernelscope.engine.backends.triton.interpreter.front_end import FrontEnd

# The engine's own kernels are compiled on another thread, which must wait while the language is patched.
in_use = threading.RLock()
_JITTED = (JITFunction, interpreter.InterpretedFunction)
_ABSENT = object()
_current_line = partial(running_line, within="run")


@dataclass
class _Compiled:
    """What a language has made of one function."""

    names: dict[str, Any]
    replacement: Replacement | None = None
    call: Callable[..., Any] | None = None
    launch: object = None  # in which its names were last looked up


_users_functions: dict[tuple["Language", FunctionType], _Compiled] = {}


def forget_functions() -> None:
    """Drops what would keep the user's modules alive."""
    _users_functions.clear()


def language(widened: bool) -> "Language":
    """Returns patches that fit the language as it is now, since the user's code may have changed it."""
    members = [each for module in (tl, tl.math) for each in vars(module).values()]
    return _language(widened, tuple(map(id, members)))


@lru_cache(8)
def _language(widened: bool, members: Hashable) -> "Language":
    return Language(widened)


class Language:
    def __init__(self, widened: bool) -> None:
        self.front_end = FrontEnd(Builder())
        self._widening = Widening(Roundings(everything=True), {}, _current_line) if widened else None
        self._how, self._launch = Interpretation(), object()
        self._own_functions: dict[tuple[Language, FunctionType], _Compiled] = {}  # Triton's, and the engine's
        self._builtin = cache(self._patched_builtin)
        self._patches = self._work_out_patches()
        self._stand_ins = {id(vars(tl).get(name)): value for owner, name, value in self._patches if owner is tl}

    @contextmanager
    def patched(self, builder: Builder, how: Interpretation) -> Iterator[None]:
        # A GPU overflows silently, and masked lanes divide by zero all the time.
        with in_use, np.errstate(all="ignore"):
            self._how, self._launch, front_end = how, object(), self.front_end
            front_end.builder, front_end.tick, front_end.most_operations = builder, how.tick, how.most_operations
            front_end.variant = _variant(how)
            if self._widening:
                self._widening.reset(how.roundings, {} if how.lines is None else how.lines, how.reads_bits)
            patches = [*self._patches, (interpreter, "interpreter_builder", builder)]
            before = [(owner, name, vars(owner).get(name, _ABSENT)) for owner, name, _ in patches]
            try:
                _set_all(patches)
                yield
            finally:
                _set_all(before)
                self._how, front_end.builder = Interpretation(), Builder()

    def function(self, function: FunctionType) -> Callable[..., Any]:
        """Returns what the interpreter runs for a kernel or a device function."""
        is_users, replacement = is_kernel_source(function.__code__.co_filename), None
        made = _users_functions if is_users else self._own_functions
        if (self, function) not in made:
            builtins = {each.__name__: partial(statements.extreme, each) for each in (min, max)}
            made[self, function] = _Compiled({"range": statements.counted, **builtins})
        if (known := made[self, function]).launch is self._launch and known.call:
            return known.call
        if is_users:
            self._how.functions[function] = None
            replacement = self._how.replacements.get(key_of(function.__code__))
        if is_users or not known.call:
            known.names |= {name: self._patched(each) for name, each in rewriting.names_of(function).items()}
        if not known.call or known.replacement is not replacement:
            call = rewriting.compiled(function, replacement or Replacement(rewriting.tree_of(function)), known.names)
            # One of Triton's own, such as tl.sum, counts as a single op.
            is_tritons = function.__module__.startswith("triton.language")
            known.call, known.replacement = self.front_end.cached(call) if is_tritons else call, replacement
        known.launch = self._launch
        return known.call

    def _patched(self, value: Any) -> Any:
        """Patches a function that was imported by name, and so misses the patches of its module."""
        if callable(value) and id(value) in self._stand_ins:
            return self._stand_ins[id(value)]
        if not isinstance(value, FunctionType):
            return value
        return libdevice.emulation_of(value) or (self._builtin(value) if tl.core.is_builtin(value) else value)

    def _patched_builtin(self, function: FunctionType) -> Callable[..., Any]:
        return self.front_end.cached(partial(function, _semantic=interpreter.interpreter_semantic))

    def _call(self, jitted: Any, /, *arguments: Any, **named: Any) -> Any:
        call = partial(self.function(jitted.fn), *arguments, **named)
        return self._widening.call(interpreter.interpreter_semantic, jitted, call) if self._widening else call()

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
        for part in (arithmetic, folds, products, scalars, libdevice):
            part.install(hooks)
        members = ((each, *member) for each in (tl, tl.core, tl.math, tl.tensor) for member in vars(each).items())
        builtins = [(owner, name) for owner, name, member in members if tl.core.is_builtin(member)]
        with Hooks() as shared:  # Triton 3.6 gives each function a semantic of its own, with the first builder.
            shared.set(interpreter, "TritonSemantic", lambda _: interpreter.interpreter_semantic)
            hooks.callback(interpreter._patch_lang(SimpleNamespace(__globals__={"tl": tl, "core": tl.core})).restore)
        hooks.set(interpreter, "_patch_lang", lambda _: interpreter._LangPatchScope())
        for owner, name in builtins:
            if isinstance(member := vars(owner)[name], FunctionType) and name not in ("static_assert", "device_print"):
                hooks.set(owner, name, self.front_end.cached(member))
        for name, member in list(vars(tl.tensor).items()):
            if isinstance(member, _JITTED):  # The compiler would bind it, as in x.sum().
                hooks.set(tl.tensor, name, lambda *given, member=member, **named: member(*given, **named))
        for name in ("__bool__", "__index__"):
            hooks.wrap(tl.tensor, name, self._reading)
        for owner in _JITTED:
            hooks.set(owner, "__call__", lambda jitted, /, *given, **named: self._call(jitted, *given, **named))
        hooks.set(tl.tensor, "T", property(_transposed))
        for owner in (tl, tl.core):
            hooks.set(owner, "range", statements.counted)
            hooks.set(owner, "static_assert", statements.static_assert)
        for name in ("reduce", "associative_scan"):  # As methods they would reach the compiler's own.
            hooks.set(tl.tensor, name, getattr(tl, name))
        hooks.set(interpreter.interpreter_semantic, "builder", self.front_end)
        hooks.wrap(interpreter.ReduceScanOpInterface, "apply", self._fold)
        if self._widening:
            interpreted.widen(hooks.enter_context(self._widening))

    def _reading(self, real: Any, tensor: Any) -> Any:
        self.front_end.note_read(tensor.handle)
        return real(tensor)

    def _fold(self, real: Any, ops: Any, inputs: Any) -> Any:
        if not isinstance(inputs, tuple):
            return real(ops, inputs)  # This comes back here with a tuple.
        given, made = [each.type for each in inputs], list[Any]()

        def fold(*handles: Any) -> tuple[Any, ...]:
            results = real(ops, tuple(map(tl.tensor, handles, given)))
            made[:] = [each.type for each in results]
            return tuple(each.handle for each in results)

        return tuple(map(tl.tensor, self.front_end.create_fold(fold, ops, *(each.handle for each in inputs)), made))


def _variant(how: Interpretation) -> Callable[[], Hashable]:
    """Returns what decides, besides its arguments, which ops a call comes to."""
    roundings, plain = how.roundings, (how.roundings._replace(lines=frozenset()), how.reads_bits)
    if how.lines is not None and roundings.everything:  # Only the front end sees which lines round.
        launch = object()
        return lambda: (launch, _current_line())
    if roundings.lines:
        chosen = roundings._replace(lines=frozenset(), everything=True), how.reads_bits
        return lambda: chosen if _current_line() in roundings.lines else plain
    return lambda: plain


def _set_all(values: list[tuple[Any, str, Any]]) -> None:
    for owner, name, value in values:
        if value is not _ABSENT:
            setattr(owner, name, value)
        elif name in vars(owner):
            delattr(owner, name)


def _transposed(tensor: Any) -> Any:
    *leading, rows, columns = range(len(tensor.shape))
    return tensor.permute(*leading, columns, rows)
