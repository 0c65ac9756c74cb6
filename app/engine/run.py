"""A finished run: its description and every side's tensors."""

from dataclasses import dataclass, field

import torch

from kernelscope.engine.compare import compare
from kernelscope.model.report import Figures, RunInfo
from kernelscope.model.rules import Limit


@dataclass
class Run:
    info: RunInfo
    tensors: dict[tuple[str, str], torch.Tensor]  # by side and output; contiguous, on the run's device
    _figures: dict[tuple[str, str, str], Figures] = field(default_factory=dict)

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors.values())

    def figures(self, output: str, actual: str, expected: str) -> Figures:
        """With a limit of zero: for the figures that no tolerance changes."""
        key = output, actual, expected
        if key not in self._figures:
            self._figures[key] = compare(self.tensors[expected, output], self.tensors[actual, output], Limit()).figures
        return self._figures[key]
