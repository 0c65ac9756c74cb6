"""Looks at an output of which a saved run has kept only some elements."""

import torch

from kernelscope.engine.compare.blocks import take
from kernelscope.engine.compare.errors import Errors
from kernelscope.engine.run import Run
from kernelscope.model.rules import NOISE
from kernelscope.model.saved import KEPT
from kernelscope.model.views import Region, Subject


def kept_in(run: Run, subject: Subject, region: Region) -> tuple[torch.Tensor, torch.Tensor, Errors]:
    """Where they lie in the run's tensors, their indices in the output, and their errors."""
    shape, flat = run.info.output(subject.output).shape, run.tensors[KEPT, subject.output]
    index = run.remember((KEPT, subject.output), lambda: torch.stack(torch.unravel_index(flat, shape), 1))
    low, high = torch.tensor(region).T
    at = ((index >= low) & (index < high)).all(1).nonzero()[:, 0]

    def pick(side: str) -> torch.Tensor:
        return take(run.tensors[side, subject.output], at)

    noise = pick(NOISE) if (NOISE, subject.output) in run.tensors else None
    return at, index[at], Errors(pick(subject.expected), pick(subject.actual), subject.limit, noise)
