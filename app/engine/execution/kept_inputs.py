"""Copies a run's smaller inputs, so that the window can show them."""

import torch

from kernelscope.engine.common.conversion import Tensors
from kernelscope.engine.execution.contract import unnamed_axis
from kernelscope.schema.dtypes import short_name
from kernelscope.schema.report import OutputInfo, shown_input
from kernelscope.schema.rules import INPUT
from kernelscope.schema.saved import TensorKey

MOST_BYTES = 2**27  # of all together
_MOST_TENSORS = 64


def kept_inputs(operands: Tensors) -> dict[TensorKey, torch.Tensor]:
    kept, room = {}, MOST_BYTES
    for name, tensor in list(operands.items())[:_MOST_TENSORS]:
        if 0 < tensor.nbytes <= room and not tensor.is_complex():
            room -= tensor.nbytes
            copy = tensor.detach().clone(memory_format=torch.contiguous_format)
            kept[TensorKey("values", INPUT, shown_input(name))] = copy
    return kept


def described(kept: dict[TensorKey, torch.Tensor]) -> tuple[OutputInfo, ...]:
    return tuple(
        OutputInfo(
            str(key.output), tuple(each.shape), short_name(each.dtype), tuple(map(unnamed_axis, range(each.dim())))
        )
        for key, each in kept.items()
    )
