"""The state of every random generator that a test may draw from."""

import random
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

_KINDS = {torch.Generator, np.random.Generator, np.random.RandomState, random.Random}


class Draws:
    def __init__(self, held: Iterable[object] = ()) -> None:
        """`held` is searched for generators besides the global ones."""
        own: list[Any] = [torch.default_generator, np.random, random, *(each for each in held if type(each) in _KINDS)]
        self._gpus = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
        self._states = [(each, _state(each)) for each in (*own, *self._gpus)]

    def anew(self) -> "Draws":
        """Returns the state of the same generators as it is now."""
        return Draws(generator for generator, _ in self._states)

    def restore(self) -> None:
        for generator, state in self._states:
            if isinstance(generator, np.random.Generator):
                generator.bit_generator.state = state
            else:
                (getattr(generator, "set_state", None) or generator.setstate)(state)
        if torch.cuda.is_initialized() and not self._gpus:  # They had drawn nothing yet.
            for generator in torch.cuda.default_generators:
                generator.manual_seed(generator.initial_seed())


def _state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return (getattr(generator, "get_state", None) or generator.getstate)()
