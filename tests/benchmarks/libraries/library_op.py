"""One op of a library with its reference and inputs, as data."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

# The float64 workers rename PyTorch's dtypes after this import, and must still draw the same values.
BF16, FP32 = torch.bfloat16, torch.float32
IGNORED = -100


class Draw:
    """Seeded inputs, and the sizes that ops share. No size along the rows is a multiple of a tile."""

    def __init__(self, seed, tiny):
        self._generator = torch.Generator().manual_seed(seed)
        # With 201 rows, a GPU's programs each take several rows of a norm's backward pass.
        self.batch, self.tokens = (2, 3) if tiny else (3, 67)
        self.rows = self.batch * self.tokens
        # A sequence of either length has one whole chunk of 64 steps, and a part of another.
        self.steps = (1, 67, 2) if tiny else (2, 83, 2)

    def normal(self, *shape, mean=0.0, std=1.0, dtype=BF16):
        return (mean + std * torch.randn(shape, generator=self._generator, dtype=FP32)).to(dtype)

    def through(self, function, *shape, dtype=BF16):
        """Returns a function of normal values, such as their softmax."""
        return function(self.normal(*shape, dtype=FP32)).to(dtype)

    def activations(self, width):
        return self.normal(self.batch, self.tokens, width)

    def gain(self, width):
        return self.normal(width, mean=1.0, std=0.2)

    def indices(self, high):
        return torch.randint(high, (self.rows,), generator=self._generator)

    def labels(self, classes):
        labels = self.indices(classes)
        labels[1::7] = IGNORED
        return labels


@dataclass(frozen=True)
class LibraryOp:
    name: str
    inputs: Callable  # takes a Draw, and returns the arguments by name
    maths: Callable  # plain PyTorch, which is given fp32
    kernel: Callable
    fp32_outputs: tuple[int, ...] = ()  # positions of the outputs that the library does not return in 16 bits
    constants: tuple[str, ...] = ()  # float inputs for which the library gives no gradient
    in_place: tuple[str, ...] = ()
    backward: bool = True

    def draw(self, seed, tiny, device):
        return {name: each.to(device) for name, each in self.inputs(Draw(seed, tiny)).items()}

    def reference(self, **inputs):
        """Computes in fp32 and rounds once, so that no error of its own excuses the kernel's."""
        dtype = next(iter(inputs.values())).dtype
        wide = {name: each.float() if each.is_floating_point() else each for name, each in inputs.items()}
        outputs = _as_tuple(self.maths(**self._detached(wide)))
        return tuple(each if at in self.fp32_outputs else each.to(dtype) for at, each in enumerate(outputs))

    def candidate(self, **inputs):
        return _as_tuple(self.kernel(**self._detached(inputs)))

    def _detached(self, inputs):
        return {name: each.detach() if name in self.constants else each for name, each in inputs.items()}


def _as_tuple(outputs):
    return (outputs,) if torch.is_tensor(outputs) else tuple(outputs)
