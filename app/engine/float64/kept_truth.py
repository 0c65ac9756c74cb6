"""What a finished run keeps of its truth."""

from typing import NamedTuple

import torch

from kernelscope.engine.common.conversion import Tensors
from kernelscope.engine.float64.not_upcast import not_upcast_errors
from kernelscope.engine.float64.ops import Workload
from kernelscope.engine.float64.truth import Truth
from kernelscope.schema.report import NoiseInfo
from kernelscope.schema.rules import TRUTH
from kernelscope.schema.saved import TensorKey


class KeptTruth(NamedTuple):
    tensors: dict[TensorKey, torch.Tensor]  # its values and their noise
    noise: dict[str, NoiseInfo]
    not_upcast: dict[str, float]
    work: Workload

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(str(key.output) for key in self.tensors if key.role == "values")


def kept(truth: Truth, reference: Tensors) -> KeptTruth:
    tensors = {TensorKey("values", TRUTH, name): each for name, each in truth.values.items()}
    tensors |= {TensorKey("noise", None, name): each for name, each in truth.noise.items()}
    return KeptTruth(tensors, truth.info, not_upcast_errors(truth, reference), truth.first.seen.work)
