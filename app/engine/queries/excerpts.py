"""Reads an output of which a saved run has kept only some elements."""

import torch

from kernelscope.engine.compare.errors import Errors
from kernelscope.engine.run import Run
from kernelscope.schema.queries import ErrorMap, Region
from kernelscope.schema.saved import TensorKey


def kept_in(run: Run, error_map: ErrorMap, region: Region) -> tuple[torch.Tensor, torch.Tensor, Errors]:
    """Returns for the kept elements of a region their offsets in the run's tensors, their indices, and their errors."""
    key, shape = TensorKey("positions", None, error_map.output), run.info.output(error_map.output).shape
    index = run.remember(key, lambda: torch.stack(torch.unravel_index(run.tensors[key], shape), 1))
    low, high = torch.tensor(region).T
    at = ((index >= low) & (index < high)).all(1).nonzero()[:, 0]
    return at, index[at], run.operands(error_map).errors_at(at)
