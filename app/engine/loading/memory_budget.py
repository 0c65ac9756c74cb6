"""How much memory a case needs, worked out before anything is allocated, and how much there is."""

import contextlib
import gc
import math
import threading
from collections.abc import Mapping

import psutil
import torch

from kernelscope.engine.common.nested import tensors_in
from kernelscope.engine.isolation.cuda_emulation import measuring
from kernelscope.engine.loading.call import State
from kernelscope.engine.loading.case_inputs import draw_for, make_inputs
from kernelscope.engine.loading.plan import Plan
from kernelscope.schema.errors import ErrorInfo, RunError
from kernelscope.schema.expressions import evaluate
from kernelscope.schema.formatting import byte_size

_META = torch.device("meta")
_UNADDRESSABLE = 2**63
_uncollected = threading.Event()


def needed(plan: Plan) -> dict[str, int]:
    """Returns by device the fewest bytes that the run holds at once. What the user's code allocates comes on top."""
    (inputs, largest), case, op = _input_bytes(plan), plan.case, plan.loaded.op
    elements = 0
    for axes in (op.axes(name, plan.sizes) for name in op.outputs):
        lengths = axes.values() if isinstance(axes, Mapping) else [name for name in axes if name in plan.sizes]
        elements += math.prod(int(evaluate(length, plan.sizes)) for length in lengths)
    # There are the inputs and one call's copy of them; the outputs of each implementation, and one set being copied.
    running = 2 * inputs + (len(plan.candidates) + 2) * elements * draw_for(case, _META).dtype.itemsize
    drawing = inputs + largest
    return {"cpu": max(running, drawing)} if case.device == "cpu" else {case.device: running, "cpu": drawing}


def available(device: str) -> int:
    if device == "cpu":
        return int(psutil.virtual_memory().available)
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return int(torch.cuda.mem_get_info(device)[0] + cached)


def note_exception() -> None:
    _uncollected.set()


def collect_after_exceptions() -> None:
    """Frees the tensors that a traceback's frames hold. They are in a cycle, which might outlast the next case."""
    if _uncollected.is_set():
        _uncollected.clear()
        gc.collect()


def give_back() -> None:
    """Frees the GPU memory that PyTorch would keep for later, which other programs may need."""
    with contextlib.suppress(RuntimeError):  # It raises after a fault on the GPU, which the job has reported.
        torch.cuda.empty_cache()


def refuse_if_short(needs: Mapping[str, int]) -> None:
    for device, need in needs.items():
        if need > (free := available(device)):
            where = "main memory" if device == "cpu" else f"GPU memory ({device})"
            message = f"This case needs at least {byte_size(need)} of {where}, and {byte_size(free)} is free."
            raise RunError(ErrorInfo("memory", f"{message} Choose smaller sizes."))


def _input_bytes(plan: Plan) -> tuple[int, int]:
    """Returns the bytes of all inputs, and of the largest one's draw in fp32. They are made with no data."""
    try:
        with State(0, plan.loaded.flags, plan.loaded.sandbox(None).copy()).applied(), measuring():
            tensors = tensors_in((plan.arguments or make_inputs(plan, _META)).inputs)
    except Exception as error:
        # Inputs that depend on their own values cannot be measured. A real error comes again when they are made.
        return (_UNADDRESSABLE, 0) if "overflow" in str(error).lower() else (0, 0)
    storages = {tensor.untyped_storage() for tensor in tensors if tensor.layout == torch.strided}
    drawn = [4 * tensor.numel() for tensor in tensors if tensor.is_floating_point() and tensor.element_size() < 4]
    return sum(storage.nbytes() for storage in storages), max(drawn, default=0)
