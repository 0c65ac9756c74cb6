"""Finds the functions, classes and constants that the user's code has replaced in libraries, and puts them back.

A copy is kept of the namespace of each watched module and class. Libraries rebind their own names too, so only some
differences count as monkeypatches, and the rest are accepted.
"""

import gc
import inspect
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from types import CodeType, FrameType, ModuleType
from typing import Any, NamedTuple

import torch

from kernelscope.tracebacks import is_users

_ABSENT: Any = object()
_IMMUTABLE_TYPE = 1 << 8  # the flag of a class that is written in C, and cannot be patched
_BATCH = 32  # namespaces that are compared in one call. Few change, and only their batches are compared again
_ALWAYS_WATCHED = frozenset({"torch", "triton", "numpy", "builtins", "math", "operator", "random", "copy", "time"})
_NEVER_WATCHED = {"kernelscope", "__main__", *sys.stdlib_module_names} - _ALWAYS_WATCHED
NEVER_PATCHING = _ALWAYS_WATCHED | _NEVER_WATCHED  # These packages patch no other.


class Monkeypatch(NamedTuple):
    owner: Any  # a module or a class
    attribute: str
    original: Any
    replacement: Any
    overrides: bool  # it may change what a reference computes

    def __str__(self) -> str:
        owner = self.owner
        prefix = f"{owner.__module__}.{owner.__qualname__}" if isinstance(owner, type) else owner.__name__
        return f"{prefix}.{self.attribute}"


class _Namespaces:
    def __init__(self) -> None:
        self.packages = set(_ALWAYS_WATCHED)
        self.modules: dict[str, Any] = {}
        self.owners: dict[int, Any] = {}
        self.live: list[Mapping[str, Any]] = []
        self.copies: list[dict[str, Any]] = []
        self._unchanged: dict[int, list[Any]] = {}  # the values of each batch that equalled its copies, by its start

    def add_new_modules(self) -> None:
        for name in sys.modules.keys() - self.modules.keys():
            module, watched = sys.modules.get(name), _package(name) in self.packages and "._" not in name
            if getattr(_namespace(module).get("__spec__"), "_initializing", False):
                continue
            self.modules[name] = module
            if watched and _namespace(module):
                self._add(module)
                for each in list(vars(module).values()):
                    if issubclass(type(each), type) and _package_of(each) in self.packages:
                        self._add(each)

    def watch(self, package: str) -> None:
        self.packages.add(package)
        self.modules = {name: each for name, each in self.modules.items() if _package(name) != package}

    def changed(self) -> list[tuple[Any, Mapping[str, Any], dict[str, Any]]]:
        owners, found = list(self.owners.values()), []
        for start in range(0, len(owners), _BATCH):
            batch = slice(start, start + _BATCH)
            # Listing the values takes a third of the time that looking up each key does.
            values = gc.get_referents(*self.live[batch])
            if _equal(values, self._unchanged.get(start)):
                continue
            pairs = zip(owners[batch], self.live[batch], self.copies[batch], strict=True)
            if differing := [(owner, live, copy) for owner, live, copy in pairs if not _equal(live, copy)]:
                found += differing
                self._unchanged.pop(start, None)
            else:
                self._unchanged[start] = values
        return found

    def _add(self, owner: Any) -> None:
        if id(owner) not in self.owners and not (isinstance(owner, type) and owner.__flags__ & _IMMUTABLE_TYPE):
            self.owners[id(owner)] = owner
            # A class shows its dict only through a proxy.
            self.live.append(gc.get_referents(vars(owner))[0] if isinstance(owner, type) else vars(owner))
            self.copies.append(dict(vars(owner)))


_namespaces = _Namespaces()


def accept_current_state() -> None:
    """Takes every library as it is now for the original."""
    global _namespaces
    if any(sys.modules.get(name) is not each for name, each in _namespaces.modules.items()):
        watched, _namespaces = _namespaces.packages, _Namespaces()  # Modules that were dropped must not be kept alive.
        _namespaces.packages |= watched & sys.modules.keys()
    _namespaces.add_new_modules()
    for _, live, copy in _namespaces.changed():
        copy.clear()
        copy.update(live)


def apply(patches: Iterable[Monkeypatch]) -> None:
    for each in patches:
        _set(each.owner, each.attribute, each.replacement)


@contextmanager
def switched(patches: Iterable[Monkeypatch], on: bool) -> Iterator[None]:
    """Puts known patches, or their originals, in force for a while. Unlike a sandbox it searches for no others."""
    before = [(each, vars(each.owner).get(each.attribute, _ABSENT)) for each in patches]
    try:
        for each, _ in before:
            _set(each.owner, each.attribute, each.replacement if on else each.original)
        yield
    finally:
        for each, value in reversed(before):
            _set(each.owner, each.attribute, value)


def in_force() -> dict[str, Monkeypatch]:
    return {str(each): each for changed in _namespaces.changed() for each in _patches(*changed)}


def watch(package: str) -> bool:
    """Watches a library from now on, and says whether that is new."""
    if is_new := package not in _namespaces.packages and package not in _NEVER_WATCHED:
        _namespaces.watch(package)
    return is_new


def copy_new_modules() -> None:
    _namespaces.add_new_modules()


def undo() -> list[Monkeypatch]:
    """Puts the originals back, and returns the monkeypatches that were in force."""
    undone = []
    for owner, live, copy in _namespaces.changed():
        for each in _patches(owner, live, copy):
            _set(owner, each.attribute, each.original)
            undone.append(each)
        copy.clear()
        copy.update(live)
    return undone


@contextmanager
def noting_calls(patches: Iterable[Monkeypatch], called: set[str]) -> Iterator[None]:
    """Adds to `called` each patch whose replacement runs, as it does if it was bound to another name while in force."""
    names = {id(code): str(each) for each in patches for code in _code_of(each.replacement)}

    def profile(frame: FrameType, event: str, builtin: Any) -> None:
        if name := names.get(id(frame.f_code if event == "call" else builtin if event == "c_call" else names)):
            called.add(name)

    if not names:
        yield
        return
    before = sys.getprofile()
    sys.setprofile(profile)
    try:
        yield
    finally:
        sys.setprofile(before if callable(before) else None)


def _patches(owner: Any, live: Mapping[str, Any], copy: Mapping[str, Any]) -> list[Monkeypatch]:
    found = []
    for name in live.keys() | copy.keys():
        old, new = copy.get(name, _ABSENT), live.get(name, _ABSENT)
        if old is new or _is_librarys_own(owner, name, old, new):
            continue
        bases = owner.__mro__[1:] if isinstance(owner, type) else ()
        meant = next((vars(base)[name] for base in bases if name in vars(base)), old) if old is _ABSENT else old
        if _is_definition(name, meant):
            found.append(Monkeypatch(owner, name, old, new, overrides=not _adapts_triton(owner, new)))
        elif old is _ABSENT and any(is_users(getattr(code, "co_filename", "<")) for code in _code_of(new)):
            found.append(Monkeypatch(owner, name, old, new, overrides=False))
    return found


def _is_definition(name: str, value: Any) -> bool:
    """Tells what a library defines from its caches and other state, which it must be free to change."""
    constant = isinstance(value, float | torch.dtype | ModuleType) and not name.startswith("_")
    return constant or callable(value) or isinstance(value, property | classmethod)


def _is_librarys_own(owner: Any, name: str, old: Any, new: Any) -> bool:
    """Says whether the library rebound its own name, as importing torch.compile does with torch.manual_seed."""
    if isinstance(new, ModuleType):  # Importing a submodule binds its name in the package.
        return _namespace(new).get("__name__") == f"{owner.__name__}.{name}"
    new = new.fget if isinstance(new, property) else new
    if home_of(new) != _package_of(owner):
        return False
    wraps_another = (
        hasattr(new, "__wrapped__") and old is not _ABSENT and inspect.unwrap(new) is not inspect.unwrap(old)
    )
    return "<locals>" in new.__code__.co_qualname and not wraps_another


def _adapts_triton(owner: Any, new: Any) -> bool:
    """Says whether Triton was wrapped, or patched by an installed library, for kernels that a reference may launch."""
    if _package_of(owner) != "triton" or home_of(new) in (None, "triton"):
        return False
    return hasattr(new, "__wrapped__") or not is_users(new.__code__.co_filename)


def home_of(value: Any) -> str | None:
    """Returns the package in which a function was written. Its __module__ may be that of one that it wraps."""
    return _package(value.__globals__.get("__name__")) if inspect.isfunction(value) else None


def _code_of(value: Any) -> list[CodeType | Any]:
    """Returns what a profiler sees when the value is called: code objects, or a built-in function itself."""
    if issubclass(type(value), type):
        return [each.__code__ for each in vars(value).values() if inspect.isfunction(each)]
    for wrapped in ("func", "__func__", "fget"):  # A partial, a method and a property each wrap one.
        if (inner := inspect.getattr_static(value, wrapped, None)) is not None and inner is not value:
            return _code_of(getattr(value, wrapped))
    if inspect.isfunction(value):
        return [getattr(inspect.unwrap(value), "__code__", value.__code__)]
    if inspect.isbuiltin(value):
        return [value]
    return _code_of(type(value)) if callable(value) else []


def _set(owner: Any, name: str, value: Any) -> None:
    if value is not _ABSENT:
        setattr(owner, name, value)
    elif name in vars(owner):
        delattr(owner, name)


def _equal(one: object, other: object) -> bool:
    try:
        return one == other
    except Exception:  # A value has been replaced, and the two cannot be compared, as tensors cannot.
        return False


def _namespace(module: Any) -> Mapping[str, Any]:
    # A lazy module would be imported by any ordinary attribute access.
    return ModuleType.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}


def _package(name: object) -> str:
    return str(name).partition(".")[0]


def _package_of(owner: Any) -> str:
    return _package(vars(owner).get("__module__" if isinstance(owner, type) else "__name__"))
