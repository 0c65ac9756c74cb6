"""What a back end's hooks are to do during one call, and what they saw."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from msgspec.structs import replace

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
    # What the hooks saw.
    tf32: bool = False
    findings: list[Finding] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    launches: list[Launch] = field(default_factory=list)

    def find(self, cause: str, summary: str, location: Location | None) -> None:
        if all(each.cause != cause for each in self.findings):
            self.findings.append(Finding(cause, summary, confirmed=True, location=location, source="guard"))

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)

    def distinct_launches(self) -> tuple[Launch, ...]:
        return tuple(replace(launch, calls=calls) for launch, calls in Counter(self.launches).items())


# These are no context variables, since a backward pass runs on a thread of PyTorch's.
_recorders: list[LaunchRecorder] = []
_configs: list[Configs] = [None]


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
