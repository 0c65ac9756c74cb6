"""Compiles core.cu with NVRTC, on first use, and launches it on PyTorch's stream."""

from functools import cache, lru_cache
from importlib.resources import files
from typing import Any

import numpy as np
import torch
from cuda.core import Device, LaunchConfig, Program, ProgramOptions, Stream, launch

from kernelscope.kernels.ttt_infer_step.steps import with_core

Tensor = torch.Tensor
_MACROS = {torch.float32: "FP32", torch.float16: "FP16", torch.bfloat16: "BF16"}
_THREADS = 128  # This must be whole warps.


@cache
def _kernel(dtype: torch.dtype, device_index: int) -> Any:
    device = Device(device_index)
    device.set_current()
    options = ProgramOptions(name="core.cu", arch=f"sm_{device.arch}", define_macro=_MACROS[dtype])
    source = files(__package__).joinpath("core.cu").read_text()
    return Program(source, code_type="c++", options=options).compile("cubin").get_kernel("core")


@lru_cache(64)
def _launch_settings(stream: int, heads: int, floats: int) -> tuple[Any, Any]:
    """Returns the stream and launch config, cached, since making them takes longer than the kernel does."""
    return Stream.from_handle(stream), LaunchConfig(grid=heads, block=_THREADS, shmem_size=4 * floats)


def core(q: Tensor, w0: Tensor, w1: Tensor, w2: Tensor, norm_weight: Tensor) -> Tensor:
    heads, d, m = w0.shape
    out = q.new_empty(heads, d)
    tensors = [*(each.contiguous() for each in (q, w0, w1, w2, norm_weight)), out]
    kernel = _kernel(q.dtype, q.device.index)
    stream, config = _launch_settings(torch.cuda.current_stream(q.device).cuda_stream, heads, d + m)
    launch(stream, config, kernel, *(each.data_ptr() for each in tensors), np.int32(d), np.int32(m))
    return out


IN_CUDA = with_core(core)
