"""An op with a candidate for each kind of thing that a saved run can hold."""

import torch
import triton
import triton.language as tl

from kernelscope import Op, Preset, Size


@triton.jit
def _double(x_ptr, y_ptr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y_ptr + at, 2 * tl.load(x_ptr + at))


def short_grid(x):
    y = torch.empty_like(x)
    _double[(x.numel() // 16,)](x, y, 16)
    return y


OP = Op(
    name="doubling",
    sizes={"N": Size("Elements")},
    presets={"default": Preset({"N": 40})},
    inputs=lambda draw, N: {"x": draw.normal(N)},
    reference=lambda x: 2 * x,
    candidates={
        "right": lambda x: x + x,
        "short_grid": short_grid,
        "scaled": lambda x: 3 * x,
        "in_place": lambda x: x.mul_(2),
        "wrong_shape": lambda x: 2 * x[1:],
        "varying": lambda x: 2 * x + next(COUNT),
        "raises": lambda x: 1 / 0,
    },
)
COUNT = iter(range(10**6))
