"""For a run too large to save whole: the worst element of each block, and all of those round the very worst."""

import math

import torch
from msgspec.structs import replace

from kernelscope.engine.compare.blocks import extent, take, whole
from kernelscope.engine.looks.elements import worst
from kernelscope.engine.looks.measuring import errors_in
from kernelscope.engine.run import Run
from kernelscope.model.rules import REFERENCE
from kernelscope.model.saved import KEPT
from kernelscope.model.views import Region, Subject, WorstRequest

_MOST_BLOCKS = 2**20
_REGIONS = 4  # for each candidate


def excerpt(run: Run, subjects: tuple[Subject, ...], most_bytes: int) -> dict[tuple[str, str], torch.Tensor]:
    """Outputs are kept whole, smallest first, while there is room."""
    if run.nbytes <= most_bytes:
        return run.tensors
    tensors, room = dict(run.tensors), most_bytes // 2
    groups = {each.name: [key for key in tensors if key[1] == each.name] for each in run.info.outputs}
    for name in sorted(groups, key=lambda name: sum(tensors[key].nbytes for key in groups[name])):
        room -= sum(tensors[key].nbytes for key in groups[name])
        each_element = 8 + sum(tensors[key].element_size() for key in groups[name])
        count = min(_MOST_BLOCKS, most_bytes // 4 // len(groups) // each_element)
        if room < 0 and name not in run.info.kept and tensors[REFERENCE, name].numel() > 2 * count:
            own = [replace(each, metric="ratio") for each in subjects if each.output == name]
            at = _positions(run, name, own, max(1, count))
            for key in groups[name]:
                tensors[key] = take(tensors[key].view(-1), at)
            tensors[KEPT, name] = at
    return tensors


def _positions(run: Run, name: str, subjects: list[Subject], count: int) -> torch.Tensor:
    tensor = run.tensors[REFERENCE, name]
    shape, strides, device = tensor.shape, tensor.stride(), tensor.device
    steps = _steps(shape, count, run.info.output(name).step_axis)
    cells = [-(-size // step) for size, step in zip(shape, steps, strict=True)]
    firsts = tuple((0, size) for size in cells)
    best = torch.zeros(math.prod(cells), dtype=torch.float64, device=device)
    chosen = _flat(firsts, [stride * step for stride, step in zip(strides, steps, strict=True)], device)
    around = []
    for subject in subjects:
        for block, errors in errors_in(run, subject, whole(tensor)):
            ratios = errors.ratio.flatten().nan_to_num(nan=torch.inf, posinf=torch.inf)
            cell = _flat(block, [math.prod(cells[axis + 1 :]) for axis in range(len(cells))], device, steps)
            better = ratios > best[cell]
            cell, ratios, at = cell[better], ratios[better], _flat(block, list(strides), device)[better]
            best.scatter_reduce_(0, cell, ratios, "amax")
            chosen[cell[ratios == best[cell]]] = at[ratios == best[cell]]
        for element in worst(run, WorstRequest(subject, whole(tensor), _REGIONS)).worst_first:
            box = _box(element.index, shape, count // 2 // _REGIONS // len(subjects))
            around.append(_flat(box, list(strides), device))
    positions: torch.Tensor = torch.cat([chosen, *around]).unique()
    return positions


def _steps(shape: torch.Size, count: int, step_axis: int | None) -> list[int]:
    """A block's lengths. The axis with the most blocks is coarsened, but steps are spared, for the drift."""
    steps = [1] * len(shape)
    while math.prod(cells := [-(-size // step) for size, step in zip(shape, steps, strict=True)]) > count:
        spared = [cell / (64 if axis == step_axis and cell > 1 else 1) * (cell > 1) for axis, cell in enumerate(cells)]
        steps[spared.index(max(spared))] *= 2
    return steps


def _box(index: tuple[int, ...], shape: torch.Size, count: int) -> Region:
    """Over the last two axes that are longer than 1."""
    long = [axis for axis, size in enumerate(shape) if size > 1][-2:]
    reach = int(count ** (1 / len(long))) // 2
    reaches = [reach * (axis in long) for axis in range(len(shape))]
    return tuple((max(0, at - by), min(size, at + by + 1)) for at, by, size in zip(index, reaches, shape, strict=True))


def _flat(region: Region, strides: list[int], device: torch.device, steps: list[int] | None = None) -> torch.Tensor:
    """For each element of the region, the sum of its position over the step, times the stride."""
    total = torch.zeros(extent(region), dtype=torch.int64, device=device)
    for axis, (span, stride) in enumerate(zip(region, strides, strict=True)):
        line = torch.arange(*span, device=device) // (steps[axis] if steps else 1) * stride
        total += line.view(-1, *[1] * (len(region) - axis - 1))
    return total.flatten()
