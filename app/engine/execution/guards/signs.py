"""Notices a reference that treats the two signs differently, and met only one: a ReLU on positive data."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from kernelscope.engine.common.tensors import is_castable, is_plain

_BY_SIGN = frozenset(
    ["relu", "relu6", "leaky_relu", "prelu", "rrelu", "elu", "selu", "celu", "softsign", "abs", "sign", "sgn"]
)
# These divide their input by sign if they are given a zero.
_BY_BOUND = frozenset(
    ["clamp", "clamp_min", "clamp_max", "clip", "hardtanh", "threshold", "maximum", "minimum", "max", "min"]
) | {"gt", "ge", "lt", "le"}
# On a GPU these answer a negative value with an assertion that ruins the context, and so may an index made from one.
_CHECK_RANGE = frozenset(["binary_cross_entropy", "multinomial", "bernoulli", "poisson", "long", "int"])


class Signs:
    def __init__(self) -> None:
        self.one_sided: str | None = None  # the first such op
        self.needs_range = False  # values of the other sign may be out of range for the reference

    def __call__(self, function: Callable[..., Any], arguments: Sequence[Any]) -> None:
        first, name = arguments[0] if arguments else None, getattr(function, "__name__", "").strip("_")
        if not (isinstance(first, torch.Tensor) and is_castable(first) and is_plain(first) and first.numel()):
            return
        to_index = name in ("to", "type") and any(each is torch.int64 or each is torch.int32 for each in arguments)
        self.needs_range |= name in _CHECK_RANGE or to_index
        if self.one_sided or first.is_meta:
            return
        at_zero = name in _BY_BOUND and any(_is_zero(each, name) for each in arguments[1:])
        if (name in _BY_SIGN or at_zero) and has_one_sign(first):
            self.one_sided = name


def has_one_sign(tensor: torch.Tensor) -> bool:
    low, high = tensor.detach().aminmax()
    return bool(low >= 0 or high <= 0)


def _is_zero(value: Any, op: str) -> bool:
    if isinstance(value, torch.Tensor):
        return is_plain(value) and not value.any()
    return type(value) in (int, float) and value == 0 and op not in ("max", "min")  # There a number is an axis.
