"""Finds out what this machine has, and readies Triton for it."""

import os
import platform
import sys
from functools import cache
from importlib import import_module, metadata
from importlib.util import find_spec
from typing import Any

import psutil
import torch

from kernelscope.model.machine import CPU, Device, Machine, Need


@cache
def prepare() -> Machine:
    """Call before importing Triton, which decides then whether it compiles or interprets, where that is possible."""
    no_gpu = _why_no_gpu()
    gpus = [] if no_gpu else [torch.cuda.get_device_properties(i) for i in range(torch.cuda.device_count())]
    devices = [Device(f"cuda:{i}", gpu.name, gpu.total_memory, *_kind(gpu)) for i, gpu in enumerate(gpus)]
    devices.append(Device(CPU, "CPU", psutil.virtual_memory().total, CPU, platform.machine()))
    reasons: dict[Need, str | None] = {
        "gpu": no_gpu,
        "triton": _ready_triton(interpret=not gpus),
        "nvrtc": no_gpu or _why_no_nvrtc(),
    }
    versions = {"python": platform.python_version(), "torch": str(torch.__version__)}
    if "triton" in sys.modules:
        versions["triton"] = sys.modules["triton"].__version__
    if torch.version.cuda:
        versions["cuda"] = torch.version.cuda
    if not reasons["nvrtc"]:
        versions["cuda-core"] = metadata.version("cuda-core")
    return Machine(tuple(devices), versions, {need: reason for need, reason in reasons.items() if reason})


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


def _why_no_nvrtc() -> str | None:
    try:
        import_module("cuda.core")
    except ImportError as error:
        return f"cuda-core, which drives NVRTC, does not load ({error})"
    return None


def _ready_triton(interpret: bool) -> str | None:
    if not find_spec("triton"):
        return "Triton is not installed (it is made for Linux only)"
    if "triton" not in sys.modules:  # otherwise this is a caller's process, and the choice was theirs
        os.environ["TRITON_INTERPRET"] = str(int(interpret))
    interpret = interpret or import_module("triton").knobs.runtime.interpret
    from kernelscope.engine import launches

    launches.watch_tuning()
    if not interpret:
        launches.watch_compiled()
        return None
    try:
        from kernelscope.engine.interpreter import accesses, launching, libdevice, patches, selftest

        for part in (patches, accesses, launching, libdevice):
            part.install()
        wrong = ", ".join(selftest.failures())
        launches.watch_interpreted()
    except Exception as error:
        wrong = repr(error)
    if wrong:
        version = import_module("triton").__version__
        return f"the interpreter of Triton {version} failed its self-test ({wrong}); install Triton 3.6 to 3.9"
    return None
