"""Measures the error that a reference would have without its casts to fp32, for the `flash-attention` rule."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import torch

from kernelscope.engine import exceptions
from kernelscope.engine.backends.shadow_launch import NoFloat64
from kernelscope.engine.common.conversion import Tensors
from kernelscope.engine.float64.jitter import Jitter
from kernelscope.engine.float64.shadow_memory import has_shadow
from kernelscope.engine.float64.truth import Truth


class _NotUpcast(Jitter):
    """Rounds each result to the dtype that type promotion would give it, had no 16-bit tensor been cast to fp32."""

    def __init__(self) -> None:
        super().__init__()
        self._upcast_from: WeakKeyDictionary[torch.UntypedStorage, torch.dtype] = WeakKeyDictionary()

    def first_result(self, operands: Sequence[torch.Tensor], real: torch.Tensor, shadow: torch.Tensor) -> None:
        floats = [each for each in operands if has_shadow(each) and each.is_floating_point()]
        # A tensor with no axes takes no part in the promotion of those that have some.
        dtypes = set(map(self._dtype, [each for each in floats if each.dim()] or floats))
        if real.dtype == torch.float32 and dtypes in ({torch.float16}, {torch.bfloat16}):
            self._upcast_from[real.untyped_storage()] = dtypes.pop()
        if real.is_floating_point():
            shadow.copy_(shadow.to(self._dtype(real)))

    def _dtype(self, tensor: torch.Tensor) -> torch.dtype:
        return self._upcast_from.get(tensor.untyped_storage(), tensor.dtype)


def not_upcast_errors(truth: Truth, reference: Tensors) -> dict[str, float]:
    """Returns the largest error of each 16-bit output, against the truth rounded to its dtype."""
    names = [name for name in truth.noise if reference[name].element_size() == 2]
    if not names or torch.float32 not in truth.first.seen.work.dtypes:
        return {}
    try:
        values = truth.again(_NotUpcast()).values
    except (NoFloat64, Exception) as error:  # In 16 bits it may overflow, which says nothing of the candidate.
        exceptions.raise_if_fatal(error)
        return {}
    errors = {
        name: (values[name] - truth.values[name].to(reference[name].dtype)).abs().max()
        for name in names
        if values[name].shape == reference[name].shape
    }
    return {name: error.item() for name, error in errors.items() if error.isfinite()}
