"""Why something could not run."""

from typing import Literal

from msgspec import Struct

FaultKind = Literal[
    "usage", "compile", "exception", "illegal-access", "crash", "timeout", "memory", "stopped", "lost", "connection"
]


class Location(Struct, frozen=True):
    file: str
    line: int
    code: str = ""

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}" + (f": {self.code}" if self.code else "")


class Fault(Struct, frozen=True, tag=True):
    kind: FaultKind
    message: str
    location: Location | None = None
    details: str = ""
    side: str | None = None  # the reference or candidate that was running
    fatal: bool = False  # the engine is dead, or must be replaced

    def __str__(self) -> str:
        return self.message + (f"\n{self.location}" if self.location else "")


class FaultError(Exception):
    def __init__(self, fault: Fault) -> None:
        super().__init__(str(fault))
        self.fault = fault


def refusal(message: str) -> FaultError:
    """The error for a request that makes no sense."""
    return FaultError(Fault("usage", message))


STOPPED = Fault("stopped", "Stopped.")
