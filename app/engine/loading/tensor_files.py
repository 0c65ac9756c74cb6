"""Reads .npy, .npz, .pt and .safetensors files. Nothing in them is ever run."""

import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from kernelscope.engine.common.conversion import as_tensor, untyped_bytes
from kernelscope.engine.common.nested import tensors_in
from kernelscope.schema.errors import RunError, usage_error
from kernelscope.schema.targets import TENSOR_SUFFIXES, is_tensors

_UNKNOWN_FP8 = re.compile(r"'[<|]f1'")  # how ml_dtypes' e5m2 is described in a file, which NumPy cannot read back


def read(file: str) -> Any:
    """Returns a tensor or an array, or dicts and lists of those and of plain values."""
    path = Path(file)
    if not is_tensors(file):
        raise usage_error(f"{file} is not a file of tensors. These are read: {', '.join(TENSOR_SUFFIXES)}.")
    if not path.is_file():
        raise usage_error(f"There is no file {file}.")
    if not path.stat().st_size:
        raise usage_error(f"{file} is empty.")
    try:
        match path.suffix.lower():
            case ".safetensors":  # They are cloned, since they are mapped from a file that may be overwritten.
                return {name: tensor.clone() for name, tensor in load_file(path).items()}
            case ".npy" | ".npz":
                return _read_numpy(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except RunError:
        raise
    except PermissionError as error:
        raise usage_error(f"{file} cannot be read: {error.strerror}.") from None
    except Exception as error:  # Each reader has its own ways to fail.
        raise usage_error(_why_not(file, error)) from None


def read_inputs(file: str) -> Any:
    """Returns what a file holds, with every NumPy array as a tensor."""

    def converted(value: Any, name: str) -> Any:
        return as_tensor(value, name) if isinstance(value, np.ndarray) else value

    held = read(file)
    if isinstance(held, dict):
        held = {name: converted(each, f"{name} in {file}") for name, each in held.items()}
    else:
        held = [converted(each, file) for each in held] if isinstance(held, list) else converted(held, file)
    if not tensors_in(held):
        raise usage_error(f"{file} holds no tensors.")
    return held


def _read_numpy(path: Path) -> Any:
    with path.open("rb") as file:
        saved = np.load(file, allow_pickle=False)
        if isinstance(saved, np.ndarray):
            return saved
        named = {name: _member(saved, name) for name in saved}
    return list(named.values()) if named and list(named) == [f"arr_{i}" for i in range(len(named))] else named


def _member(archive: Any, name: str) -> Any:
    try:
        array = np.asarray(archive[name])
    except ValueError as error:
        if not _UNKNOWN_FP8.search(str(error)):
            raise
        return np.zeros(1, "V1")  # Like NumPy's other fp8, it is refused if it is used, and the rest can be read.
    return str(array) if array.dtype.kind in "US" else array


def _why_not(file: str, error: Exception) -> str:
    text = str(error)
    if _UNKNOWN_FP8.search(text):
        return untyped_bytes(file)
    needed = re.search(r"GLOBAL (\S+)", text) if isinstance(error, pickle.UnpicklingError) else None
    if needed or "Object arrays" in text or "TorchScript" in text:
        what = f"a pickled Python object ({needed[1]})" if needed else "Python objects"
        return f"{file} holds {what}, and loading that could run code. Save plain tensors, or a dict or list of them."
    if "Unsupported operand 149" in text:  # That is pickle's FRAME opcode.
        return f"{file} uses pickle protocol 4 or later, which PyTorch cannot read safely. Save it with the default."
    # For a file that is no archive, both libraries advise loading it unsafely, which would not help.
    reason = "" if "pickle" in text or "weights_only" in text else text.partition("\n")[0].partition(". ")[0]
    return f"{file} is truncated, damaged or not a {Path(file).suffix} file" + (f" ({reason})." if reason else ".")
