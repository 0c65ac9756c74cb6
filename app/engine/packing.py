"""A run's tensors on their way into a saved file, and out of it."""

import math
import uuid
from collections.abc import Iterator

import torch
from msgspec.structs import replace

from kernelscope.engine.excerpts import excerpt
from kernelscope.engine.run import Run
from kernelscope.model import saved
from kernelscope.model.saved import Piece, Saved, TensorInfo
from kernelscope.model.views import Subject

_PIECE = 2**20


def pieces(run: Run, subjects: tuple[Subject, ...], most_bytes: int) -> Iterator[Piece]:
    """`subjects` say which elements are the worst, should there be no room for all."""
    for (side, output), tensor in excerpt(run, subjects, most_bytes).items():
        info = TensorInfo(side, output, str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape))
        for part in tensor.reshape(-1).view(torch.uint8).split(_PIECE):
            yield Piece(info, part.cpu().numpy().tobytes())


def unpack(path: str) -> tuple[Saved, Run]:
    """Under a new id, since the run that it was saved from may still be open."""
    with saved.reading(path) as (found, archive):
        tensors = {}
        for position, info in enumerate(found.tensors):
            dtype = vars(torch).get(info.dtype)
            size = archive.getinfo(saved.member(position)).file_size
            if not isinstance(dtype, torch.dtype) or size != math.prod(info.shape) * dtype.itemsize:
                raise ValueError("a tensor is not as it is described")
            data = torch.empty(size, dtype=torch.uint8)
            with archive.open(saved.member(position)) as file:
                for part in data.split(16 * _PIECE):
                    part.numpy().data[:] = file.read(len(part))  # the last read checks the whole against its checksum
            tensors[info.side, info.output] = data.view(dtype).view(info.shape)
    run = replace(found.report.run, id=uuid.uuid4().hex, file=path)
    return replace(found, report=replace(found.report, run=run)), Run(run, tensors)
