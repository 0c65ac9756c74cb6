"""What the hooks inside Triton are to do during one call of a side, and what they saw."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from kernelscope.engine.stores.trace import Trace
from kernelscope.model.faults import Location
from kernelscope.model.findings import Finding
from kernelscope.model.launches import Launch

Pins = int | Mapping[str, int] | None  # an autotune config for every kernel, or for each by name


@dataclass
class Watch:
    fill: int = 0  # which of the two patterns a stray load reads
    backwards: bool = False  # the interpreter runs programs last to first
    probing: bool = False  # TF32 is off, and autotuning takes the first config unless one is pinned
    tf32: bool = False
    narrow: bool = False  # a kernel handled floats of fewer than 32 bits; looked for only while probing
    findings: list[Finding] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    launches: list[Launch] = field(default_factory=list)
    trace: Trace | None = None

    def find(self, cause: str, summary: str, location: Location | None) -> None:
        if all(each.cause != cause for each in self.findings):
            self.findings.append(Finding(cause, summary, confirmed=True, location=location))

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)


_stack: list[Watch] = []  # not a context variable: a backward pass runs on a thread of PyTorch's
_pins: list[Pins] = [None]


def pinned_config(kernel: str) -> int | None:
    pins = _pins[-1]
    return pins.get(kernel) if isinstance(pins, Mapping) else pins


@contextmanager
def pinning(pins: Pins) -> Iterator[None]:
    _pins.append(pins)
    try:
        yield
    finally:
        _pins.pop()


def current() -> Watch | None:
    return _stack[-1] if _stack else None


@contextmanager
def watching(watch: Watch) -> Iterator[None]:
    _stack.append(watch)
    try:
        yield
    finally:
        _stack.pop()
