"""What a recorded run did: its ops and launches, the Python calls round them, and the memory that each touched."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import torch

from kernelscope.engine.common.templates import Template


@dataclass(eq=False)
class Memory:
    """A storage, from when it is made or wholly overwritten."""

    born: int  # the position of the step that did so
    last_written: int
    untouched: bool = False  # It was allocated without values, and nothing has used it since.
    from_launch: bool = False  # A kernel has had a part in its values.


class Slot(NamedTuple):
    """A tensor. Two that view the same memory in the same way are one."""

    memory: Memory
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    device: torch.device


class Use(NamedTuple):
    """A tensor as an argument."""

    slot: Slot
    grad: Literal["none", "leaf", "tracked"] = "none"
    shape_only: bool = False


# What a step is:
#   constant  values that were there before, or were drawn at random
#   op        one of PyTorch's
#   launch    a kernel's, or an op that launches one
#   call      a Python function, which stands for all the steps that it made
#   backward  a backward pass, likewise
Kind = Literal["constant", "op", "launch", "call", "backward"]


@dataclass(eq=False)
class Step:
    kind: Kind
    name: str
    function: Callable[..., Any]
    arguments: Template  # of the positional ones and the named ones
    uses: list[Use | torch.Tensor]  # A tensor without plain memory is kept as it is.
    start: int  # its position among the recording's steps, or that of its first part
    grad_enabled: bool = False
    results: list[Slot | None] = field(default_factory=list)  # For a call, its arguments follow, as it left them.
    reads: set[Memory] = field(default_factory=set)
    writes: set[Memory] = field(default_factory=set)
    numbers: tuple[float, ...] = ()  # among its arguments, other than shapes and axes
    computes: bool = False  # It does arithmetic on floats.
    is_tracked: bool = False  # Autograd follows it, or a call that it is part of.
    # These are for calls and backward passes.
    parts: list["Step"] = field(default_factory=list)
    end: int | None = None  # None while it runs
    is_repeatable: bool = True
    sources: list[tuple[Slot | None, torch.Tensor]] = field(default_factory=list)  # that get gradients

    @property
    def needs(self) -> set[Slot]:
        return {each.slot for each in self.uses if isinstance(each, Use) and not each.shape_only}

    @property
    def made(self) -> set[Slot]:
        return {each for each in self.results if each}


@dataclass
class Recording:
    steps: list[Step] = field(default_factory=list)  # constants, ops and launches, in order
    outermost: list[Step] = field(default_factory=list)  # the same, within the calls that made them
    makers: dict[Slot, Step] = field(default_factory=dict)  # the first step that gave each tensor
