"""What a back end's hooks are to do during one call, and what they saw."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FunctionType
from typing import NamedTuple

from msgspec.structs import replace

from kernelscope.engine.backends.definitions import Replacements
from kernelscope.engine.backends.hooks import Hooks
from kernelscope.engine.backends.interpretation import InterpretedLaunch
from kernelscope.engine.backends.shadow_launch import ShadowLauncher
from kernelscope.engine.backends.store_trace import StoreTrace
from kernelscope.schema.errors import Location
from kernelscope.schema.findings import Finding
from kernelscope.schema.launches import Launch

Configs = int | Mapping[str, int] | None  # an autotune config for every kernel, or for each by name


@dataclass
class LaunchRecorder:
    fill: int = 0  # which of the two patterns a stray load reads
    backwards: bool = False  # the interpreter runs programs last to first
    full_precision: bool = False  # TF32 is off, and autotuning takes the first config unless one is pinned
    trace: StoreTrace | None = None
    shadows: ShadowLauncher | None = None  # with this, kernels run in float64 only
    catch: Callable[[InterpretedLaunch], None] | None = None  # is handed each launch, which is then not made
    judges_tuning: bool = False  # the interpreter's autotuner leaves behind what it has written, as a GPU's does
    # What the hooks saw.
    tf32: bool = False
    findings: list[Finding] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    launches: list[Launch] = field(default_factory=list)
    spoilt_by_tuning: list[tuple[str, Location]] = field(default_factory=list)  # It matters if it reaches a result.

    def has_found(self, cause: str) -> bool:
        return any(each.cause == cause for each in self.findings)

    def find(self, cause: str, summary: str, location: Location | None) -> None:
        if not self.has_found(cause):
            self.findings.append(Finding(cause, summary, confirmed=True, location=location, source="guard"))

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)

    def distinct_launches(self) -> tuple[Launch, ...]:
        return tuple(replace(launch, calls=calls) for launch, calls in Counter(self.launches).items())


class Edits(NamedTuple):
    replacements: Replacements
    hooks: Hooks  # undone when the edits end
    prepared: set[FunctionType]  # the kernels that a back end has readied for them


# These are no context variables, since a backward pass runs on a thread of PyTorch's.
_recorders: list[LaunchRecorder] = []
_configs: list[Configs] = [None]
_edits: list[Edits] = []


def current() -> LaunchRecorder | None:
    return _recorders[-1] if _recorders else None


@contextmanager
def recording(recorder: LaunchRecorder) -> Iterator[None]:
    _recorders.append(recorder)
    try:
        yield
    finally:
        _recorders.pop()


def pinned_config(kernel: str) -> int | None:
    configs = _configs[-1]
    return configs.get(kernel) if isinstance(configs, Mapping) else configs


@contextmanager
def pinning(configs: Configs) -> Iterator[None]:
    _configs.append(configs)
    try:
        yield
    finally:
        _configs.pop()


def edited() -> Edits | None:
    return _edits[-1] if _edits else None


@contextmanager
def editing(replacements: Replacements) -> Iterator[None]:
    """Makes every launch, compiled or interpreted, use these definitions of its kernels."""
    with Hooks() as hooks:
        _edits.append(Edits(replacements, hooks, set()))
        hooks.callback(_edits.pop)
        yield
