"""Turns what an implementation returns, or a file holds, into tensors that can be compared."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from kernelscope.engine.common.nested import leaves
from kernelscope.schema.errors import usage_error

Tensors = dict[str, torch.Tensor]


class Named(NamedTuple):
    tensors: Tensors
    others: dict[str, str]  # the type of each value that cannot be compared, such as text


def named_tensors(value: Any) -> Named:
    """Returns the values in a container by name. Numbers and NumPy arrays count as tensors, and None as nothing."""
    named = Named({}, {})
    for name, leaf in leaves(value, drain=True):
        if isinstance(leaf, torch.Tensor) and leaf.is_nested:
            named.tensors.update({f"{name}[{position}]": each for position, each in enumerate(leaf.unbind())})
        elif (tensor := as_tensor(leaf, name)) is not None:
            named.tensors[name] = tensor
        elif leaf is not None:
            named.others[name] = type(leaf).__name__
    return named


def as_tensor(value: Any, name: str) -> torch.Tensor | None:
    if isinstance(value, torch.Tensor):
        return value
    if isinstance(value, np.ndarray | np.generic):
        return _from_numpy(np.asarray(value), name)
    if isinstance(value, int | float | complex):  # A float has most often come out of an fp32 tensor.
        return torch.tensor(value, dtype=torch.float32 if isinstance(value, float) else None, device="cpu")
    return None


def comparable(tensor: torch.Tensor, device: torch.device, copy: bool = True) -> torch.Tensor:
    """Returns it dense, real and contiguous. An implementation may hand out a buffer that it uses again, so copy it."""
    tensor = tensor.detach()
    if str(tensor.dtype).startswith(("torch.float4", "torch.bits")):  # These have no arithmetic, so bytes must agree.
        tensor = tensor.view(torch.uint8)
    tensor = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
    tensor = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    tensor = tensor.to(device).as_subclass(torch.Tensor)
    return tensor.clone(memory_format=torch.contiguous_format) if copy else tensor.resolve_neg().contiguous()


def _from_numpy(array: NDArray[Any], name: str) -> torch.Tensor | None:
    kind, size = array.dtype.kind, array.dtype.itemsize
    if array.dtype.name.startswith("float8") and (fp8 := getattr(torch, array.dtype.name, None)):  # ml_dtypes has them.
        return torch.from_numpy(array.view(np.uint8).copy()).view(fp8)
    if kind == "V" and size == 2 and not array.dtype.names:  # This is how NumPy holds bf16.
        return torch.from_numpy(array.view(np.int16).copy()).view(torch.bfloat16)
    if kind == "V" and size == 1 and not array.dtype.names:
        raise usage_error(untyped_bytes(name))
    if kind in "US":
        return None
    if kind not in "biufc":
        raise usage_error(f"{name} holds values of the type {array.dtype}, which are not numbers that can be read.")
    dtype = np.dtype(np.float64) if array.dtype == np.longdouble else array.dtype.newbyteorder("=")
    backwards = any(stride < 0 for stride in array.strides)
    with warnings.catch_warnings(action="ignore"):  # It may be read-only, but is copied before anything runs on it.
        return torch.from_numpy(array.astype(dtype, copy=backwards))


def untyped_bytes(name: str) -> str:
    return (
        f"{name} holds 1-byte values of no known type. NumPy saves fp8 so, and does not say which format it is. "
        "Save it with safetensors or torch.save, which do."
    )
