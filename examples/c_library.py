"""A C library, through ctypes, against a built-in reference.

kernelscope check cross_entropy --candidate examples/c_library.py:cross_entropy --dtype fp32
"""

import ctypes
import subprocess
import tempfile
from ctypes import c_int64, c_size_t, c_void_p
from pathlib import Path

import torch

with tempfile.TemporaryDirectory() as folder:
    source, built = Path(__file__).with_name("cross_entropy.c"), Path(folder, "library.so")
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", built, "-lm"], check=True)
    library = ctypes.CDLL(str(built))
library.create.argtypes, library.create.restype = (c_int64, c_int64), c_void_p
library.workspace_size.argtypes, library.workspace_size.restype = (c_void_p,), c_size_t
library.cross_entropy.argtypes = (c_void_p, c_void_p, c_size_t, c_void_p, c_void_p, c_void_p)
library.destroy.argtypes = (c_void_p,)


def cross_entropy(logits: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    if logits.dtype != torch.float32:
        raise TypeError("the library takes fp32 only")
    logits, target = logits.cpu().contiguous(), target.cpu().contiguous()
    loss = torch.empty(target.shape)
    descriptor = library.create(target.numel(), logits.shape[-1])
    try:
        workspace = torch.empty(library.workspace_size(descriptor), dtype=torch.uint8)
        pointers = (each.data_ptr() for each in (loss, logits, target))
        if status := library.cross_entropy(descriptor, workspace.data_ptr(), len(workspace), *pointers):
            raise RuntimeError(f"cross_entropy returned {status}")
    finally:
        library.destroy(descriptor)
    return loss
