"""Reads .npy, .npz, .pt and .safetensors files. Nothing in them is ever run."""

import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from kernelscope.engine.nested import from_numpy
from kernelscope.model.faults import FaultError, refusal
from kernelscope.model.targets import TENSOR_SUFFIXES, is_tensors


def read(file: str) -> Any:
    """A tensor, or tensors and plain values in dicts and lists."""
    path = Path(file)
    if not is_tensors(file):
        raise refusal(f"{file} is not a file of tensors. These are read: {', '.join(TENSOR_SUFFIXES)}.")
    if not path.is_file():
        raise refusal(f"There is no file {file}.")
    if not path.stat().st_size:
        raise refusal(f"{file} is empty.")
    try:
        match path.suffix.lower():
            case ".safetensors":  # cloned, since they are mapped from a file that may be overwritten while we hold them
                return {name: tensor.clone() for name, tensor in load_file(path).items()}
            case ".npy" | ".npz":
                return _read_numpy(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except FaultError:
        raise
    except PermissionError as error:
        raise refusal(f"{file} cannot be read: {error.strerror}.") from None
    except Exception as error:  # each reader has its own ways to fail
        raise refusal(_why_not(file, error)) from None


def _read_numpy(path: Path) -> Any:
    with path.open("rb") as file:
        saved = np.load(file, allow_pickle=False)
        if isinstance(saved, np.ndarray):
            if (tensor := from_numpy(saved)) is None:
                raise refusal(f"{path} holds values of the type {saved.dtype}, which are not numbers that can be read.")
            return tensor
        tensors = {name: from_numpy(np.asarray(saved[name])) for name in saved}
    named = {name: tensor for name, tensor in tensors.items() if tensor is not None}
    return list(named.values()) if named and list(named) == [f"arr_{i}" for i in range(len(named))] else named


def _why_not(file: str, error: Exception) -> str:
    text = str(error)
    needed = re.search(r"GLOBAL (\S+)", text) if isinstance(error, pickle.UnpicklingError) else None
    if needed or "Object arrays" in text or "TorchScript" in text:
        what = f"a pickled Python object ({needed[1]})" if needed else "Python objects"
        return f"{file} holds {what}, and loading that could run code. Save plain tensors, or a dict or list of them."
    if "Unsupported operand 149" in text:  # FRAME
        return f"{file} uses pickle protocol 4 or later, which PyTorch cannot read safely. Save it with the default."
    # For a file that is no archive, both libraries advise loading it unsafely, which would not help.
    reason = "" if "pickle" in text or "weights_only" in text else text.partition("\n")[0].partition(". ")[0]
    return f"{file} is truncated, damaged or not a {Path(file).suffix} file" + (f" ({reason})." if reason else ".")
