"""Lists the kernels that a call launches on a GPU, whatever they are written in."""

import json
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch

from kernelscope.engine.backends.cuda_cpp.source_lines import kernel_name


class Profiled(NamedTuple):
    kernel: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    is_pytorchs: bool  # One of PyTorch's own ops has launched it.


def profile(call: Callable[[], object]) -> list[Profiled]:
    kinds = [torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA]
    with warnings.catch_warnings(action="ignore"), tempfile.TemporaryDirectory() as folder:
        with torch.profiler.profile(activities=kinds) as profiler:
            call()
        profiler.export_chrome_trace(str(path := Path(folder, "trace.json")))  # Only this has the grids.
        return launches_in(json.loads(path.read_text(errors="replace"), strict=False)["traceEvents"])


def launches_in(events: list[dict[str, Any]]) -> list[Profiled]:
    ops = {each["args"].get("External id") for each in events if each.get("name", "").startswith("aten::")} - {None}
    kernels = sorted((each for each in events if each.get("cat") == "kernel"), key=lambda each: each["ts"])
    return [
        Profiled(
            kernel_name(each["name"]),
            _without_ones(each["args"].get("grid", ())),
            _without_ones(each["args"].get("block", ())),
            each["args"].get("External id") in ops or "at::native" in each["name"],
        )
        for each in kernels
    ]


def _without_ones(sizes: list[int]) -> tuple[int, ...]:
    return _without_ones(sizes[:-1]) if len(sizes) > 1 and sizes[-1] == 1 else tuple(sizes)
