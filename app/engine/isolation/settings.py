"""Process-wide state that the user's code may change, and that can be read and written back."""

import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from kernelscope.engine.common.torch_internals import private


@dataclass(frozen=True)
class Setting:
    name: str
    read: Callable[[], Any] = field(compare=False)
    write: Callable[[Any], object] = field(compare=False)
    overrides: bool = False  # it changes what library code computes, so a file's value must not reach the reference


def attribute(name: str, owner: Any, attribute: str) -> Setting:
    return Setting(name, lambda: getattr(owner, attribute), lambda value: setattr(owner, attribute, value))


def contents(name: str, mapping: Callable[[], Any], overrides: bool = False) -> Setting:
    """Returns the setting for all that a mutable mapping holds."""

    def write(wanted: dict[Any, Any]) -> None:
        live = mapping()
        for key in live.keys() - wanted.keys():
            del live[key]
        live.update({key: value for key, value in wanted.items() if key not in live or live[key] != value})

    return Setting(name, lambda: dict(mapping()), write, overrides)


def _folder() -> str | None:
    try:
        return os.getcwd()
    except OSError:  # It has been deleted.
        return None


def _go_to(folder: str | None) -> None:
    with suppress(OSError, TypeError):
        os.chdir(folder)  # type: ignore[arg-type]


def _set_warning_filters(filters: list[Any]) -> None:
    warnings.resetwarnings()
    warnings.filters[:] = filters  # type: ignore[index]


def _stream() -> torch.cuda.Stream | None:
    return torch.cuda.current_stream() if torch.cuda.is_initialized() else None


def _set_stream(stream: torch.cuda.Stream | None) -> None:
    torch.cuda.set_stream(stream or torch.cuda.default_stream())


def _module_hooks() -> Iterator[Setting]:
    for name, hooks in vars(torch.nn.modules.module).items():
        if name.startswith("_global_") and isinstance(hooks, dict):
            yield contents(f"torch.nn's {name.strip('_').replace('_', ' ')}", lambda hooks=hooks: hooks, True)  # type: ignore[misc]


SETTINGS = [
    Setting("the current folder", _folder, _go_to),
    contents("the environment", lambda: os.environ),
    Setting("sys.path", lambda: list(sys.path), lambda path: sys.path.__setitem__(slice(None), path)),
    *(attribute(f"sys.{name}", sys, name) for name in ("stdin", "stdout", "stderr")),
    Setting("the recursion limit", sys.getrecursionlimit, sys.setrecursionlimit),
    Setting("the warning filters", lambda: list(warnings.filters), _set_warning_filters),
    Setting("NumPy's error handling", np.geterr, lambda modes: np.seterr(**modes)),
    Setting("the CUDA stream", _stream, _set_stream),
    *_module_hooks(),
]
_CONFIG_MODULE = private("torch.utils._config_module:ConfigModule")


@contextmanager
def noting_config_writes(before: dict[Setting, Any]) -> Iterator[None]:
    """Adds to `before` each entry of torch.compile's configs that is written. There are too many to read them all."""

    def write(config: Any, name: str, value: Any) -> None:
        setting = attribute(f"{config.__name__}.{name}", config, name)
        if setting not in before and not name.startswith("_") and hasattr(config, name):
            before[setting] = setting.read()
        real(config, name, value)

    real = getattr(_CONFIG_MODULE, "__setattr__")  # noqa: B009
    with patch.object(_CONFIG_MODULE, "__setattr__", write) if _CONFIG_MODULE else nullcontext():
        yield
