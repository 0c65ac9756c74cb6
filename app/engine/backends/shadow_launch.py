"""What a back end needs in order to launch a kernel on float64 shadows, in place of its real tensors."""

import os
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from typing import NamedTuple, Protocol

import torch

Line = tuple[str, int]  # a file, and a line of it
NO_LINE: Line = ("", 0)  # PyTorch's own backward pass has none
_ENGINE = f"{Path(__file__).resolve().parents[1]}{os.sep}"


class NoFloat64(BaseException):
    """Says why a call cannot be made in float64. It is no Exception, so that the user's code cannot swallow it."""


class TooLargeInFloat64(NoFloat64):
    """A kernel's tiles do not fit, though those of another autotune config may."""


class Roundings(NamedTuple):
    """Which values a float64 run rounds to the dtype that they really have. By default it rounds none."""

    operands: bool = False  # those of matrix products, and what kernels read from and leave in memory
    everything: bool = False
    lines: frozenset[Line] = frozenset()  # all that these compute
    casts_only: bool = False  # of everything, only the casts to fewer bits
    tf32: bool = True  # whether a product that asks for TF32 gets it
    forwards: bool = False  # On a GPU later programs start first, unless this is set.

    @property
    def by_line(self) -> bool:
        return self.everything or bool(self.lines)


class ShadowLauncher(Protocol):
    roundings: Roundings
    lines: dict[Line, str]  # those that were seen to round, each with the coarsest format that it rounds to

    def launching(self, tensors: Sequence[torch.Tensor]) -> AbstractContextManager[list[torch.Tensor]]:
        """Gives the shadows of a launch's tensors. Afterwards the real ones get what the kernel wrote, rounded."""


# The formats that a line can round to, coarsest first.
FORMATS = ("bf16", "fp16", "TF32", "fp32")


def note_rounding(lines: dict[Line, str], line: Line, name: str) -> None:
    lines[line] = min(lines.get(line, name), name, key=FORMATS.index)


@cache
def is_kernel_source(file: str) -> bool:
    """Says whether a file may be a kernel's or its host code's. Unlike the user's files, installed libraries count."""
    frameworks = [Path(each.__file__ or "").parent for name in ("torch", "triton") if (each := sys.modules.get(name))]
    skipped = (_ENGINE, *(f"{each.resolve()}{os.sep}" for each in frameworks))
    return os.path.isfile(file) and not os.path.realpath(file).startswith(skipped) and not _is_standard(file)


def running_line(within: str) -> Line:
    """Returns the innermost line of kernel source on this thread's stack, as far out as a function named `within`."""
    frame = sys._getframe()
    while frame := frame.f_back:  # type: ignore[assignment]
        if is_kernel_source(frame.f_code.co_filename):  # This comes first, since a kernel may have that name too.
            return frame.f_code.co_filename, frame.f_lineno
        if frame.f_code.co_name == within:
            break
    return NO_LINE


def _is_standard(file: str) -> bool:
    return file.startswith(os.path.dirname(os.__file__)) and "-packages" not in file
