"""Finds out what this machine has, and switches the back ends on."""

import os
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import psutil
import torch

from kernelscope.engine.backends.backend import Backend, LaunchReceiver
from kernelscope.engine.backends.cuda_cpp.backend import CudaCppBackend
from kernelscope.engine.backends.triton.backend import TritonBackend
from kernelscope.engine.isolation.torch_flags import TorchFlags
from kernelscope.schema.machine import CPU, Device, Machine, Need

BACKENDS: tuple[Backend, ...] = (TritonBackend(), CudaCppBackend())


@cache
def describe() -> Machine:
    no_gpu = _why_no_gpu()
    gpus = [] if no_gpu else [torch.cuda.get_device_properties(i) for i in range(torch.cuda.device_count())]
    devices = [Device(f"cuda:{i}", gpu.name, gpu.total_memory, *_kind(gpu)) for i, gpu in enumerate(gpus)]
    devices.append(Device(CPU, "CPU", psutil.virtual_memory().total, CPU, platform.machine()))
    reasons: dict[Need, str | None] = {"gpu": no_gpu}
    versions = {"python": platform.python_version(), "torch": str(torch.__version__)}
    with TorchFlags.neutral().applied():  # A back end may test itself.
        for backend in BACKENDS:
            reasons[backend.need] = backend.why_unavailable(no_gpu)
            versions |= backend.versions()
    return Machine(tuple(devices), versions, {need: reason for need, reason in reasons.items() if reason})


@contextmanager
def hooks_installed(runs_files: bool = False, callers_own: bool = False) -> Iterator[None]:
    """Installs the hooks of every back end. `Backend.hooks` explains the options."""
    describe()
    with ExitStack() as stack:
        for backend in BACKENDS:
            stack.enter_context(backend.hooks(runs_files, callers_own))
        yield


@contextmanager
def launches_passed_to(receiver: LaunchReceiver) -> Iterator[None]:
    with ExitStack() as stack:
        for backend in BACKENDS:
            stack.enter_context(backend.launches_passed_to(receiver))
        yield


def _kind(gpu: Any) -> tuple[str, str]:
    return ("rocm", gpu.gcnArchName.partition(":")[0]) if torch.version.hip else ("cuda", f"sm_{gpu.major}{gpu.minor}")


def _why_no_gpu() -> str | None:
    if torch.cuda.is_available():
        return None
    if not torch.backends.cuda.is_built():
        return "this PyTorch was built without CUDA"
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        return "this engine runs on the CPU (CUDA_VISIBLE_DEVICES is empty)"
    return "PyTorch finds no CUDA device"
