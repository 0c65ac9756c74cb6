"""A reference without its casts to fp32, which is the baseline of the `flash-attention` rule."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from kernelscope import Candidate, Op
from kernelscope.schema.baselines import NOT_UPCAST


class _SkipUpcasts(TorchFunctionMode):
    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        to_fp32 = function is torch.Tensor.float or (function is torch.Tensor.to and args[-1] is torch.float32)
        if to_fp32 and args[0].dtype in (torch.float16, torch.bfloat16):
            return args[0]
        return function(*args, **(kwargs or {}))


def with_baseline(op: Op) -> Op:
    """Adds the baseline to an op whose reference upcasts with `upcast(x)` or `x.float()`."""

    def not_upcast(*inputs: Any) -> Any:
        assert callable(op.reference)
        with _SkipUpcasts():
            return op.reference(*inputs)

    return replace(op, candidates={**op.candidates, NOT_UPCAST: Candidate(not_upcast, spare=True)}, baseline=NOT_UPCAST)
