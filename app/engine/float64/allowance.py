"""Decides which rounding each output may have, from the data that it depends on and from what the case declares."""

from collections.abc import Mapping, Sequence

import torch

from kernelscope.engine.float64 import thresholds
from kernelscope.engine.float64.calling import Float64Run
from kernelscope.engine.float64.jitter import Source
from kernelscope.engine.float64.noise import Rounding
from kernelscope.engine.float64.ops import Workload
from kernelscope.engine.loading.plan import Plan
from kernelscope.schema.rules import APPROXIMATE


def allowed_rounding(plan: Plan, reference: Float64Run, dtypes: Mapping[str, torch.dtype]) -> dict[str, Rounding]:
    """Returns what may round on the way to each float output, whose dtypes are given."""
    work, precision = reference.seen.work, plan.case.precision
    chained = min(thresholds.MOST_CHAINED_MATMULS, max(1, work.matmuls)) if precision == "tf32" else 1
    declared = thresholds.DECLARED_EPS.get(precision or "", 0.0) * chained
    in_float64 = all(
        dtype == torch.float64 and not _counts(reference.sources[name], range(5)) for name, dtype in dtypes.items()
    )
    high = torch.finfo(torch.float64 if in_float64 else torch.float32).eps
    allowed = {}
    for name, dtype in dtypes.items():
        sources = reference.sources[name]
        tensor_cores = plan.device.type == "cuda" and work.matmuls and _counts(sources, [1])
        floor = thresholds.FP8_PRODUCT_ERROR * work.longest_sum**0.5 if tensor_cores else 0.0
        allowed[name] = Rounding(
            max(declared, _low_precision(sources, dtype, work.dtypes)),
            high,
            work.longest_sum,
            work.computed or precision in ("fp16", "bf16"),  # Then even values that are only moved may round.
            max(floor, convolution_error(work, dtype), thresholds.APPROXIMATION if precision == APPROXIMATE else 0.0),
            cancels=bool(work.matmuls and name.endswith(".grad")),
        )
    return allowed


def convolution_error(work: Workload, dtype: torch.dtype) -> float:
    """Returns the share of a result's RMS by which a vendor's convolution may be off."""
    return thresholds.CONVOLUTION_ERROR if work.convolves and dtype == torch.float32 else 0.0


def _low_precision(sources: Sequence[Source], output: torch.dtype, used: set[torch.dtype]) -> float:
    """Returns the eps of the 16-bit intermediates that an output's data allow, or 0."""
    dtypes = {each.dtype for each in sources if each.dtype.itemsize == 2}
    if dtypes and not (output.itemsize <= 2 or _counts(sources, [1, 2])):
        return 0.0
    if not dtypes and not _counts(sources, [4, 8]):  # Quantised data is worked on in the reference's 16-bit dtype.
        dtypes = {each for each in used if each.itemsize == 2}
    return max((torch.finfo(each).eps for each in dtypes), default=0.0)


def _counts(sources: Sequence[Source], sizes: Sequence[int]) -> bool:
    """Says whether floats of these sizes in bytes are data, and not just a scale, a bias or a constant beside it."""
    elements = sum(each.elements for each in sources if each.dtype.itemsize in sizes)
    return elements > thresholds.DATA_SHARE * sum(each.elements for each in sources)
