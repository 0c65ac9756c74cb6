"""Answers from a run's trace of stores: who stored this element, and where do the tiles lie?"""

import torch

from kernelscope.engine.backends.store_trace import BITS, STORE
from kernelscope.engine.run import Run
from kernelscope.schema.arrays import Array
from kernelscope.schema.launches import Store
from kernelscope.schema.queries import Grid, GridRequest, Origin, OriginRequest
from kernelscope.schema.saved import TensorKey


def marks_of(run: Run, candidate: str, output: str) -> torch.Tensor | None:
    marks = run.find("store marks", candidate, output)
    return marks if marks is not None and marks.shape == run.info.output(output).shape else None


def origin(run: Run, request: OriginRequest) -> Origin:
    """Returns the programs and source lines that stored one element."""
    marks = marks_of(run, request.candidate, request.output)
    if marks is None:
        return Origin(request.index, None)
    lengths = zip(request.index, request.shape, marks.shape, strict=True)
    index = tuple(int(_matching_position(torch.tensor(at), real, own)) for at, real, own in lengths)
    mark, implementation, stores = int(marks[index]), run.info.implementations[request.candidate], []
    for number in filter(None, (mark & STORE, mark >> BITS & STORE)):
        table = run.tensors[TensorKey("store table", request.candidate, None)]
        launch, _, *program, site, atomic = table[number].tolist()
        stores.append(
            Store(
                launch,
                tuple(program[: len(implementation.launches[launch].grid)]),
                implementation.sites[site],
                bool(atomic),
            )
        )
    return Origin(index, mark >> 2 * BITS, tuple(stores))


def grid(run: Run, request: GridRequest) -> Grid:
    """Returns the borders between programs. Along an axis that is not drawn, the first position stands for all."""
    view, marks = request.view, marks_of(run, request.candidate, request.view.error_map.output)
    if marks is None or not marks.dim():
        return Grid(None)
    at = [torch.tensor([[start]]) for start, _ in view.region]
    for place, (axis, most) in enumerate(((view.row_axis, view.max_rows), (view.column_axis, view.max_columns))):
        if axis is not None:
            start, stop = view.region[axis]
            at[axis] = torch.arange(start, stop, -(-(stop - start) // most)).unsqueeze(1 - place)
    own = [
        _matching_position(each, real, length)
        for each, real, length in zip(at, request.shape, marks.shape, strict=True)
    ]
    numbers = marks[tuple(own)].cpu() & STORE
    table = run.tensors[TensorKey("store table", request.candidate, None)].cpu()
    owners = table[numbers, 1:5]  # These columns identify the launch and the program.
    shifts = [(each - like).expand(numbers.shape) for each, like in zip(at, own, strict=True)]
    owners = torch.cat([owners, torch.stack(shifts, -1)], -1).add_(1).mul_(numbers[..., None] > 0)
    down, across = (owners.diff(dim=axis).any(-1).numpy() for axis in (0, 1))
    return Grid((Array.of(down), Array.of(across)))


def _matching_position(at: torch.Tensor, real: int, own: int) -> torch.Tensor:
    """Returns the position on a shrunk axis that has the same place in its tile, and is in the last tile if this is."""
    if (cut := real - own) <= 0:
        return at.clamp_max(own - 1)
    period = min(cut & -cut, 1 << own.bit_length() - 1)
    last = own % period or period
    return torch.where(at >= real - last, at - cut, at % (own - own % period))
