"""Puts a faulty copy of one kernel in the place of the library's, so that no other kernel is compiled again."""

import ast
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

from catalog import gpu_or_emulation
from triton.runtime.jit import KernelInterface

_PACKAGES = ("liger_kernel", "fla")


@contextmanager
def planted(fault, site):
    module = sys.modules[fault.file.removesuffix(".py").replace("/", ".")]
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        # Triton reads a kernel's source from its file.
        scratch = Path(folder, Path(fault.file).name)
        scratch.write_text(fault.applied_to((site / fault.file).read_text("utf-8")), "utf-8")
        mutant = _layers(_define(scratch, fault.kernel, module))[-1]
        for owner, name in _references_to(_layers(getattr(module, fault.kernel))[-1]):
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
    return [kernel, *_layers(kernel.fn)] if isinstance(kernel.fn, KernelInterface) else [kernel]


def _references_to(kernel):
    """Returns each module and autotuner that holds the kernel, with the name under which it does."""
    modules = [module for name, module in list(sys.modules.items()) if name.partition(".")[0] in _PACKAGES]
    launchable = [each for module in modules for each in vars(module).values() if isinstance(each, KernelInterface)]
    wrappers = {id(wrapper): wrapper for each in launchable for wrapper in _layers(each)[:-1]}
    owners = [*modules, *wrappers.values()]
    return [(owner, name) for owner in owners for name, value in vars(owner).items() if value is kernel]
