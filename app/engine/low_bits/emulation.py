"""Runs the reference in float64 with some of its operands quantised."""

from collections.abc import Mapping
from typing import Any

import torch

from kernelscope.engine.common.conversion import Tensors
from kernelscope.engine.common.tensors import is_castable, is_plain, view_like, whole_storage
from kernelscope.engine.float64.jitter import Jitter, Source
from kernelscope.engine.float64.truth import Truth
from kernelscope.engine.low_bits import thresholds
from kernelscope.engine.low_bits.schemes import Scheme

# The sites that may be quantised are these, and inputs and weights by their names.
LEFT, RIGHT, RESULT = "the left operand", "the right operand", "the result"
Recipe = Mapping[str, Scheme]  # by site


class Emulator:
    def __init__(self, truth: Truth, operands: Tensors) -> None:
        self._truth, products = truth, truth.first.seen.work.matmuls
        floats = {name: each for name, each in operands.items() if is_plain(each) and is_castable(each)}
        large = (name for name, each in floats.items() if each.numel() >= thresholds.FEWEST_QUANTISED)
        names = sorted(large, key=lambda name: -floats[name].numel())[: thresholds.MOST_INPUTS] if products != 1 else []
        self._inputs = {name: (_identity(floats[name]), floats[name]) for name in names}
        self.operands = [RIGHT, LEFT] if products else [RESULT]
        self.sites = list(dict.fromkeys([*self.operands, *names, RESULT]))

    def result(self, recipe: Recipe, eps: float = 0.0, seed: int = 0) -> Tensors:
        """With an `eps`, each scale and each quotient is as inexact as that."""
        if not recipe:
            return self._truth.values
        jitter = _Quantising(recipe, self._inputs, eps, seed)
        values = self._truth.again(jitter).values if recipe.keys() - {RESULT} else self._truth.values
        values = {name: each for name, each in values.items() if each.shape == self._truth.values[name].shape}
        values = self._truth.values | values
        if RESULT in recipe:
            values |= {name: jitter.quantised(RESULT, values[name]) for name in self._truth.noise}
        return values


class _Quantising(Jitter):
    def __init__(
        self, recipe: Recipe, inputs: Mapping[str, tuple[object, torch.Tensor]], eps: float, seed: int
    ) -> None:
        super().__init__(seed=seed)
        self._recipe, self._eps = recipe, eps
        self._inputs = {name: each for name, each in inputs.items() if name in recipe}

    def quantised(self, site: str, values: torch.Tensor) -> torch.Tensor:
        if site not in self._recipe or not values.is_floating_point() or not values.numel():
            return values
        return self._recipe[site].applied(values, self._inexact if self._eps else None)

    def input(self, values: torch.Tensor, source: Source) -> None:
        for name, (identity, tensor) in self._inputs.items():
            if identity == source.identity() and 0 not in tensor.stride():
                view = view_like(tensor, values.untyped_storage(), values.dtype)
                view.copy_(self.quantised(name, view))

    def factors(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        if name == "convolution":
            pairs = ("input", LEFT), ("weight", RIGHT)
            return arguments | {
                key: self.quantised(site, arguments[key].flatten(1)).view(arguments[key].shape) for key, site in pairs
            }
        keys = [key for key, each in arguments.items() if isinstance(each, torch.Tensor) and key != "out"][-2:]
        if name in ("_scaled_mm", "convolution_backward") or len(keys) < 2:
            return arguments
        left, right = (arguments[key] for key in keys)
        right = self.quantised(RIGHT, right.mT).mT if right.dim() > 1 else self.quantised(RIGHT, right)
        return arguments | {keys[0]: self.quantised(LEFT, left), keys[1]: right}

    def _inexact(self, values: torch.Tensor) -> torch.Tensor:
        values = values.clone()
        self._perturb(values, values != 0, self._eps / 2)
        return values


def _identity(tensor: torch.Tensor) -> tuple[int, int]:
    return Source.of(tensor.dtype, whole_storage(tensor, tensor.dtype).double()).identity()
