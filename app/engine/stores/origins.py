"""Keeps a trace with its run, and answers from it: who stored this element, and where do the tiles lie?"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from msgspec.structs import replace

from kernelscope.engine.calling import Outputs
from kernelscope.engine.guards.watch import Watch
from kernelscope.engine.run import Run
from kernelscope.engine.stores.trace import BITS, STORE
from kernelscope.model.arrays import Array
from kernelscope.model.blame import locate
from kernelscope.model.faults import Location
from kernelscope.model.launches import Launch, Store
from kernelscope.model.views import Grid, GridRequest, Origin, OriginRequest

_TABLE = ""  # in place of an output's name


def _key(candidate: str, output: str) -> tuple[str, str]:
    return f"stored by {candidate}", output


def distinct(launches: Sequence[Launch]) -> tuple[Launch, ...]:
    return tuple(replace(launch, calls=calls) for launch, calls in Counter(launches).items())


def sites(watch: Watch) -> tuple[tuple[Location, ...], ...]:
    return tuple(tuple(locate(*line) for line in site) for site in watch.trace.sites) if watch.trace else ()


def kept(watch: Watch, candidate: str, results: Outputs) -> dict[tuple[str, str], torch.Tensor]:
    """The marks of each result, and the table of stores that they point into."""
    if not (watch.trace and watch.launches):
        return {}
    marks = {name: found for name, each in results.items() if (found := watch.trace.of(each)) is not None}
    places = {launch: place for place, launch in enumerate(dict.fromkeys(watch.launches))}
    table = np.array(watch.trace.stores, np.int64)
    kinds = np.array([places[launch] for launch in watch.launches])[np.minimum(table[:, 0], len(watch.launches) - 1)]
    marks[_TABLE] = np.column_stack([kinds, table])
    return {_key(candidate, name): torch.from_numpy(each.copy()) for name, each in marks.items()}


def marks_of(run: Run, candidate: str, output: str) -> torch.Tensor | None:
    marks = run.tensors.get(_key(candidate, output))
    return marks if marks is not None and marks.shape == run.info.output(output).shape else None


def origin(run: Run, request: OriginRequest) -> Origin:
    marks = marks_of(run, request.candidate, request.output)
    if marks is None:
        return Origin(request.index, None)
    lengths = zip(request.index, request.shape, marks.shape, strict=True)
    index = tuple(int(_like(torch.tensor(at), real, own)) for at, real, own in lengths)
    mark, side, stores = int(marks[index]), run.info.sides[request.candidate], []
    for number in filter(None, (mark & STORE, mark >> BITS & STORE)):
        launch, _, *program, site, atomic = run.tensors[_key(request.candidate, _TABLE)][number].tolist()
        stores.append(Store(launch, tuple(program[: len(side.launches[launch].grid)]), side.sites[site], bool(atomic)))
    return Origin(index, mark >> 2 * BITS, tuple(stores))


def grid(run: Run, request: GridRequest) -> Grid:
    """Along an axis that is not drawn, the region's first position stands for all."""
    view, marks = request.view, marks_of(run, request.candidate, request.view.subject.output)
    if marks is None or not marks.dim():
        return Grid(None)
    at = [torch.tensor([[start]]) for start, _ in view.region]
    for place, (axis, most) in enumerate(((view.row_axis, view.max_rows), (view.column_axis, view.max_columns))):
        if axis is not None:
            start, stop = view.region[axis]
            at[axis] = torch.arange(start, stop, -(-(stop - start) // most)).unsqueeze(1 - place)
    own = [_like(each, real, length) for each, real, length in zip(at, request.shape, marks.shape, strict=True)]
    numbers = marks[tuple(own)].cpu() & STORE
    owners = run.tensors[_key(request.candidate, _TABLE)].cpu()[numbers, 1:5]  # the launch, and the program
    laps = [(each - like).expand(numbers.shape) for each, like in zip(at, own, strict=True)]
    owners = torch.cat([owners, torch.stack(laps, -1)], -1).add_(1).mul_(numbers[..., None] > 0)
    down, across = (owners.diff(dim=axis).any(-1).numpy() for axis in (0, 1))
    return Grid((Array.of(down), Array.of(across)))


def _like(at: torch.Tensor, real: int, own: int) -> torch.Tensor:
    """The position on a shrunk axis that has the same place in its tile, and is in the last tile if this is."""
    if (cut := real - own) <= 0:
        return at.clamp_max(own - 1)
    period = min(cut & -cut, 1 << own.bit_length() - 1)
    last = own % period or period
    return torch.where(at >= real - last, at - cut, at % (own - own % period))
