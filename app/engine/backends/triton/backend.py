"""The Triton back end. It imports Triton only when asked, since that exists on Linux alone."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import torch

from kernelscope.engine.backends.backend import CompileError, LaunchReceiver
from kernelscope.engine.backends.hooks import Hooks
from kernelscope.engine.backends.triton import compile_errors
from kernelscope.engine.isolation import settings
from kernelscope.schema.machine import Need
from kernelscope.storage.cache_folders import writable


class TritonBackend:
    need: Need = "triton"

    def __init__(self) -> None:
        self._usable = self._interprets = False

    def why_unavailable(self, no_gpu: str | None) -> str | None:
        if not find_spec("triton"):
            return "Triton is not installed (it is made for Linux only)"
        triton = import_module("triton")
        self._usable, self._interprets = True, bool(no_gpu or triton.knobs.runtime.interpret)
        for name, knobs in vars(triton.knobs).items():
            if isinstance(knobs, triton.knobs.base_knobs):
                settings.SETTINGS.append(settings.contents(f"triton.knobs.{name}", partial(vars, knobs)))
        if self._interprets and (wrong := self._self_test()):
            self._usable = False
            failed = f"the interpreter of Triton {triton.__version__} failed its self-test ({wrong})"
            return f"{failed}; install Triton 3.6 to 3.9"
        return None

    def versions(self) -> dict[str, str]:
        return {"triton": sys.modules["triton"].__version__} if "triton" in sys.modules else {}

    @contextmanager
    def hooks(self, runs_files: bool, callers_own: bool) -> Iterator[None]:
        with Hooks() as hooks:
            if self._usable:
                self._install(hooks, self._interprets and not (callers_own and self._has_other_device()))
            yield

    @contextmanager
    def launches_passed_to(self, receiver: LaunchReceiver) -> Iterator[None]:
        with Hooks() as hooks:
            if self._usable:
                from kernelscope.engine.backends.triton import launches

                launches.pass_on(hooks, receiver)
            yield

    def is_wrapper(self, error: BaseException) -> bool:
        return type(error).__module__.startswith("triton")

    def compile_error(self, chain: list[BaseException]) -> CompileError | None:
        return compile_errors.compile_error(chain)

    def _install(self, hooks: Hooks, interprets: bool) -> None:
        from kernelscope.engine.backends.triton import failures, launches
        from kernelscope.engine.backends.triton.interpreter import language

        hooks.callback(language.forget_functions)
        launches.hook_autotuner(hooks)
        if not interprets:
            launches.hook_compiled(hooks)
            failures.install(hooks, interprets=False)
            cache = Path(sys.modules["triton"].knobs.cache.dir)
            if (usable := writable(cache, "triton")) != cache:
                _set_variable(hooks, "TRITON_CACHE_DIR", str(usable))
            return
        from kernelscope.engine.backends.triton import interpreted_launches

        interpreted_launches.install(hooks)
        failures.install(hooks, interprets=True)
        _set_variable(hooks, "TRITON_INTERPRET", "1")

    def _has_other_device(self) -> bool:
        """Says whether Triton compiles for a device that we do not list, such as an XPU."""
        return torch.accelerator.is_available() and not sys.modules["triton"].knobs.runtime.interpret

    def _self_test(self) -> str:
        """Returns what the interpreter gets wrong with our hooks in place."""
        try:
            from kernelscope.engine.backends.triton.interpreter import selftest

            with self.hooks(runs_files=False, callers_own=False):
                return ", ".join(selftest.failures())
        except Exception as error:
            return repr(error)


def _set_variable(hooks: Hooks, name: str, value: str) -> None:
    if name in os.environ:
        hooks.callback(os.environ.__setitem__, name, os.environ[name])
    else:
        hooks.callback(os.environ.pop, name, None)
    os.environ[name] = value
