"""A run's tensors on their way to a file, and the description of a saved run."""

from typing import Literal, NamedTuple

from msgspec import Struct

from kernelscope.schema.report import Report

# What a run's tensor holds:
#   values       an implementation's output
#   noise        the expected rounding error of each element of an output, and an implementation's own where it has one
#   unwritten    the mask of the elements that a candidate never wrote
#   ties         the mask of those that are right because a choice may go either way
#   restarted    a stepped candidate's output when each step starts from the true state
#   store marks  for each element of a candidate's output, which stores wrote it
#   store table  the launch, program and source line of each of a candidate's stores
#   positions    the row-major offset of each element of an output that was saved in part
Role = Literal["values", "noise", "unwritten", "ties", "restarted", "store marks", "store table", "positions"]


class TensorKey(NamedTuple):
    role: Role
    implementation: str | None
    output: str | None


class TensorInfo(Struct, frozen=True):
    key: TensorKey
    dtype: str  # as PyTorch names it
    shape: tuple[int, ...]


class Piece(Struct, frozen=True, tag=True):
    """Some of a tensor's bytes. A tensor's pieces come in order, and together."""

    tensor: TensorInfo
    data: bytes


class Saved(Struct, frozen=True, tag=True):
    """All of a saved run but the elements of its tensors."""

    report: Report
    notes: str
    tensors: tuple[TensorInfo, ...]
    saved_at: str
