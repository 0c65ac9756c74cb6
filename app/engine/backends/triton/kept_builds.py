"""Follows launches that bypass `JITFunction.run`, as those of libraries that keep each compiled kernel do."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from triton.compiler import CompiledKernel
from triton.runtime.jit import JITFunction

from kernelscope.engine.backends import recorder
from kernelscope.engine.backends.hooks import Hooks

OPTIONS = ("num_warps", "num_stages")


class Unkeepable:
    """Stands in for a build of ours, which a caller must not keep for its real launches."""

    def __init__(self, kernel: Any, options: Mapping[str, Any], build: Any = None) -> None:
        self._kernel, self._build = kernel, build
        self._options = {name: options[name] for name in OPTIONS if name in options and name not in kernel.arg_names}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._build, name)

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        def launch(*arguments: Any, stream: Any = None) -> None:
            self._kernel.run(*arguments, grid=tuple(grid), warmup=False, **self._options)

        return launch


def install(hooks: Hooks, note: Callable[..., None]) -> None:
    """`note` is given the recorder, the kernel, its build, its arguments and its options after each real launch."""
    hooks.wrap(CompiledKernel, "__getitem__", lambda real, build, grid: partial(_launch, note, real, build, grid))


def _launch(note: Callable[..., None], real: Any, build: Any, grid: Any, *arguments: Any, **named: Any) -> None:
    seen, kernel = recorder.current(), getattr(build.src, "fn", None)
    if not (seen and isinstance(kernel, JITFunction) and len(arguments) == len(kernel.arg_names)):
        real(build, grid)(*arguments, **named)
        return
    options = {name: getattr(build.metadata, name) for name in OPTIONS if name not in kernel.arg_names}
    if seen.shadows or seen.catch or seen.full_precision or recorder.edited():
        Unkeepable(kernel, options)[grid](*arguments)
    else:
        real(build, grid)(*arguments, **named)
        note(seen, kernel, build, arguments, options | {"grid": grid})
