"""Compares two tensors: metrics and an overview map, in one pass."""

from functools import cache
from importlib import import_module
from importlib.util import find_spec

import torch

from kernelscope.engine.compare.plain import compare_plain
from kernelscope.engine.compare.totals import Comparison
from kernelscope.schema.rules import Limit

FUSED_FROM = 2**22  # elements, from which work is worth compiling a kernel for


def can_fuse(tensor: torch.Tensor) -> bool:
    return bool(tensor.is_cuda and tensor.numel()) and _compiles()


@cache
def _compiles() -> bool:
    return find_spec("triton") is not None and not import_module("triton").knobs.runtime.interpret


def compare(
    expected: torch.Tensor, actual: torch.Tensor, limit: Limit, noise: torch.Tensor | None = None
) -> Comparison:
    """Compares two contiguous tensors of one shape, on one device. Their dtypes may differ."""
    if can_fuse(expected):
        from kernelscope.engine.compare.fused import compare_fused

        with torch.cuda.device(expected.get_device()):
            return compare_fused(expected, actual, limit, noise)
    return compare_plain(expected, actual, limit, noise)
