"""What a back end offers for running chosen programs of a launch on virtual memory, in float64 and on the CPU."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, Protocol

import torch

from kernelscope.engine.backends.definitions import Replacements
from kernelscope.engine.backends.program_tape import ProgramId, ProgramTape
from kernelscope.engine.backends.shadow_launch import Line, Roundings
from kernelscope.engine.backends.virtual_memory import Array, VirtualMemory


@dataclass(frozen=True)
class KernelValue:
    """A variable inside a kernel."""

    dtype: str  # as the source has it
    data: Array  # with no axes for a scalar; for a pointer, each lane's offset in elements
    slot: int | None = None  # of the array into which a pointer leads
    constant: bool = False  # It is known when the kernel is compiled.


class Observer(Protocol):
    def site(self) -> Any:
        """Returns the expression that is being evaluated."""

    def begin(self, program: ProgramTape, describe: Callable[[Any], KernelValue | None]) -> None:
        """Is told that a program starts, and how to read its variables."""


@dataclass
class Interpretation:
    """How the programs of one call are to be run. One instance serves all its launches."""

    replacements: Replacements = field(default_factory=dict)
    roundings: Roundings = field(default_factory=Roundings)
    observer: Observer | None = None  # With one, each program is put on a tape.
    tick: Callable[[], None] = lambda: None
    most_operations: float = float("inf")  # of one program, after which it is abandoned
    reads_bits: bool = False  # A kernel may read a float's bits, which are then those of its rounded value.
    # What was seen.
    functions: dict[FunctionType, None] = field(default_factory=dict)  # kernels and device functions
    lines: dict[Line, str] | None = None  # as `ShadowLauncher.lines`, if they are wanted


class InterpretedLaunch(Protocol):
    function: FunctionType
    grid: ProgramId
    tensors: list[torch.Tensor]  # among the arguments
    names: list[str]  # of the parameter that each tensor is given for
    scalars: str  # equal for two launches whose other arguments are equal

    def run(
        self, addresses: Sequence[int], memory: VirtualMemory, programs: Iterable[ProgramId], how: Interpretation
    ) -> None:
        """Runs these programs. `addresses` has one for each tensor."""
