"""What the engine asks of each kernel language."""

from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from kernelscope.schema.errors import Location
from kernelscope.schema.machine import Need


class CompileError(NamedTuple):
    reason: str | None
    location: Location | None


class Backend(Protocol):
    need: Need  # what a candidate declares if it is written in this language

    def why_unavailable(self, no_gpu: str | None) -> str | None:
        """Says why its kernels cannot run here. `no_gpu` says why there is no GPU, if there is none."""

    def versions(self) -> dict[str, str]:
        """Returns the versions of its packages, by name."""

    def hooks(self, runs_files: bool) -> AbstractContextManager[object]:
        """Installs, until the block ends, the hooks through which it fills in the current `LaunchRecorder`."""

    def is_wrapper(self, error: BaseException) -> bool:
        """Says whether this is an exception of its own that only wraps its cause."""

    def compile_error(self, chain: list[BaseException]) -> CompileError | None:
        """Finds a failed compilation in an exception and its causes."""
