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


def sketch_of(tensor: torch.Tensor) -> torch.Tensor:
    """The result stays on the device, so that nothing waits for it."""
    is_usual = tensor.layout == torch.strided and not (tensor.is_complex() or tensor.is_quantized)
    flat = (tensor.detach() if is_usual else comparable(tensor, tensor.device)).reshape(-1)
    total = torch.zeros(_WIDTH + 2, dtype=torch.float64, device=flat.device)
    for number, block in enumerate(flat.split(_BLOCK)):
        values = block.double()
        usual = torch.where(values.abs() < thresholds.MASK_VALUE, values, 0.0)
        rows = torch.nn.functional.pad(usual, (0, -len(usual) % _WIDTH)).view(-1, _WIDTH)
        mixed = _signs(flat.device, number + 1)[: len(rows)] @ rows
        total += torch.cat([mixed, usual.dot(usual)[None], (usual != values).sum()[None]])
    sums = (total[:_WIDTH] * _signs(flat.device, 0)).view(-1, SUMS).sum(0)
    value = flat.double() if len(flat) == 1 else (total[_WIDTH : _WIDTH + 1] / max(1, len(flat))).sqrt()
    return torch.cat([sums, torch.full_like(value, len(flat)), value, total[-1:]])


def to_host(sketches: Sequence[torch.Tensor]) -> list[Sketch]:
    return list(torch.stack([each.to(sketches[0].device) for each in sketches]).cpu().numpy()) if sketches else []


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
