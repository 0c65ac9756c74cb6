"""libdevice for the interpreter, which has none: the common functions in PyTorch, and the rest refused by name."""

import inspect
import math
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter

from kernelscope.engine.no_gpu import not_emulated

_AS_IN_TORCH = """abs acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh erf erfc erfinv exp exp2 expm1 floor
    fmod hypot isinf isnan lgamma log log10 log1p log2 pow rsqrt signbit sin sinh sqrt tan tanh trunc"""
_FUNCTIONS: dict[str, Callable[..., torch.Tensor]] = {name: getattr(torch, name) for name in _AS_IN_TORCH.split()} | {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.div,
    "divide": torch.div,
    "rcp": torch.reciprocal,
    "fma": lambda x, y, z: x * y + z,
    "rint": torch.round,
    "nearbyint": torch.round,
    "round": lambda x: (x + x.sign() / 2).trunc(),  # halves go away from zero
    "llrint": lambda x: x.round().long(),
    "llround": lambda x: (x + x.sign() / 2).trunc().long(),
    "float2int": lambda x: x.round().int(),
    "exp10": lambda x: 10**x,
    "cbrt": lambda x: x.sign() * x.abs() ** (1 / 3),
    "ldexp": lambda x, n: x * 2.0**n,
    "saturatef": lambda x: x.nan_to_num(0).clamp(0, 1),
    "finitef": torch.isfinite,
    "isfinited": torch.isfinite,
    "normcdf": torch.special.ndtr,
    "normcdfinv": torch.special.ndtri,
    "erfcx": torch.special.erfcx,
    "sinpi": lambda x: (math.pi * x).sin(),
    "cospi": lambda x: (math.pi * x).cos(),
}
_RESULT_TYPES = {torch.bool: tl.int1, torch.int32: tl.int32, torch.int64: tl.int64}


def _emulated(name: str) -> Callable[..., Any]:
    """fast_expf is exp, and div_rn is div. Other rounding modes are refused."""
    function = _FUNCTIONS.get(name[5:-1] if name.startswith("fast_") else name.removesuffix("_rn"))

    def call(*arguments: Any, **_: Any) -> Any:
        if function is None:
            not_emulated(f"libdevice.{name}")
        given = [interpreter.interpreter_semantic.to_tensor(each) for each in arguments]
        dtype = given[0].dtype
        if dtype.is_floating() and dtype.primitive_bitwidth < 32:
            raise TypeError(f"libdevice.{name} takes fp32 or fp64, not {dtype}; it would not compile for a GPU")
        result = function(*(torch.from_numpy(np.array(each.handle.data, np.float64)) for each in given))
        dtype = _RESULT_TYPES.get(result.dtype, dtype)
        data = result.numpy().astype(np.bool_ if dtype == tl.int1 else interpreter._get_np_dtype(dtype))
        shaped = any(each.type.is_block() for each in given)
        return tl.tensor(
            interpreter.TensorHandle(data, dtype), tl.block_type(dtype, list(data.shape)) if shaped else dtype
        )

    return call


def install() -> None:
    for home in ("triton.language.extra.libdevice", "triton.language.extra.cuda.libdevice"):
        module = import_module(home)
        for name, function in list(vars(module).items()):
            if inspect.isfunction(function) and not name.startswith("_"):
                setattr(module, name, _emulated(name))
