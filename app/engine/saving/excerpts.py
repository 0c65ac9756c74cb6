"""For a run too large to save whole: the worst element of each block, and all of those round the very worst."""

import math

import torch
from msgspec.structs import replace

from kernelscope.engine.compare.blocks import extent, take, whole
from kernelscope.engine.queries.elements import worst
from kernelscope.engine.run import Run
from kernelscope.schema.queries import ErrorMap, Region, WorstRequest
from kernelscope.schema.rules import REFERENCE
from kernelscope.schema.saved import TensorKey

_MOST_BLOCKS = 2**20
_STEPS_SPARED = 64  # times as many blocks along the steps as along another axis
_REGIONS = 4  # for each candidate


def excerpt(run: Run, error_maps: tuple[ErrorMap, ...], most_bytes: int) -> dict[TensorKey, torch.Tensor]:
    """Returns the tensors to save. Outputs are kept whole, smallest first, while there is room."""
    if run.nbytes <= most_bytes:
        return run.tensors
    tensors, room = dict(run.tensors), most_bytes // 2
    groups = {each.name: [key for key in tensors if key.output == each.name] for each in run.info.outputs}
    for name in sorted(groups, key=lambda name: sum(tensors[key].nbytes for key in groups[name])):
        room -= sum(tensors[key].nbytes for key in groups[name])
        each_element = 8 + sum(tensors[key].element_size() for key in groups[name])
        count = min(_MOST_BLOCKS, most_bytes // 4 // len(groups) // each_element)
        if room < 0 and name not in run.info.kept and run.values(REFERENCE, name).numel() > 2 * count:
            own = [replace(each, metric="ratio") for each in error_maps if each.output == name]
            at = _positions(run, name, own, max(1, count))
            for key in groups[name]:
                tensors[key] = take(tensors[key].view(-1), at)
            tensors[TensorKey("positions", None, name)] = at
    return tensors


def _positions(run: Run, name: str, error_maps: list[ErrorMap], count: int) -> torch.Tensor:
    tensor = run.values(REFERENCE, name)
    shape, strides, device = tensor.shape, tensor.stride(), tensor.device
    steps = _steps(shape, count, run.info.output(name).step_axis)
    cells = [-(-size // step) for size, step in zip(shape, steps, strict=True)]
    firsts = tuple((0, size) for size in cells)
    best = torch.zeros(math.prod(cells), dtype=torch.float64, device=device)
    chosen = _flat(firsts, [stride * step for stride, step in zip(strides, steps, strict=True)], device)
    around = []
    for error_map in error_maps:
        for block, errors in run.operands(error_map).errors():
            ratios = errors.ratio.flatten().nan_to_num(nan=torch.inf, posinf=torch.inf)
            cell = _flat(block, [math.prod(cells[axis + 1 :]) for axis in range(len(cells))], device, steps)
            better = ratios > best[cell]
            cell, ratios, at = cell[better], ratios[better], _flat(block, list(strides), device)[better]
            best.scatter_reduce_(0, cell, ratios, "amax")
            chosen[cell[ratios == best[cell]]] = at[ratios == best[cell]]
        for element in worst(run, WorstRequest(error_map, whole(tensor), _REGIONS)).worst_first:
            box = _box(element.index, shape, count // 2 // _REGIONS // len(error_maps))
            around.append(_flat(box, list(strides), device))
    positions: torch.Tensor = torch.cat([chosen, *around]).unique()
    return positions


def _steps(shape: torch.Size, count: int, step_axis: int | None) -> list[int]:
    """Returns a block's lengths. The axis with the most blocks is coarsened, but steps are spared, for the drift."""
    steps = [1] * len(shape)
    while math.prod(cells := [-(-size // step) for size, step in zip(shape, steps, strict=True)]) > count:
        spared = [
            0 if cell <= 1 else cell / (_STEPS_SPARED if axis == step_axis else 1) for axis, cell in enumerate(cells)
        ]
        steps[spared.index(max(spared))] *= 2
    return steps


def _box(index: tuple[int, ...], shape: torch.Size, count: int) -> Region:
    """Returns a region of about `count` elements round the index, over the last two axes that are longer than 1."""
    long = [axis for axis, size in enumerate(shape) if size > 1][-2:]
    reach = int(count ** (1 / len(long))) // 2
    reaches = [reach if axis in long else 0 for axis in range(len(shape))]
    return tuple((max(0, at - by), min(size, at + by + 1)) for at, by, size in zip(index, reaches, shape, strict=True))


def _flat(region: Region, strides: list[int], device: torch.device, steps: list[int] | None = None) -> torch.Tensor:
    """Returns for each element of the region the sum over the axes of its position // step * stride."""
    total = torch.zeros(extent(region), dtype=torch.int64, device=device)
    for axis, (span, stride) in enumerate(zip(region, strides, strict=True)):
        line = torch.arange(*span, device=device) // (steps[axis] if steps else 1) * stride
        total += line.view(-1, *[1] * (len(region) - axis - 1))
    return total.flatten()
