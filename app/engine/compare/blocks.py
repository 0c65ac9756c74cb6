"""Walks a large tensor a block at a time, so that temporaries stay small, and pools blocks into a picture."""

import math
from collections.abc import Iterator

import torch

from kernelscope.schema.queries import Region

# Small enough for the cache on a CPU; large enough to hide launches on a GPU.
BLOCK_ELEMENTS = {"cpu": 2**18, "cuda": 2**23}
_SAMPLE = 2**16


def whole(tensor: torch.Tensor) -> Region:
    return tuple((0, size) for size in tensor.shape)


def extent(region: Region) -> tuple[int, ...]:
    return tuple(stop - start for start, stop in region)


def cut(tensor: torch.Tensor, region: Region) -> torch.Tensor:
    return tensor[tuple(slice(*span) for span in region)]


def take(tensor: torch.Tensor, *index: torch.Tensor) -> torch.Tensor:
    """Returns `tensor[index]`, even for dtypes that PyTorch cannot index."""
    bits = tensor.view(getattr(torch, f"int{8 * tensor.element_size()}"))
    return bits[tuple(each.to(tensor.device) for each in index)].view(tensor.dtype)


def sample(tensor: torch.Tensor) -> torch.Tensor:
    """Returns about `_SAMPLE` elements from all over the tensor. The stride is odd, so it meets every column."""
    flat = tensor.reshape(-1)
    return flat[:: len(flat) // _SAMPLE | 1]


def blocks(region: Region, device: torch.device) -> Iterator[Region]:
    """Yields parts of the region that together cover it, in row-major order."""
    most = BLOCK_ELEMENTS[device.type]
    sizes = extent(region)
    if math.prod(sizes) <= most:
        if 0 not in sizes:
            yield region
        return
    axis = next(axis for axis, size in enumerate(sizes) if size > 1)
    step = max(1, most // math.prod(sizes[axis + 1 :]))
    start, stop = region[axis]
    for at in range(start, stop, step):
        yield from blocks((*region[:axis], (at, min(at + step, stop)), *region[axis + 1 :]), device)


def index_in(region: Region, offset: int) -> tuple[int, ...]:
    """Returns the index, in the whole tensor, of the region's element at a row-major offset."""
    index = []
    for start, stop in reversed(region):
        offset, at = divmod(offset, stop - start)
        index.append(start + at)
    return tuple(reversed(index))


class MaxPicture:
    """A matrix reduced by maximum to cells of `steps` elements, filled in a part at a time. NaN wins."""

    def __init__(self, shape: tuple[int, int], steps: tuple[int, int], device: torch.device) -> None:
        self._steps = steps
        cells = [-(-size // step) for size, step in zip(shape, steps, strict=True)]
        self.cells = torch.full(cells, -torch.inf, dtype=torch.float64, device=device)

    def add(self, part: torch.Tensor, row: int, column: int) -> None:
        part = _pool(_pool(part, 1, column, self._steps[1]), 0, row, self._steps[0])
        top, left = row // self._steps[0], column // self._steps[1]
        cells = self.cells[top : top + part.shape[0], left : left + part.shape[1]]
        cells.copy_(torch.maximum(cells, part))


def _pool(values: torch.Tensor, dim: int, start: int, step: int) -> torch.Tensor:
    if step == 1:
        return values
    size = values.shape[dim]
    # The part may begin and end in the middle of a cell.
    head = min(size, -start % step)
    body = (size - head) // step * step
    pieces = zip(values.split([head, body, size - head - body], dim), (head, step, size - head - body), strict=True)
    return torch.cat([each.unflatten(dim, (-1, n)).amax(dim + 1) for each, n in pieces if each.shape[dim]], dim)
