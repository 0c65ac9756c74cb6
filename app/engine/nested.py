"""Names the tensors in a nested value: out, out[1], out.scores."""

import dataclasses
import warnings
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils._pytree import tree_leaves

OUT = "out"


def leaves(value: Any, name: str = "", within: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    if id(value) in within:  # an object may point back at its owner
        return
    within = (*within, id(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif isinstance(value, tuple) and hasattr(value, "_asdict"):
        value = value._asdict()
    elif is_holder(value):
        value = vars(value)
    if isinstance(value, Mapping):
        for key, each in value.items():
            yield from leaves(each, f"{name}.{key}" if name else str(key), within)
    elif isinstance(value, tuple | list):
        for position, each in enumerate(value):
            yield from leaves(each, f"{name or OUT}[{position}]" if len(value) > 1 else name, within)
    else:
        yield name or OUT, value


def is_holder(value: Any, depth: int = 3) -> bool:
    """A plain object with tensors in it, such as a cache."""
    if callable(value) or isinstance(value, torch.Tensor | ModuleType | Mapping) or not hasattr(value, "__dict__"):
        return False
    held = tree_leaves(vars(value))
    return any(isinstance(each, torch.Tensor) or (depth > 0 and is_holder(each, depth - 1)) for each in held)


def named_tensors(value: Any) -> dict[str, torch.Tensor]:
    """Numbers and NumPy arrays count as tensors. None, text and other objects are left out."""
    return {name: tensor for name, leaf in leaves(value) if (tensor := as_tensor(leaf)) is not None}


def as_tensor(value: Any) -> torch.Tensor | None:
    if isinstance(value, torch.Tensor):
        return value
    if isinstance(value, np.ndarray | np.generic):
        return from_numpy(np.asarray(value))
    if isinstance(value, int | float):  # a float has most often come out of an fp32 tensor
        return torch.tensor(value, dtype=torch.float32 if isinstance(value, float) else None, device="cpu")
    return None


def from_numpy(array: NDArray[Any]) -> torch.Tensor | None:
    if array.dtype.kind == "V" and array.dtype.itemsize == 2 and not array.dtype.names:  # how NumPy holds bf16
        return torch.from_numpy(array.view(np.int16).copy()).view(torch.bfloat16)
    if array.dtype.kind not in "biufc":
        return None
    dtype = np.dtype(np.float64) if array.dtype == np.longdouble else array.dtype.newbyteorder("=")
    backwards = any(stride < 0 for stride in array.strides)
    with warnings.catch_warnings(action="ignore"):  # that it is read-only; it is copied before anything runs on it
        return torch.from_numpy(array.astype(dtype, copy=backwards))


def comparable(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """A dense, real, contiguous copy: the side may hand out a buffer that it uses again."""
    tensor = tensor.detach()
    if str(tensor.dtype).startswith(
        ("torch.float4", "torch.bits")
    ):  # packed, with no arithmetic: their bytes must agree
        tensor = tensor.view(torch.uint8)
    tensor = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
    tensor = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    return tensor.to(device).as_subclass(torch.Tensor).clone(memory_format=torch.contiguous_format)
