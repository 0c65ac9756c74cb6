"""The ops whose result jumps as their operand moves, and the hook through which a float64 run can steer them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch

# A kink is continuous itself, and only its gradient jumps.
Kind = Literal["rounding", "threshold", "selection", "kink"]
_KINDS: dict[Kind, str] = {
    "rounding": "round floor ceil trunc sign sgn bucketize searchsorted floor_divide",
    "threshold": "gt ge lt le",
    "selection": "topk sort argmax argmin kthvalue max_pool2d_with_indices max_pool3d_with_indices adaptive_max_pool2d",
    "kink": "relu leaky_relu_backward hardtanh_backward",
}
_BY_NAME = {name: kind for kind, names in _KINDS.items() for name in names.split()}
_ALONG_AN_AXIS = ("max", "min", "median")  # With no axis these give no index.


def kind_of(name: str, named: dict[str, Any]) -> Kind | None:
    """Returns the kind of choice that an op makes on these real arguments, if any."""
    operand = named.get(operand_key(name))
    if not isinstance(operand, torch.Tensor) or not operand.numel() or operand.is_complex():
        return None
    if _BY_NAME.get(name) == "selection" or (name in _ALONG_AN_AXIS and "dim" in named):
        return "selection"
    if _BY_NAME.get(name) == "threshold" and isinstance(other := named["other"], torch.Tensor):
        return "threshold" if operand.is_floating_point() or other.is_floating_point() else None
    if not operand.is_floating_point():
        return None
    target = named["self"].dtype if name == "copy" else named.get("dtype") if name == "_to_copy" else None
    to_integer = target is not None and not (target.is_floating_point or target.is_complex or target == torch.bool)
    return "rounding" if to_integer or named.get("rounding_mode") else _BY_NAME.get(name)


def operand_key(name: str) -> str:
    return "src" if name == "copy" else "self"


@dataclass(frozen=True)
class Choice:
    """One such op, about to be done on shadows."""

    kind: Kind
    name: str
    arguments: dict[str, Any]
    compute: Callable[[dict[str, Any]], Any]
    in_place: bool = False  # on its operand

    @property
    def operand(self) -> torch.Tensor:
        operand: torch.Tensor = self.arguments[operand_key(self.name)]
        return operand

    @property
    def scores(self) -> torch.Tensor:
        """Returns the values that decide. Of a comparison that is the difference, which may be exactly zero."""
        scores = self.operand.double()
        return scores - self.arguments["other"] if self.kind == "threshold" else scores

    def made(self, operand: torch.Tensor | None = None) -> Any:
        """Does the op, on another operand if one is given."""
        if operand is None:
            return self.compute(self.arguments)
        if self.in_place:
            self.operand.copy_(operand)
            return self.compute(self.arguments)
        return self.compute(self.arguments | {operand_key(self.name): operand})


class Chooser:
    """Leaves each choice as float64 makes it. Subclasses note it, or make it otherwise."""

    def choose(self, choice: Choice) -> Any:
        return choice.made()
