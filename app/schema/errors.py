"""Why something could not run."""

from typing import Literal

from msgspec import Struct

ErrorKind = Literal[
    "usage", "compile", "exception", "illegal-access", "crash", "timeout", "memory", "stopped", "lost", "connection"
]


class Location(Struct, frozen=True):
    """A line of a source file."""

    file: str
    line: int
    code: str = ""

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}" + (f": {self.code}" if self.code else "")


class ErrorInfo(Struct, frozen=True, tag=True):
    """A run error as plain data, which can cross a pipe or stand in a report."""

    kind: ErrorKind
    message: str
    location: Location | None = None
    details: str = ""
    implementation: str | None = None  # the reference or candidate that was running
    fatal: bool = False  # the engine is dead, or must be replaced
    smaller_sizes: tuple[tuple[str, int], ...] = ()  # at which a case that is too large to interpret would run

    def __str__(self) -> str:
        return self.message + (f"\n{self.location}" if self.location else "")


class RunError(Exception):
    def __init__(self, info: ErrorInfo) -> None:
        super().__init__(str(info))
        self.info = info


def usage_error(message: str) -> RunError:
    """Returns the error for a request that makes no sense."""
    return RunError(ErrorInfo("usage", message))


STOPPED = ErrorInfo("stopped", "Stopped.")
