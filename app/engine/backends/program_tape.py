"""What one program of a kernel computed, op by op, with what it takes to carry an adjoint back through each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from kernelscope.engine.backends.virtual_memory import Access, Array

ProgramId = tuple[int, int, int]
Pullback = Callable[[Array], Sequence[Array | None]]  # from a result's adjoint to those of the operands


@dataclass(slots=True, eq=False)
class Node:
    """A value that depends on loaded data. Indices and masks that do not are left off the tape."""

    kind: str  # "load", "store", "atomic", "select", "move" for a cast or a change of shape, or "compute"
    site: Any  # the expression that was being evaluated
    value: Array
    operands: Sequence["Node | None"] = ()
    pullback: Pullback | None = None
    access: Access | None = None
    combine: Any = None  # the ufunc of an atomic


@dataclass(eq=False)
class ProgramTape:
    id: ProgramId
    nodes: list[Node] = field(default_factory=list)
    writes: list[Node] = field(default_factory=list)  # the stores and atomics among the nodes
    operations: int = 0  # of the language, whether or not they are on the tape
