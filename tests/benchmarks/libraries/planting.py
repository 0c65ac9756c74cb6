"""Puts a faulty copy of one kernel in the place of the library's, so that no other kernel is compiled again."""

import ast
import inspect
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

from catalog import gpu_or_emulation

_PACKAGES = ("liger_kernel", "fla")


@contextmanager
def planted(fault, site):
    module = sys.modules[fault.file.removesuffix(".py").replace("/", ".")]
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        # Triton reads a kernel's source from its file.
        scratch = Path(folder, Path(fault.file).name)
        scratch.write_text(fault.applied_to((site / fault.file).read_text("utf-8")), "utf-8")
        mutant = _layers(_define(scratch, fault.kernel, module))[-1]
        *wrappers, original = _layers(getattr(module, fault.kernel))
        if wrappers:
            stack.enter_context(patch.object(wrappers[-1], "fn", mutant))
        for owner, name in _references_to(original):
            stack.enter_context(patch.object(owner, name, mutant))
        yield


def _define(file, name, module):
    """Runs one definition of a file among the globals of the library's module, and leaves those as they are."""
    tree, defined = ast.parse(file.read_text("utf-8")), {}
    tree.body = [next(each for each in ast.walk(tree) if getattr(each, "name", None) == name)]
    with gpu_or_emulation():
        exec(compile(tree, str(file), "exec"), vars(module), defined)
    return defined[name]


def _layers(kernel):
    """Returns the heuristics and autotuners round a kernel, and last the kernel itself."""
    return [kernel] if inspect.isfunction(kernel.fn) else [kernel, *_layers(kernel.fn)]


def _references_to(kernel):
    modules = [module for name, module in list(sys.modules.items()) if name.partition(".")[0] in _PACKAGES]
    return [(module, name) for module in modules for name, value in vars(module).items() if value is kernel]
