"""The tolerance for results that come with no rule and no truth."""

import torch

from kernelscope.engine.compare import FUSED_FROM, can_fuse
from kernelscope.engine.compare.blocks import sample
from kernelscope.schema.dtypes import TORCH_NAMES
from kernelscope.schema.inexact import FORMATS
from kernelscope.schema.rules import Tolerance

# In high precision a long sum loses far more than the last rounding does, so these are far above the dtype's eps.
_HIGH_PRECISION_RTOL = {torch.float64: 1e-11, torch.float32: 5e-5}
_STEPS_IN_16_BITS = 4  # This allows a few roundings on the way. fp8 is so coarse that it gets one.
_MOST_ABOVE_QUARTILE = 8  # The RMS of normal data is 3 times its lower quartile. Far more comes from outliers.


def relative_tolerance(dtype: torch.dtype) -> float:
    return _HIGH_PRECISION_RTOL.get(dtype) or torch.finfo(dtype).eps * (_STEPS_IN_16_BITS if dtype.itemsize == 2 else 1)


def typical_size(tensor: torch.Tensor) -> float:
    """Returns the RMS, unless a few huge values such as a mask's would set it; then it follows the small ones."""
    values, measure = sample(tensor).double(), plain_sizes
    if tensor.numel() >= FUSED_FROM and can_fuse(tensor):
        from kernelscope.engine.compare.size_pass import fused_sizes

        measure = fused_sizes
    rms, count, large = measure(values, _MOST_ABOVE_QUARTILE)
    if not count or count - large <= (count - 1) // 4:  # Mostly this spares the sort.
        return rms
    sizes = _finite_sizes(values)
    return min(rms, _MOST_ABOVE_QUARTILE * sizes[sizes > 0].quantile(0.25).item())


def plain_sizes(values: torch.Tensor, factor: int) -> list[float]:
    """Returns the RMS of the finite values that are not zero, their count, and how many reach the RMS over `factor`."""
    sizes = _finite_sizes(values)
    count = sizes.count_nonzero()
    rms = (sizes.square().sum() / count.clamp_min(1)).sqrt()
    return torch.stack([rms, count, (sizes * factor >= rms).count_nonzero().minimum(count)]).tolist()


def _finite_sizes(values: torch.Tensor) -> torch.Tensor:
    return values.abs().nan_to_num_(nan=0, posinf=0)


def by_dtype(expected: torch.Tensor, actual: torch.Tensor, *passed_through: str | None) -> Tolerance:
    """Returns the tolerance for the coarsest dtype. `passed_through` names dtypes that were used on the way."""
    dtypes = [each.dtype for each in (expected, actual) if each.is_floating_point()]
    # TF32 has no dtype, and as many bits as fp16.
    dtypes += [
        getattr(torch, TORCH_NAMES.get(name, "float16")) for name in passed_through if name and name not in FORMATS
    ]
    rtol = max(map(relative_tolerance, dtypes))
    if torch.float8_e8m0fnu in dtypes[:2]:  # Its steps are factors of two.
        return Tolerance(0.0, 0.0)
    subnormal_step = max(torch.finfo(dtype).smallest_normal * torch.finfo(dtype).eps for dtype in dtypes[:2])
    return Tolerance(float(f"{max(rtol * typical_size(expected), subnormal_step):.2g}"), float(f"{rtol:.2g}"))
