"""What the hooks inside Triton are to do during one call of a side, and what they saw."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from kernelscope.model.report import Finding


@dataclass
class Watch:
    fill: int = 0  # which of the two patterns a stray load reads
    backwards: bool = False  # the interpreter runs programs last to first
    probing: bool = False  # TF32 is off, and autotuning takes the first config
    tf32: bool = False
    narrow: bool = False  # a kernel handled floats of fewer than 32 bits; looked for only while probing
    findings: list[Finding] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def find(self, cause: str, summary: str) -> None:
        if all(each.cause != cause for each in self.findings):
            self.findings.append(Finding(cause, summary, confirmed=True))

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)


_stack: list[Watch] = []  # not a context variable: a backward pass runs on a thread of PyTorch's


def current() -> Watch | None:
    return _stack[-1] if _stack else None


@contextmanager
def watching(watch: Watch) -> Iterator[None]:
    _stack.append(watch)
    try:
        yield
    finally:
        _stack.pop()
