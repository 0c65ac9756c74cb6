"""Launches kernels with the edits that are in force in place of their source."""

import ast
from collections import defaultdict
from collections.abc import Callable, Iterator
from types import FunctionType, ModuleType
from typing import Any

from triton.runtime.jit import JITFunction

from kernelscope.engine.backends import recorder
from kernelscope.engine.backends.definitions import key_of
from kernelscope.engine.backends.shadow_launch import is_kernel_source
from kernelscope.engine.backends.triton import rewriting


def rewrite(real: Any, kernel: Any) -> Any:
    """Is the hook for the interpreter."""
    edits = recorder.edited()
    if not (edits and (replacement := edits.replacements.get(key_of(kernel.fn.__code__)))):
        return real(kernel)
    if kernel.fn not in edits.made:
        real(kernel)  # Other hooks put the emulations of libdevice among its globals.
        function: Callable[..., Any] = rewriting.compiled(kernel.fn, replacement, rewriting.names_of(kernel.fn))
        edits.made[kernel.fn] = function
    return edits.made[kernel.fn]


def prepare_compiled(kernel: Any) -> None:
    """Gives a kernel, and all that it calls, the edited source and caches of their own until the edits end."""
    if not (edits := recorder.edited()):
        return
    for each in _reachable(kernel, set()):
        if each.fn not in edits.made:
            edits.made[each.fn] = each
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
