"""A NumPy array in a form that crosses a pipe."""

from typing import Any, Self

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray


class Array(Struct, frozen=True):
    dtype: str
    shape: tuple[int, ...]
    data: bytes

    @classmethod
    def of(cls, array: NDArray[Any]) -> Self:
        return cls(array.dtype.str, array.shape, array.tobytes())

    def numpy(self) -> NDArray[Any]:
        return np.frombuffer(self.data, self.dtype).reshape(self.shape)


def shrink(values: NDArray[Any], rows: int, columns: int) -> NDArray[Any]:
    """Returns at most `rows` by `columns` cells, each the largest that it covers, so that no lone error is lost."""
    for axis, most in enumerate((rows, columns)):
        size = values.shape[axis]
        if size > most:
            values = np.maximum.reduceat(values, np.arange(most) * size // most, axis=axis)
    return values
