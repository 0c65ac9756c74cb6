"""The tolerance for results that come with no rule and no truth."""

import torch

from kernelscope.engine.truth.noise import sample
from kernelscope.model.dtypes import TORCH_NAMES
from kernelscope.model.rules import Tolerance


def relative_tolerance(dtype: torch.dtype) -> float:
    """A few steps of a narrow dtype. In a wide one a long sum loses far more than the last rounding does."""
    wide = {torch.float64: 1e-11, torch.float32: 5e-5}
    return wide.get(dtype) or torch.finfo(dtype).eps * (4 if dtype.itemsize == 2 else 1)


def typical_size(tensor: torch.Tensor) -> float:
    """The RMS, unless a few huge values such as a mask's would set it; then it follows the small ones."""
    sizes = sample(tensor).double().abs()
    sizes = sizes[sizes.isfinite() & (sizes > 0)]
    return min(sizes.square().mean().sqrt().item(), 8 * sizes.quantile(0.25).item()) if len(sizes) else 0.0


def by_dtype(expected: torch.Tensor, actual: torch.Tensor, *narrower: str | None) -> Tolerance:
    """An fp32 result of 16-bit inputs may have been rounded to 16 bits on the way; `narrower` names such dtypes."""
    dtypes = [each.dtype for each in (expected, actual) if each.is_floating_point()]
    dtypes += [getattr(torch, TORCH_NAMES.get(name, "float16")) for name in narrower if name]  # TF32 has fp16's bits
    rtol = max(map(relative_tolerance, dtypes))
    subnormal_step = max(torch.finfo(dtype).smallest_normal * torch.finfo(dtype).eps for dtype in dtypes[:2])
    return Tolerance(float(f"{max(rtol * typical_size(expected), subnormal_step):.2g}"), float(f"{rtol:.2g}"))
