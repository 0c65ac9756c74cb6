"""Finds the scheme by which a candidate quantises: the one whose error is part of the candidate's."""

import math
from collections.abc import Iterator

import torch

from kernelscope.engine.common.conversion import Tensors
from kernelscope.engine.compare.blocks import sample
from kernelscope.engine.float64.noise import ordinary, rms
from kernelscope.engine.low_bits import schemes, thresholds
from kernelscope.engine.low_bits.emulation import LEFT, RIGHT, Emulator, Recipe
from kernelscope.engine.low_bits.schemes import MISTAKES, Scheme


class Matcher:
    def __init__(self, emulator: Emulator, name: str, real: Tensors, truth: Tensors) -> None:
        """`real` has the float outputs of a candidate that quantises to the format of this name."""
        self._emulator, self._format, self._truth = emulator, name, truth
        self._weights = {
            key: sample(ordinary(truth[key])) / (rms(truth[key], ordinary(truth[key])) or 1) for key in real
        }
        self._real = self._vector(real)

    def best_recipe(self) -> Recipe:
        recipe, emulated = dict[str, Scheme](), self._vector(self._truth)
        total = (self._real - emulated).norm()
        while len(recipe) < thresholds.MOST_SITES and (self._real - emulated).norm() > thresholds.SETTLED_SHARE * total:
            left, best = self._real - emulated, None
            for site, scheme in self._further(recipe):
                tried = self._vector(self._emulator.result(recipe | {site: scheme}))
                along, size = left.dot(tried - emulated).item(), (tried - emulated).norm().item()
                is_clear = along * math.sqrt(len(left)) > thresholds.LEAST_SIGNIFICANCE * size * left.norm().item()
                if is_clear and along > thresholds.LEAST_SHARE * size**2 and (not best or along / size > best[0]):
                    best = along / size, site, scheme, tried
            if best is None:
                break
            recipe, emulated = recipe | {best[1]: best[2]}, best[3]
        return recipe

    def mistake(self, recipe: Recipe) -> tuple[str, Scheme] | None:
        """Returns the site and the mistaken scheme that give the candidate's result, if any do."""

        def left_by(tried: Recipe) -> float:
            return float((self._real - self._vector(self._emulator.result(tried))).norm())

        # A gross mistake hides the scheme, and then any near one will do. It may also have led to a false match.
        plain = [schemes.usual(self._format, each) for each in schemes.blocks(self._format, either_axis=False)]
        tries = (
            (site, scheme._replace(mistake=mistake), others)
            for site in dict.fromkeys([*recipe, *self._emulator.operands])
            for others in ([recipe, {}] if recipe.keys() - {site} else [{}])
            for scheme in dict.fromkeys([*([recipe[site]] if site in recipe else []), *plain])
            for mistake in MISTAKES
        )
        scored = ((left_by({**others, site: scheme}), site, scheme) for site, scheme, others in tries)
        left, site, scheme = min(scored, key=lambda each: each[0])
        # A result that is far smaller than the truth is no nearer to one guess than to another.
        before = min(left_by(recipe), float(self._real.norm()))
        return (site, scheme) if left < thresholds.EXPLAINED_SHARE * before else None

    def _further(self, recipe: Recipe) -> Iterator[tuple[str, Scheme]]:
        for site in (each for each in self._emulator.sites if each not in recipe):
            yield from ((site, each) for each in schemes.schemes(self._format, either_axis=site not in (LEFT, RIGHT)))
            if site == LEFT and self._format.endswith("4"):  # Activations may keep 8 bits beside weights in 4.
                yield from (
                    (site, schemes.usual(name, block)) for name in ("int8", "fp8") for block in ((1, 0), (0, 0))
                )

    def _vector(self, outputs: Tensors) -> torch.Tensor:
        parts = (sample(outputs[name]).double() * weight for name, weight in self._weights.items())
        return torch.cat([each.nan_to_num(0, 0, 0) for each in parts])
