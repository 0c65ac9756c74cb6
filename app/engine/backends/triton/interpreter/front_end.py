"""Remembers which ops of the builder each call of the language comes to.

Triton's front end checks and promotes types in Python, which takes several times as long as the arithmetic on a small
tile. Its work depends only on the types of tensors and the values of constants, so it is done once for each.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import triton.language as tl

from kernelscope.engine.backends.triton.interpreter.builder import Builder, Handle, quick_handle
from kernelscope.engine.backends.virtual_memory import Abandoned

_PLAIN = {int, bool, str, type(None), type(...)}
_NEVER_CONSTANT = ("create_get_", "create_make_range", "create_print")  # A launch notes the lengths of its ranges.
_MOST_KNOWN = 2**15  # calls. Constants and launches would otherwise add to them for ever
_BETWEEN_TICKS = 256  # calls of the language


class _Uncacheable(Exception):
    pass


class _Step(NamedTuple):
    name: str
    arguments: list[Any]
    variables: list[tuple[int, int]]  # which of the arguments come from which of the values so far


@dataclass
class _Recording:
    values: list[Any]  # the handles that were given, and then each result
    steps: list[_Step] = field(default_factory=list)
    constants: dict[int, Any] = field(default_factory=dict)  # handles by their ids
    valid: bool = True

    def place(self, handle: Any) -> int | None:
        place = next((at for at, each in enumerate(self.values) if each is handle), None)
        self.valid &= place is not None or id(handle) in self.constants
        return place

    def note(self, name: str, arguments: Sequence[Any], result: Any) -> None:
        places = [(at, self.place(each)) for at, each in enumerate(arguments) if type(each) is Handle]
        variables = [(at, place) for at, place in places if place is not None]
        results = result if isinstance(result, tuple) else () if result is None else (result,)
        if name.endswith("_ty") or name == "get_cache_policy":
            return
        self.valid &= all(type(each) is Handle for each in results) and "descriptor" not in name
        if variables or name.startswith(_NEVER_CONSTANT):
            self.steps.append(_Step(name, list(arguments), variables))
            self.values += results
        else:
            self.constants |= {id(each): each for each in results}


class FrontEnd:
    """Stands between Triton's semantic and the builder."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.variant: Callable[[], Hashable] = lambda: None
        self.operations, self.most_operations = 0, float("inf")
        self.tick: Callable[[], None] = lambda: None
        self._known: dict[Hashable, tuple[list[_Step], Any] | None] = {}
        self._recording: _Recording | None = None
        self._within = False

    def __getattr__(self, name: str) -> Any:
        member = getattr(self.builder, name)
        return partial(self._build, name) if name.startswith(("create_", "get_")) else member

    def note_read(self, handle: Any) -> None:
        """Is told that Python has read a tensor's value, and may therefore branch on it. Any block counts as true."""
        if self._recording and handle.data.size == 1 and id(handle) not in self._recording.constants:
            self._recording.valid = False

    def cached(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **named: Any) -> Any:
            if self._within:
                return function(*arguments, **named)
            self.operations += 1
            if not self.operations % _BETWEEN_TICKS:
                self.tick()
                if self.operations > self.most_operations:
                    raise Abandoned
            handles: list[Any] = []
            try:
                key = (
                    function,
                    self.variant(),
                    _signature(arguments, handles),
                    *named,
                    _signature(tuple(named.values()), handles),
                )
            except _Uncacheable:
                return function(*arguments, **named)
            if known := self._known.get(key):
                return self._replay(*known, handles)
            self._within = True
            try:
                if key in self._known or len(set(map(id, handles))) < len(handles):
                    return function(*arguments, **named)
                self._recording = recording = _Recording(handles)
                result = function(*arguments, **named)
                template = _template(result, recording)
                if len(self._known) >= _MOST_KNOWN:
                    self._known.clear()
                self._known[key] = (recording.steps, template) if recording.valid else None
                return result
            finally:
                self._within, self._recording = False, None

        return call

    def _build(self, name: str, /, *arguments: Any, **named: Any) -> Any:
        recording, self._recording = self._recording, None  # A fold may call the language itself.
        try:
            op = partial(getattr(self.builder, name), **named)
            result = op(*arguments)
        finally:
            self._recording = recording
        if self.builder.tape:
            self.builder.note(name, op, arguments, result)
        if recording:
            recording.valid &= not named
            recording.note(name, arguments, result)
        return result

    def _replay(self, steps: list[_Step], template: Any, values: list[Any]) -> Any:
        builder = self.builder
        for name, fixed, variables in steps:
            arguments = fixed.copy()
            for at, place in variables:
                arguments[at] = values[place]
            result = (op := getattr(builder, name))(*arguments)
            if builder.tape:
                builder.note(name, op, arguments, result)
            if type(result) is tuple:
                values += result
            elif result is not None:
                values.append(result)
        return template(values)


def _signature(values: Sequence[Any], handles: list[Any]) -> Hashable:
    """Returns all that the front end can see of some arguments, and adds their handles to the list."""
    parts: list[Any] = []
    for value in values:
        kind = type(value)
        if kind is tl.tensor:
            if type(value.handle) is not Handle:
                raise _Uncacheable
            handles.append(value.handle)
            parts.append(vars(value).get("_type_name") or _type_name(value))
        elif kind in _PLAIN or kind is float:
            parts.append((kind, repr(value) if kind is float else value))  # NaN equals nothing, and -0.0 equals 0.0.
        elif kind is slice:
            parts.append((kind, _signature((value.start, value.stop, value.step), handles)))
        elif kind in (tuple, list, tl.tuple):
            parts.append((kind, _signature(list(value), handles)))
        elif kind is tl.constexpr:
            parts.append((kind, _signature((value.value,), handles)))
        elif isinstance(value, tl.dtype):
            parts.append((kind, str(value)))
        else:
            raise _Uncacheable
    return tuple(parts)


def _type_name(tensor: Any) -> str:
    name = tensor._type_name = str(tensor.type)
    return name


def _template(result: Any, recording: _Recording) -> Callable[[list[Any]], Any]:
    """Returns a function that makes the result again from the values of a replay."""
    if type(result) is tl.tensor and type(result.handle) is Handle:
        _type_name(result)
        place, constant, fields = recording.place(result.handle), result.handle, vars(result) | {"handle": None}

        def tensor(values: list[Any]) -> Any:
            made = object.__new__(tl.tensor)
            vars(made).update(fields)
            made.handle = quick_handle(constant.data, constant.dtype) if place is None else values[place]
            return made

        return tensor
    if type(result) in (tuple, list):
        parts = [_template(each, recording) for each in result]
        return lambda values: type(result)(each(values) for each in parts)
    is_void = type(result) is tl.tensor and result.handle is None
    recording.valid &= is_void or result is None or type(result) in (int, float, bool, tl.constexpr)
    return lambda values: result
