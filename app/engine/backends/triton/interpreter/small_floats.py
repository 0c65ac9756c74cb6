"""bf16 and fp8 in NumPy, which has neither. Values are held as their bits."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray


class SmallFloat:
    def __init__(self, dtype: torch.dtype) -> None:
        self._info = torch.finfo(dtype)
        self._saturates = dtype.itemsize == 1  # A GPU's conversion to fp8 does.
        self.storage = np.dtype(f"u{dtype.itemsize}")
        every = np.arange(256**dtype.itemsize, dtype=self.storage)
        self._values: NDArray[np.float32] = torch.from_numpy(every).view(dtype).float().numpy()
        self._sign = len(every) // 2
        self._ascending = self._values[: self._sign][~np.isnan(self._values[: self._sign])].astype(np.float64)

    def decode(self, bits: NDArray[Any]) -> NDArray[np.float32]:
        return np.asarray(self._values[bits])

    def encode(self, values: NDArray[Any], toward_zero: bool = False) -> NDArray[Any]:
        """Rounds once, to nearest even, from any dtype."""
        exact = np.asarray(values, np.float64)
        size = np.abs(exact)
        _, exponent = np.frexp(np.maximum(size, self._info.smallest_normal))
        step = np.ldexp(self._info.eps, exponent - 1)
        rounded = (np.trunc if toward_zero else np.rint)(size / step) * step
        if self._saturates:
            rounded = np.minimum(rounded, self._info.max)
        # Positive floats count up with their bits. Anything past the largest lands on infinity.
        bits = np.searchsorted(self._ascending, rounded) + self._sign * np.signbit(exact)
        return np.where(np.isnan(exact), self._sign - 1, bits).astype(self.storage)
