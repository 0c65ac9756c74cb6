"""A finished run: its description, and the tensors that it keeps."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch

from kernelscope.engine.compare import compare
from kernelscope.engine.compare.operands import Operands
from kernelscope.schema.queries import ErrorMap
from kernelscope.schema.report import Metrics, RunInfo
from kernelscope.schema.rules import Limit
from kernelscope.schema.saved import Role, TensorKey

T = TypeVar("T")


@dataclass
class Run:
    info: RunInfo
    tensors: dict[TensorKey, torch.Tensor]  # contiguous, and on the run's device
    _known: dict[Hashable, Any] = field(default_factory=dict)

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors.values())

    def values(self, implementation: str, output: str) -> torch.Tensor:
        return self.tensors[TensorKey("values", implementation, output)]

    def find(self, role: Role, implementation: str | None, output: str | None) -> torch.Tensor | None:
        return self.tensors.get(TensorKey(role, implementation, output))

    def has(self, implementation: str, output: str) -> bool:
        return TensorKey("values", implementation, output) in self.tensors

    def noise(self, output: str, implementation: str | None = None) -> torch.Tensor | None:
        own = self.find("noise", implementation, output)
        return self.find("noise", None, output) if own is None else own

    def with_values(self, implementation: str, output: str, values: torch.Tensor) -> "Run":
        return Run(self.info, self.tensors | {TensorKey("values", implementation, output): values})

    def operands(self, error_map: ErrorMap) -> Operands:
        output = error_map.output
        actual = self.tensors[TensorKey("restarted" if error_map.restarted else "values", error_map.actual, output)]
        noise = self.noise(output, error_map.actual)
        return Operands(self.values(error_map.expected, output), actual, error_map.limit, noise)

    def remember(self, key: Hashable, work_out: Callable[[], T]) -> T:
        """Works something out once. It is for what no tolerance changes."""
        if key not in self._known:
            self._known[key] = work_out()
        known: T = self._known[key]
        return known

    def metrics(self, output: str, actual: str, expected: str) -> Metrics:
        """Returns the metrics of one result against another, under a limit of zero."""
        pair = self.values(expected, output), self.values(actual, output)
        return self.remember((output, actual, expected), lambda: compare(*pair, Limit()).metrics)
