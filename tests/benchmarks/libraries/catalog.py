"""Imports the libraries' ops into a worker."""

import os
from contextlib import contextmanager

import torch

from kernelscope.engine.checking import engine_scope
from kernelscope.engine.isolation.cuda_emulation import emulating_cuda

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@contextmanager
def gpu_or_emulation():
    """Lets the libraries run outside a check. With no GPU, that takes the engine's interpreter and its "cuda"."""
    if DEVICE == "cuda":
        yield
        return
    with engine_scope(), emulating_cuda():
        yield


def load_ops():
    # Both libraries would prefer kernels in other languages, where those are installed.
    os.environ.update(LIGER_KERNEL_BACKEND="nvidia-triton", FLA_DISABLE_BACKEND_DISPATCH="1")
    with gpu_or_emulation():
        import fla_ops
        import liger_ops
    return {f"fla.{op.name}": op for op in fla_ops.OPS} | {f"liger.{op.name}": op for op in liger_ops.OPS}
