"""libdevice for the interpreter, which has none: the common functions in PyTorch, and the rest refused by name."""

import inspect
import math
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter

from kernelscope.engine.backends.hooks import Hooks
from kernelscope.engine.isolation.cuda_emulation import not_emulated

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
    "round": lambda x: (x + x.sign() / 2).trunc(),  # Halves go away from zero.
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
    """Returns the emulation of a function. fast_expf is exp and div_rn is div, and other rounding modes are refused."""
    function = _FUNCTIONS.get(name[5:-1] if name.startswith("fast_") else name.removesuffix("_rn"))

    def call(*arguments: Any, **_: Any) -> Any:
        if function is None:
            not_emulated(f"libdevice.{name}")
        given = [interpreter.interpreter_semantic.to_tensor(each) for each in arguments]
        dtype = given[0].dtype
        if dtype.is_floating() and dtype.primitive_bitwidth < 32:
            raise TypeError(f"libdevice.{name} takes fp32 or fp64, not {dtype}; it would not compile for a GPU")
        compute, handles = partial(_computed, function), [each.handle for each in given]
        made = interpreter.interpreter_semantic.builder.create_external(compute, *handles)
        dtype = dtype if made.dtype == handles[0].dtype.scalar else made.dtype
        shaped = any(each.type.is_block() for each in given)
        return tl.tensor(made, tl.block_type(dtype, list(made.data.shape)) if shaped else dtype)

    return call


def _computed(function: Callable[..., torch.Tensor], *handles: Any) -> Any:
    result = function(*(torch.from_numpy(np.array(each.data, np.float64)) for each in handles))
    # In a float64 run a value is held in more bits than its dtype has.
    held = _RESULT_TYPES.get(result.dtype, handles[0].dtype.scalar)
    data = result.numpy().astype(np.bool_ if held == tl.int1 else interpreter._get_np_dtype(held))
    return interpreter.TensorHandle(data, held)


@cache
def _stand_ins() -> dict[Any, dict[str, tuple[Any, Any]]]:
    """Returns for each libdevice module its functions by name, each with its emulation."""
    return {
        module: {
            name: (function, _emulated(name))
            for name, function in vars(module).items()
            if inspect.isfunction(function) and not name.startswith("_")
        }
        for module in map(import_module, ("triton.language.extra.libdevice", "triton.language.extra.cuda.libdevice"))
    }


def modules() -> list[Any]:
    return list(_stand_ins())


@cache
def _emulations() -> dict[int, Any]:
    return {id(real): emulated for functions in _stand_ins().values() for real, emulated in functions.values()}


def emulation_of(function: Any) -> Any:
    return _emulations().get(id(function))


def install(hooks: Hooks) -> None:
    for module, functions in _stand_ins().items():
        hooks.callback(vars(module).update, {name: vars(module)[name] for name in functions})
        vars(module).update({name: emulated for name, (_, emulated) in functions.items()})
