"""PyTorch's global flags and the random generators. Both are set anew for each call, and put back after it."""

import random
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import torch

from kernelscope.engine.common.torch_internals import without_function_modes
from kernelscope.engine.isolation.settings import Setting, attribute

T = TypeVar("T")
_BACKENDS: Any = torch.backends
_CUDA, _MATMUL, _CUDNN, _MKLDNN = _BACKENDS.cuda, _BACKENDS.cuda.matmul, _BACKENDS.cudnn, _BACKENDS.mkldnn
# All that have an fp32_precision. One that is "none" inherits its parent's, so parents come first.
_PRECISION_OWNERS = {
    "mkldnn": _MKLDNN,
    "all": _BACKENDS,
    "cudnn": _CUDNN,
    "cuda.matmul": _MATMUL,
    "cudnn.conv": _CUDNN.conv,
    "cudnn.rnn": _CUDNN.rnn,
    "mkldnn.matmul": _MKLDNN.matmul,
    "mkldnn.conv": _MKLDNN.conv,
    "mkldnn.rnn": _MKLDNN.rnn,
}


class _Fp32Precision(NamedTuple):
    """PyTorch has two sets of flags for this, and reading the older one raises while they disagree."""

    matmul: str  # the older float32_matmul_precision
    cudnn_tf32: bool  # the older cudnn.allow_tf32
    owners: dict[str, str]  # those of the newer fp32_precision that are not "none"


def _read_precision() -> _Fp32Precision:
    def older(read: Callable[[], T], default: T) -> T:
        try:
            return read()
        except RuntimeError:  # Only the newer flags were written, so this still has its default.
            return default

    owners = {name: owner.fp32_precision for name, owner in _PRECISION_OWNERS.items()}
    return _Fp32Precision(
        older(torch.get_float32_matmul_precision, "highest"),
        older(lambda: _CUDNN.allow_tf32, True),
        {name: value for name, value in owners.items() if value != "none"},
    )


def _write_precision(precision: _Fp32Precision) -> None:
    torch.set_float32_matmul_precision(precision.matmul)
    _CUDNN.allow_tf32 = precision.cudnn_tf32
    for owner in _PRECISION_OWNERS.values():
        owner.fp32_precision = "none"
    for name in ("all", *_PRECISION_OWNERS):
        if name in precision.owners and _PRECISION_OWNERS[name].fp32_precision != precision.owners[name]:
            _PRECISION_OWNERS[name].fp32_precision = precision.owners[name]


def _reduction(dtype: str) -> Setting:
    """Returns the flag that lets cuBLAS add up a split sum in 16 bits, with the one that lets it split at all."""
    name = f"allow_{dtype}_reduced_precision_reduction"
    return Setting(
        f"{dtype}_reduction",
        lambda: (getattr(_MATMUL, name), getattr(_MATMUL, f"{name}_split_k")),
        lambda value: setattr(_MATMUL, name, value),
    )


def _flags() -> Iterator[Setting]:
    yield Setting("default_dtype", torch.get_default_dtype, torch.set_default_dtype)
    yield Setting(
        "default_device",
        lambda: str(torch.get_default_device()),
        lambda device: torch.set_default_device(None if device == "cpu" else device),
    )
    yield Setting("grad", torch.is_grad_enabled, torch.set_grad_enabled)
    yield Setting("anomaly", torch.is_anomaly_enabled, torch.set_anomaly_enabled)
    yield Setting("threads", torch.get_num_threads, torch.set_num_threads)
    yield Setting("flush_denormal", lambda: sys.float_info.min / 2 == 0, torch.set_flush_denormal)
    yield Setting(
        "deterministic",
        lambda: (torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()),
        lambda value: torch.use_deterministic_algorithms(value[0], warn_only=value[1]),
    )
    for device in ("cpu", "cuda"):
        enabled = partial(torch.is_autocast_enabled, device), partial(torch.set_autocast_enabled, device)
        yield Setting(f"autocast_{device}", *enabled)
        dtype = partial(torch.get_autocast_dtype, device), partial(torch.set_autocast_dtype, device)
        yield Setting(f"autocast_{device}_dtype", *dtype)
    yield Setting("fp32_precision", _read_precision, _write_precision)
    yield from map(_reduction, ("fp16", "bf16"))
    yield attribute("fp16_accumulation", _MATMUL, "allow_fp16_accumulation")
    yield Setting("sdp_reduction", _CUDA.fp16_bf16_reduction_math_sdp_allowed, _CUDA.allow_fp16_bf16_reduction_math_sdp)
    for name in ("flash", "mem_efficient", "math", "cudnn"):
        yield Setting(f"{name}_sdp", getattr(_CUDA, f"{name}_sdp_enabled"), getattr(_CUDA, f"enable_{name}_sdp"))
    yield Setting("mha_fastpath", _BACKENDS.mha.get_fastpath_enabled, _BACKENDS.mha.set_fastpath_enabled)
    for name in ("enabled", "benchmark", "deterministic"):
        yield attribute(f"cudnn_{name}", _CUDNN, name)
    yield attribute("mkldnn_enabled", _MKLDNN, "enabled")


_FLAGS = {flag.name: flag for flag in _flags()}
_FULL_PRECISION = {
    "fp32_precision": _Fp32Precision("highest", False, {}),
    "fp16_reduction": (False, True),
    "bf16_reduction": (False, True),
    "fp16_accumulation": False,
    "sdp_reduction": False,
}
_TF32 = _Fp32Precision("high", True, dict.fromkeys(("cuda.matmul", "cudnn.conv", "cudnn.rnn", "mkldnn.matmul"), "tf32"))
_NEUTRAL = {
    "default_dtype": torch.float32,
    "default_device": "cpu",
    "grad": False,
    "flush_denormal": False,
    "deterministic": (False, False),
    "autocast_cpu": False,
    "autocast_cuda": False,
    "cudnn_benchmark": False,
}


@dataclass(frozen=True)
class TorchFlags:
    values: Mapping[str, Any]

    @classmethod
    def current(cls) -> Self:
        return cls({name: flag.read() for name, flag in _FLAGS.items()})

    @classmethod
    def neutral(cls) -> Self:
        """Returns the flags under which the engine's own code runs, and under which a file is loaded."""
        return cls.current().changed(**_NEUTRAL).in_full_precision()

    def changed(self, **values: Any) -> Self:
        return type(self)({**self.values, **values})

    def in_full_precision(self) -> Self:
        return self.changed(**_FULL_PRECISION)

    def with_tf32(self) -> Self:
        return self.changed(fp32_precision=_TF32)

    def lowered_precision(self) -> list[str]:
        """Names the flags that someone has set to lower the precision. PyTorch's own defaults do not count."""
        owners = self.values["fp32_precision"].owners
        modes = {mode for name, mode in owners.items() if not name.startswith("cudnn") and mode != "ieee"}
        lowered = [f"{mode.upper()} for fp32 matrices" for mode in sorted(modes)]
        return [*lowered, "fp16 accumulation"] if self.values["fp16_accumulation"] else lowered

    @contextmanager
    def applied(self, seed: int | None = None) -> Iterator[None]:
        before = TorchFlags.current()
        try:
            self._write(before)
            if seed is not None:
                seed_all(seed)
            yield
        finally:
            before._write(TorchFlags.current())

    def as_text(self) -> dict[str, str]:
        return {
            "default_dtype": str(self.values["default_dtype"]),
            "grad": str(self.values["grad"]),
            "float32_matmul_precision": self.values["fp32_precision"].matmul,
            "bf16_reduced_precision_reduction": str(self.values["bf16_reduction"][0]),
        }

    def _write(self, current: "TorchFlags") -> None:
        for name, value in self.values.items():
            if value != current.values[name]:  # Writing some flags imports the whole compiler.
                _FLAGS[name].write(value)


NEUTRAL_AS_TEXT = TorchFlags(_NEUTRAL | _FULL_PRECISION).as_text()


@contextmanager
def neutral_flags(has_products: bool) -> Iterator[None]:
    """Applies the neutral flags to code that changes none itself, which spares reading the others.

    Those for precision take the longest to set, and only matrix and dot products heed them.
    """
    # Writing the default device back would make a `with torch.device` permanent, and it is only a function mode.
    wanted = {name: value for name, value in _NEUTRAL.items() if name != "default_device"}
    flags = TorchFlags(wanted | _FULL_PRECISION if has_products else wanted)
    before = TorchFlags({name: _FLAGS[name].read() for name in flags.values})
    try:
        flags._write(before)
        with without_function_modes():
            yield
    finally:
        before._write(flags)


def seed_all(seed: int) -> None:
    # torch.manual_seed would also queue the seed for a GPU that the caller only starts to use later.
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)


class GeneratorStates(NamedTuple):
    python: Any
    numpy: Any
    cpu: torch.Tensor
    gpus: list[torch.Tensor]

    @classmethod
    def current(cls) -> "GeneratorStates":
        gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
        return cls(random.getstate(), np.random.get_state(), torch.get_rng_state(), gpus)

    def restore(self) -> None:
        random.setstate(self.python)
        np.random.set_state(self.numpy)
        torch.set_rng_state(self.cpu)
        with suppress(RuntimeError):  # After an illegal access this fails, and must not hide that access's line.
            torch.cuda.set_rng_state_all(self.gpus)


@contextmanager
def generators_restored() -> Iterator[None]:
    states = GeneratorStates.current()
    try:
        yield
    finally:
        states.restore()
