"""Finds a run's truth, and its noise by running the truth again under jitter."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from kernelscope.engine import memory
from kernelscope.engine.bench import Bench
from kernelscope.engine.calling import Outputs
from kernelscope.engine.inputs import copy_inputs, main_dtype, tensors_in
from kernelscope.engine.nested import comparable
from kernelscope.engine.truth.jitter import Jitter
from kernelscope.engine.truth.noise import Rounding, Spreads, expected_error, ordinary
from kernelscope.engine.truth.shadow import NoEscape, NoTruth, Shadows
from kernelscope.model.report import NoiseInfo
from kernelscope.model.rules import REFERENCE

_NARROW_RUNS, _STEPWISE_RUNS, _WIDE_PAIRS = 4, 2, 2
_NO_ROOM = "the float64 run does not fit in memory"


class Truth(NamedTuple):
    values: Outputs
    noise: Outputs  # for floats
    strict: Outputs  # for fp32 results of 16-bit inputs: the noise times its slack, had the inputs been fp32
    info: dict[str, NoiseInfo]
    random: bool  # whether the reference draws random numbers


def find_truth(bench: Bench, reference: Callable[[], Any], baseline: Outputs) -> Truth | str:
    """Or why there is none. `reference` supplies the side for each run."""
    elements = sum(each.numel() for each in tensors_in(bench.inputs)), sum(map(torch.numel, baseline.values()))
    if 24 * elements[0] + 120 * elements[1] > memory.available(bench.case.device):
        return _NO_ROOM
    try:
        return _measure(bench, reference, baseline)
    except NoTruth as reason:
        return str(reason)
    except (MemoryError, torch.OutOfMemoryError):
        return _NO_ROOM
    except Exception as error:  # it ran as written a moment ago, so this is no fault of the user's
        return f"the reference cannot be followed in float64 ({type(error).__name__}: {error})"


def _measure(bench: Bench, reference: Callable[[], Any], baseline: Outputs) -> Truth:
    truth, seen = _shadowed(bench, reference(), Jitter())
    if {name: each.shape for name, each in truth.items()} != {name: each.shape for name, each in baseline.items()}:
        raise NoTruth("the reference's outputs change from call to call")
    floats = {name: each for name, each in truth.items() if each.is_floating_point() and each.numel()}
    rounding = _rounding(bench, seen)

    def spread(jitters: list[Jitter]) -> Outputs:
        totals = {name: torch.zeros_like(each) for name, each in floats.items()}
        for jitter in jitters if floats and rounding.computed else ():
            moved, _ = _shadowed(bench, reference(), jitter)
            for name, each in floats.items():  # jitter may push a value off the edge of a function's domain
                totals[name].add_((moved[name] - each).square_().nan_to_num_(nan=0, posinf=0), alpha=1 / len(jitters))
        return totals

    # In opposite pairs, so that an element which sits on a threshold crosses it in one of them.
    size = rounding.slack * rounding.wide / 2
    wide = spread([Jitter(sign * size, seed, every_op=True) for seed in range(_WIDE_PAIRS) for sign in (1, -1)])
    narrow = spread([Jitter(rounding.narrow / 2, seed) for seed in range(_NARROW_RUNS)]) if rounding.narrow else {}
    coarsest = max([rounding.narrow, *(torch.finfo(each).eps for each in seen.dtypes if each.itemsize == 2)])
    stepwise = spread([Jitter(coarsest / 2, seed, every_op=True) for seed in range(_STEPWISE_RUNS)]) if coarsest else {}
    result = Truth(truth, {}, {}, {}, seen.random)
    for name, values in floats.items():
        spreads = Spreads(narrow.pop(name, None), stepwise.pop(name, None), wide.pop(name))
        _vouch(values, baseline[name], spreads)
        result.noise[name], result.info[name] = expected_error(values, baseline[name], spreads, rounding)
        if rounding.narrow and baseline[name].element_size() > 2:
            noise, info = expected_error(
                values, baseline[name], Spreads(None, None, spreads.wide), replace(rounding, narrow=0.0)
            )
            result.strict[name] = noise * info.slack
        truth[name] = _with_overflow(values, baseline[name])
    return result


def _rounding(bench: Bench, seen: Shadows) -> Rounding:
    """16-bit inputs or weights allow 16-bit intermediates, whatever the outputs are."""
    working = main_dtype(bench.inputs) or main_dtype(bench.contract.weights)
    narrow = torch.finfo(working).eps if working and working.itemsize == 2 else 0.0
    if working is None and (halves := [each for each in seen.dtypes if each.itemsize == 2]):
        narrow = max(torch.finfo(each).eps for each in halves)
    # TF32 is cut, not rounded, so each product in a chain adds a bias in the same direction.
    declared = {"tf32": 2**-9 * min(4, max(1, seen.matmuls)), "fp16": 2**-10, "bf16": 2**-7}
    narrow = max(narrow, declared.get(bench.case.precision or "", 0.0))
    wide = torch.finfo(torch.float64 if seen.dtypes == {torch.float64} else torch.float32).eps
    return Rounding(narrow, wide, seen.longest_sum, seen.computed)


def _vouch(truth: torch.Tensor, baseline: torch.Tensor, spreads: Spreads) -> None:
    """Something that we cannot see may have computed the baseline, behind the shadows' back."""
    both = ordinary(truth) & baseline.double().isfinite()
    rounded = truth.to(baseline.dtype).double()

    def norm(squares: torch.Tensor) -> float:
        return math.sqrt(torch.where(both, squares, 0.0).sum().item())

    explained = norm(spreads.wide) + (0 if spreads.stepwise is None else norm(spreads.stepwise))
    apart = norm((baseline.double() - rounded).square())
    if apart > 0.25 * norm(truth.square()) + 8 * explained and norm(truth.square()) > 1e-5 * explained:
        raise NoTruth("in float64 the reference gives quite another result, which rounding does not explain")
    if apart and not explained and not truth.any():
        raise NoTruth("the reference's result does not come from PyTorch's own ops")


def _with_overflow(truth: torch.Tensor, baseline: torch.Tensor) -> torch.Tensor:
    """What the output's dtype cannot hold is infinite. Where only float64 has no answer, the baseline's stands."""
    held = truth.to(baseline.dtype).double()
    return torch.where(truth.isnan(), baseline.double(), torch.where(held.isfinite(), truth, held))


@contextmanager
def _plain_ops() -> Iterator[None]:
    """Fused attention, cuDNN and oneDNN have no float64, and compiled code hides its ops."""
    switches = torch.backends.cudnn, torch.backends.mkldnn
    before = [each.enabled for each in switches], torch.backends.mha.get_fastpath_enabled()
    with ExitStack() as stack:
        stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.callback(torch.backends.mha.set_fastpath_enabled, before[1])
        torch.backends.mha.set_fastpath_enabled(False)
        for each, enabled in zip(switches, before[0], strict=True):
            stack.callback(setattr, each, "enabled", enabled)
            each.enabled = False  # type: ignore[attr-defined]
        yield


def _shadowed(bench: Bench, side: Any, jitter: Jitter) -> tuple[Outputs, Shadows]:
    shadows, own = Shadows(jitter, bench.monitor.tick), copy_inputs(bench.inputs)
    with bench.setting(REFERENCE, side), _plain_ops(), NoEscape(), shadows:
        found = bench.contract.gather(bench.call(side, own))
    return {name: comparable(shadows.result(each), bench.device) for name, each in found.items()}, shadows
