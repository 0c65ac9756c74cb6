"""Puts the truths and the noise of blocks together, in the fewest bytes that judging them needs."""

import torch

from kernelscope.engine.blockwise.splitting import Split
from kernelscope.schema.rules import TRUTH
from kernelscope.schema.saved import TensorKey


class Stitched:
    def __init__(self, split: Split, dtypes: dict[str, torch.dtype]) -> None:
        """`dtypes` are those of the reference's outputs."""
        self._split, self._dtypes = split, dtypes
        self.tensors: dict[TensorKey, torch.Tensor] = {}

    def add(self, span: range, parts: dict[TensorKey, torch.Tensor]) -> None:
        """Takes one block. Where a candidate has no tensor of its own it gets the shared one, which must come first."""
        for key, part in parts.items():
            if key not in self.tensors:
                self.tensors[key] = self._new(key, part)
        for key, whole in self.tensors.items():
            part = parts.get(key, parts.get(_shared(key)))  # type: ignore[assignment]
            if part is not None:
                # bf16 would round a subnormal noise to zero, under which a flushed value is wrong.
                is_coarse = key.role == "noise" and whole.dtype == torch.bfloat16
                least = torch.finfo(torch.bfloat16).smallest_normal
                self._split.view(str(key.output), whole, span).copy_(part.clamp_min(least) if is_coarse else part)

    def _new(self, key: TensorKey, part: torch.Tensor) -> torch.Tensor:
        if (shared := self.tensors.get(_shared(key))) is not None:
            return shared.clone()
        shape, dtype = list(part.shape), part.dtype
        shape[self._split.outputs[str(key.output)]] = self._split.length
        if dtype.is_floating_point and self._dtypes[str(key.output)] != torch.float64:
            dtype = torch.bfloat16 if key.role == "noise" else torch.float32
        return part.new_zeros(shape, dtype=dtype)


def _shared(key: TensorKey) -> TensorKey:
    if key.role == "ties":
        return key
    return TensorKey(key.role, TRUTH if key.role == "values" else None, key.output)
