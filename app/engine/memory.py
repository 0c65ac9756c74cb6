"""How much memory a case needs, worked out before anything is allocated, and how much there is."""

import contextlib
import math
from collections.abc import Mapping
from typing import cast

import psutil
import torch

from kernelscope.engine.case_inputs import draw_for, make_inputs
from kernelscope.engine.inputs import tensors_in
from kernelscope.engine.no_gpu import measuring, pretending
from kernelscope.engine.sources.loaded import Loaded
from kernelscope.model.case import Case
from kernelscope.model.expressions import evaluate
from kernelscope.model.faults import Fault, FaultError
from kernelscope.model.sizes import Value
from kernelscope.model.wording import byte_size

_META = torch.device("meta")
_UNADDRESSABLE = 2**63


def needed(loaded: Loaded, case: Case, sides: int) -> dict[str, int]:
    """The fewest bytes that the run holds at once, by device. What a side allocates for itself comes on top."""
    inputs, largest = _input_bytes(loaded, case)
    elements, sizes = 0, cast(Mapping[str, Value], case.sizes)
    for axes in (loaded.op.axes(name, sizes) for name in loaded.op.outputs):
        lengths = axes.values() if isinstance(axes, Mapping) else [name for name in axes if name in sizes]
        elements += math.prod(int(evaluate(length, sizes)) for length in lengths)
    # The inputs and one side's copy of them; each side's outputs, and one set more while they are being kept.
    running = 2 * inputs + (sides + 1) * elements * draw_for(case, _META).dtype.itemsize
    drawing = inputs + largest
    return {"cpu": max(running, drawing)} if case.device == "cpu" else {case.device: running, "cpu": drawing}


def available(device: str) -> int:
    if device == "cpu":
        return int(psutil.virtual_memory().available)
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return int(torch.cuda.mem_get_info(device)[0] + cached)


def give_back() -> None:
    """PyTorch would keep the most GPU memory that it ever used, which other programs may need."""
    with contextlib.suppress(RuntimeError):  # after a fault on the GPU, which the job has already reported
        torch.cuda.empty_cache()


def refuse_if_short(needs: Mapping[str, int]) -> None:
    for device, need in needs.items():
        if need > (free := available(device)):
            where = "main memory" if device == "cpu" else f"GPU memory ({device})"
            message = f"This case needs at least {byte_size(need)} of {where}, and {byte_size(free)} is free."
            raise FaultError(Fault("memory", f"{message} Choose smaller sizes."))


def _input_bytes(loaded: Loaded, case: Case) -> tuple[int, int]:
    """In all, and for the fp32 draw of the largest. They are made on the meta device, which holds no data."""
    try:
        with pretending(), measuring():
            tensors = tensors_in(make_inputs(loaded, case, _META))
    except Exception as error:
        # Inputs that depend on their own values cannot be measured. A real error comes again when they are made.
        return (_UNADDRESSABLE, 0) if "overflow" in str(error).lower() else (0, 0)
    storages = {tensor.untyped_storage() for tensor in tensors if tensor.layout == torch.strided}
    drawn = [4 * tensor.numel() for tensor in tensors if tensor.is_floating_point() and tensor.element_size() < 4]
    return sum(storage.nbytes() for storage in storages), max(drawn, default=0)
