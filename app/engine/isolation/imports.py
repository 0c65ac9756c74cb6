"""Follows the imports of the user's code, so that monkeypatches are found and come back as in a new process."""

import builtins
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from unittest.mock import patch

from kernelscope.engine.common.torch_internals import never_compile
from kernelscope.engine.isolation import monkeypatches
from kernelscope.engine.isolation.monkeypatches import NEVER_PATCHING, Monkeypatch
from kernelscope.tracebacks import is_users


class _Patching(NamedTuple):
    """A module that patched a library while it was imported. It stays imported, and so will not do that again."""

    module: Any
    patches: list[Monkeypatch]


_patching: dict[str, _Patching] = {}


@contextmanager
def following_imports() -> Iterator[None]:
    """Copies each library that the user's code imports, before the next line can patch it."""
    real, depth, repeated = builtins.__import__, 0, set[str]()

    def hook(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        nonlocal depth
        importer, package = globals or {}, "" if level else name.partition(".")[0]
        by_user = is_users(importer.get("__file__") or "<")
        if package and (by_user or depth):
            for each in ({package, name} & _patching.keys()) - repeated:
                repeated.add(each)
                _patch_again(each)
        if not by_user and (depth or str(importer.get("__name__")).partition(".")[0] in NEVER_PATCHING):
            return real(name, globals, locals, fromlist, level)
        may_patch = not depth and package and package not in NEVER_PATCHING and not _is_loaded(name, fromlist)
        known, before = len(sys.modules), monkeypatches.in_force() if may_patch else None
        depth += 1
        try:
            module = real(name, globals, locals, fromlist, level)
        finally:
            depth -= 1
        if before is not None and len(sys.modules) != known:
            _note(name, [each for key, each in monkeypatches.in_force().items() if key not in before])
        is_unwatched = package and monkeypatches.watch(package)
        if is_unwatched or len(sys.modules) != known:
            monkeypatches.copy_new_modules()
        return module

    never_compile(hook)
    with patch.object(builtins, "__import__", hook):
        yield


def _is_loaded(name: str, fromlist: Any) -> bool:
    return name in sys.modules and getattr(sys.modules[name], "__dict__", {}).keys() >= set(fromlist or ())


def _note(imported: str, patches: list[Monkeypatch]) -> None:
    """Files each patch under the module that was imported, and under the package that it comes from."""
    for each in patches:
        for name in {imported, monkeypatches.home_of(each.replacement) or imported} - NEVER_PATCHING:
            if name not in _patching or _patching[name].module is not sys.modules.get(name):
                _patching[name] = _Patching(sys.modules.get(name), [])
            _patching[name].patches.append(each)


def _patch_again(name: str) -> None:
    module, patches = _patching[name]
    if module is None or module is not sys.modules.get(name):  # It was the user's own, and is imported anew.
        del _patching[name]
    else:
        in_force = monkeypatches.in_force()
        monkeypatches.apply(each for each in patches if str(each) not in in_force)
