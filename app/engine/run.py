"""A finished run: its description and every side's tensors."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch

from kernelscope.engine.compare import compare
from kernelscope.model.report import Figures, RunInfo
from kernelscope.model.rules import Limit

T = TypeVar("T")


@dataclass
class Run:
    info: RunInfo
    # By side and output; contiguous, on the run's device. The noise and masks are kept as if they were sides.
    tensors: dict[tuple[str, str], torch.Tensor]
    _known: dict[Hashable, Any] = field(default_factory=dict)

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors.values())

    def remember(self, key: Hashable, work_out: Callable[[], T]) -> T:
        """For what no tolerance changes."""
        if key not in self._known:
            self._known[key] = work_out()
        known: T = self._known[key]
        return known

    def figures(self, output: str, actual: str, expected: str) -> Figures:
        """With a limit of zero."""
        pair = self.tensors[expected, output], self.tensors[actual, output]
        return self.remember((output, actual, expected), lambda: compare(*pair, Limit()).figures)
