"""A run's tensors on their way into a .ksrun file, and out of it."""

import math
import os
import uuid
from collections.abc import Iterator

import torch
from msgspec.structs import replace

from kernelscope.engine.run import Run
from kernelscope.engine.saving.excerpts import excerpt
from kernelscope.schema.queries import ErrorMap
from kernelscope.schema.report import Report
from kernelscope.schema.rules import INPUT
from kernelscope.schema.saved import Piece, Saved, TensorInfo, TensorKey
from kernelscope.storage import run_file

_PIECE = 2**20  # bytes; small enough for a heatmap's answer to pass between two pieces on a slow link
_FETCH = 64 * _PIECE  # from a GPU at once


def pieces(run: Run, error_maps: tuple[ErrorMap, ...], most_bytes: int, cached: bool = False) -> Iterator[Piece]:
    """Yields the run's tensors. The error maps say which elements are the worst, should there be no room for all."""
    if not cached:  # A file that is passed on must not give away the user's inputs and weights.
        run = Run(run.info, {key: each for key, each in run.tensors.items() if key.implementation != INPUT})
    for key, tensor in excerpt(run, error_maps, most_bytes).items():
        info = TensorInfo(key, str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape))
        for fetched in tensor.reshape(-1).view(torch.uint8).split(_FETCH):
            for part in fetched.cpu().split(_PIECE):
                yield Piece(info, part.numpy().tobytes())


def write(path: str | os.PathLike[str], report: Report, run: Run, notes: str = "", cached: bool = False) -> None:
    """Writes a run of this process. A `cached` one is always whole."""
    with run_file.writing(path, report, notes, cached) as writer:
        for piece in pieces(run, report.error_maps(), run.nbytes if cached else run_file.WHOLE_UP_TO, cached):
            writer.add(piece)


def read(path: str, cached: bool = False) -> tuple[Saved, dict[TensorKey, torch.Tensor]]:
    with run_file.reading(path, cached) as (saved, archive):
        tensors = {}
        for position, info in enumerate(saved.tensors):
            dtype = vars(torch).get(info.dtype)
            size = archive.getinfo(run_file.member(position)).file_size
            if not isinstance(dtype, torch.dtype) or size != math.prod(info.shape) * dtype.itemsize:
                raise ValueError("a tensor is not as it is described")
            data = torch.empty(size, dtype=torch.uint8, device="cpu")
            with archive.open(run_file.member(position)) as file:
                for part in data.split(16 * _PIECE):
                    part.numpy().data[:] = file.read(len(part))  # The last read checks the whole against its checksum.
            tensors[info.key] = data.view(dtype).view(info.shape)
    return saved, tensors


def unpack(path: str) -> tuple[Saved, Run]:
    """Opens a saved run under a new id, since the run that it was saved from may still be open."""
    saved, tensors = read(path)
    info = replace(saved.report.run, id=uuid.uuid4().hex, file=path, inputs=())
    return replace(saved, report=replace(saved.report, run=info)), Run(info, tensors)
