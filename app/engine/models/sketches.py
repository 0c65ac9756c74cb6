"""A few numbers for each output, from which its distance from another run's can be estimated without either tensor."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray

from kernelscope.engine.common.conversion import comparable
from kernelscope.engine.models import thresholds

Sketch = NDArray[np.float64]
# Sums under random signs keep distances, here to within about a tenth.
SUMS, _WIDTH = 64, 4096
_ELEMENTS, _VALUE, _NOT_FINITE = range(SUMS, SUMS + 3)
_BLOCK = 2**22  # elements that are in float64 at once
_SMALL = 2**13  # elements


def sketch_of(tensor: torch.Tensor) -> torch.Tensor:
    """The result stays on the device, so that nothing waits for it."""
    return _sketches(_flat(tensor)[None])[0]


class Queue:
    """Sketches small tensors of one length together, since for them the launches take all the time."""

    def __init__(self) -> None:
        self._waiting: list[tuple[torch.Tensor, bool]] = []  # each with whether it is a sketch already

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, tensor: torch.Tensor) -> None:
        is_large = tensor.numel() > _SMALL
        self._waiting.append((sketch_of(tensor) if is_large else _flat(tensor).clone(), is_large))

    def drained(self) -> list[Sketch]:
        groups: dict[object, list[int]] = {}
        for at, (each, is_done) in enumerate(self._waiting):
            groups.setdefault((is_done, len(each), each.dtype, each.device), []).append(at)
        found: dict[int, Sketch] = {}
        for places in groups.values():
            rows = torch.stack([self._waiting[at][0] for at in places])
            found.update(
                zip(places, (rows if self._waiting[places[0]][1] else _sketches(rows)).cpu().numpy(), strict=True)
            )
        self._waiting.clear()
        return [found[at] for at in sorted(found)]


def to_host(sketches: Sequence[torch.Tensor]) -> list[Sketch]:
    return list(torch.stack([each.to(sketches[0].device) for each in sketches]).cpu().numpy()) if sketches else []


def _flat(tensor: torch.Tensor) -> torch.Tensor:
    is_usual = tensor.layout == torch.strided and not (tensor.is_complex() or tensor.is_quantized)
    return (tensor.detach() if is_usual else comparable(tensor, tensor.device)).reshape(-1)


def _sketches(flats: torch.Tensor) -> torch.Tensor:
    """Returns the sketch of each row."""
    (count, length), device = flats.shape, flats.device
    total = torch.zeros(count, _WIDTH + 2, dtype=torch.float64, device=device)
    for number, block in enumerate(flats.split(_BLOCK, 1) if length else ()):
        values = block.double()
        usual = torch.where(values.abs() < thresholds.MASK_VALUE, values, 0.0)
        rows = torch.nn.functional.pad(usual, (0, -usual.shape[1] % _WIDTH)).view(count, -1, _WIDTH)
        mixed = _signs(device, number + 1)[: rows.shape[1]] @ rows
        total += torch.cat([mixed, usual.square().sum(1, keepdim=True), (usual != values).sum(1, keepdim=True)], 1)
    sums = (total[:, :_WIDTH] * _signs(device, 0)).view(count, -1, SUMS).sum(1)
    value = flats.double() if length == 1 else (total[:, _WIDTH : _WIDTH + 1] / max(1, length)).sqrt()
    return torch.cat([sums, torch.full_like(value, length), value, total[:, -1:]], 1)


def distance(reference: Sketch, other: Sketch) -> float:
    """Returns the RMS difference over the reference's RMS, or NaN for tensors of different sizes."""
    if reference[_ELEMENTS] != other[_ELEMENTS]:
        return float("nan")
    if reference[_NOT_FINITE] != other[_NOT_FINITE]:
        return float("inf")
    error, size = np.linalg.norm(reference[:SUMS] - other[:SUMS]), abs(reference[_VALUE]) * reference[_ELEMENTS] ** 0.5
    return float(error / size) if size > 0 else float("inf") if error else 0.0


def value_of(sketch: Sketch) -> float:
    """Returns a lone number, or else the RMS."""
    return float(sketch[_VALUE])


@cache
def _signs(device: torch.device, seed: int) -> torch.Tensor:
    signs = np.random.default_rng(seed).choice([-1.0, 1.0], _WIDTH)
    with torch.inference_mode(False):
        return torch.from_numpy(signs).to(device)
