"""What the engine asks of each kernel language."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from kernelscope.schema.errors import Location
from kernelscope.schema.machine import Need

# Is given a kernel's name, a function that launches it, and the launch's positional and named arguments.
LaunchReceiver = Callable[[str, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]


class CompileError(NamedTuple):
    reason: str | None
    location: Location | None


class Backend(Protocol):
    need: Need  # what a candidate declares if it is written in this language

    def why_unavailable(self, no_gpu: str | None) -> str | None:
        """Says why its kernels cannot run here. `no_gpu` says why there is no GPU, if there is none."""

    def versions(self) -> dict[str, str]:
        """Returns the versions of its packages, by name."""

    def hooks(self, runs_files: bool, callers_own: bool) -> AbstractContextManager[object]:
        """Installs, until the block ends, the hooks through which it fills in the current `LaunchRecorder`.

        `runs_files` says that a user's file will be run, which may import more. With `callers_own`, the kernels and
        their tensors are a script's, and may be on any device.
        """

    def launches_passed_to(self, receiver: LaunchReceiver) -> AbstractContextManager[object]:
        """Leaves it to the receiver to make each launch, as the host code asks for it, until the block ends."""

    def is_wrapper(self, error: BaseException) -> bool:
        """Says whether this is an exception of its own that only wraps its cause."""

    def compile_error(self, chain: list[BaseException]) -> CompileError | None:
        """Finds a failed compilation in an exception and its causes."""
