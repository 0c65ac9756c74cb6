"""Compiles kernels with the edits that are in force in place of their source."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

from triton.runtime.jit import JITFunction

from kernelscope.engine.backends import recorder
from kernelscope.engine.backends.definitions import key_of
from kernelscope.engine.backends.shadow_launch import is_kernel_source
from kernelscope.engine.backends.triton.interpreter import rewriting


def prepare_compiled(kernel: Any) -> None:
    """Gives a kernel, and all that it calls, the edited source and caches of their own until the edits end."""
    if not (edits := recorder.edited()):
        return
    for each in _reachable(kernel, set()):
        if each.fn not in edits.prepared:
            edits.prepared.add(each.fn)
            if replacement := edits.replacements.get(key_of(each.fn.__code__)):
                edits.hooks.set(each, "_src", ast.unparse(replacement.tree))
            edits.hooks.set(each, "hash", None)
            edits.hooks.set(each, "device_caches", defaultdict(each.create_binder))
            edits.hooks.set(each, "_full_precision_caches", defaultdict(each.create_binder))
            edits.hooks.set(each, "_float64_twins", {})


def _reachable(kernel: Any, seen: set[FunctionType]) -> Iterator[Any]:
    if kernel.fn in seen or not is_kernel_source(kernel.fn.__code__.co_filename):
        return
    seen.add(kernel.fn)
    yield kernel
    scope, names = rewriting.names_of(kernel.fn), (*kernel.fn.__code__.co_names, *kernel.fn.__code__.co_freevars)
    values = [scope[name] for name in names if name in scope]
    values += [vars(each).get(name) for each in values if isinstance(each, ModuleType) for name in names]
    for each in values:
        if isinstance(each, JITFunction):
            yield from _reachable(each, seen)
