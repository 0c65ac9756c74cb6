"""Third-party rules, as their authors define them."""

import math
from collections.abc import Callable

import torch

from kernelscope.engine.run import Run
from kernelscope.engine.verdict.criterion import Criterion, any_mismatch_fails
from kernelscope.schema.errors import usage_error
from kernelscope.schema.formatting import number
from kernelscope.schema.report import Metrics, Verdict
from kernelscope.schema.rules import REFERENCE, TRUTH, Limit, Tolerance

# Each dtype has an atol and an rtol.
_TORCH = {"fp64": (1e-7, 1e-7), "fp32": (1e-5, 1.3e-6), "fp16": (1e-5, 1e-3), "bf16": (1e-5, 1.6e-2)}
# One number is both the relative error and the share of outliers.
_AKG = {"fp16": 0.004, "bf16": 0.03, "int8": 0.01}
_AKG_OTHERWISE, _AKG_ZERO = 0.02, 1e-8
# Each dtype has an atol, an rtol and a share of outliers, which may be so many times as far off.
_AKG_AGENTS = {"fp16": (1e-3, 9.77e-4, 0.005), "bf16": (1e-2, 7.81e-3, 0.01)}
_AKG_AGENTS_OTHERWISE, _AKG_AGENTS_OUTLIER = (1e-5, 1.22e-4, 0.001), 10
_ALLCLOSE, _KERNELBENCH_16_BITS, _KERNELBENCH = 1e-2, 1e-2, 1e-4
_FLA_RATIO, _FLA_FLOOR = 0.005, 1e-8
_FLASH_ATTENTION_FACTOR = 2


def _no_nan(metrics: Metrics) -> tuple[Verdict, str]:
    if metrics.actual_nan and not metrics.mismatched:
        return "fail", "This rule fails any NaN, even one that the reference has too."
    return any_mismatch_fails(metrics)


def _close(tolerance: Tolerance) -> list[Criterion]:
    return [Criterion(REFERENCE, Limit.of(tolerance), str(tolerance), _no_nan)]


def _with_outliers(limit: Limit, share: float, basis: str, excused: int = 0) -> Criterion:
    def decide(metrics: Metrics) -> tuple[Verdict, str]:
        allowed = math.floor((metrics.elements - metrics.expected_nan - metrics.expected_inf) * share)
        failed = metrics.nonfinite_mismatched or metrics.mismatched - excused > allowed
        return ("fail", "") if failed else ("pass", f"{metrics.mismatched:,} outliers, of {allowed:,} allowed.")

    return Criterion(REFERENCE, limit, f"{basis}, but for {share:.1%} of elements", decide)


def _torch(run: Run, candidate: str, output: str) -> list[Criterion]:
    return _close(Tolerance(*_TORCH.get(run.info.output(output).dtype, (0.0, 0.0))))


def _kernelbench(run: Run, candidate: str, output: str) -> list[Criterion]:
    both = (
        _KERNELBENCH_16_BITS
        if (run.info.working_dtype or run.info.output(output).dtype) in ("fp16", "bf16")
        else _KERNELBENCH
    )
    return _close(Tolerance(both, both, "candidate"))


def _akg(run: Run, candidate: str, output: str) -> list[Criterion]:
    expected, actual = (run.values(implementation, output) for implementation in (REFERENCE, candidate))
    if expected.dtype == torch.bool:
        return _close(Tolerance(0, 0))
    limit = _AKG.get(run.info.output(output).dtype, _AKG_OTHERWISE)
    # Where the reference is about zero, the error is absolute.
    size, error = expected.float().abs(), (actual.float() - expected.float()).abs()
    excused = int(((size <= _AKG_ZERO) & (error > size * limit) & (error <= limit)).sum())
    return [_with_outliers(Limit(0, limit), limit, f"relative error ≤ {limit:g}", excused)]


def _akg_agents(run: Run, candidate: str, output: str) -> list[Criterion]:
    atol, rtol, share = _AKG_AGENTS.get(run.info.output(output).dtype, _AKG_AGENTS_OTHERWISE)
    outlier = Tolerance(_AKG_AGENTS_OUTLIER * atol, _AKG_AGENTS_OUTLIER * rtol)
    hard = Criterion(REFERENCE, Limit.of(outlier), str(outlier))
    return [_with_outliers(Limit(atol, rtol), share, str(Tolerance(atol, rtol))), hard]


def _flash_attention(run: Run, candidate: str, output: str) -> list[Criterion]:
    if not run.has(TRUTH, output):
        raise usage_error(f"That rule needs the truth, and there is none: {run.info.no_truth}.")
    allowed = _FLASH_ATTENTION_FACTOR * run.metrics(output, REFERENCE, TRUTH).max_abs
    return [Criterion(TRUTH, Limit(allowed), f"error against the truth ≤ twice the reference's, {number(allowed)}")]


def _fla(run: Run, candidate: str, output: str) -> list[Criterion]:
    metrics = run.metrics(output, candidate, REFERENCE)
    ratio = metrics.rms / (metrics.rms_expected + _FLA_FLOOR)
    outcome: Verdict = "pass" if ratio < _FLA_RATIO and not metrics.nonfinite_mismatched else "fail"
    remark = f"The RMS error of {output} is {number(ratio)} of the reference's RMS."
    return [
        Criterion(
            REFERENCE,
            Limit(_FLA_RATIO * metrics.rms_expected),
            f"RMS ratio < {_FLA_RATIO}",
            lambda _: (outcome, remark),
        )
    ]


THIRD_PARTY_RULES: dict[str, Callable[[Run, str, str], list[Criterion]]] = {
    "torch": _torch,
    "allclose": lambda *_: _close(Tolerance(_ALLCLOSE, _ALLCLOSE)),
    "kernelbench": _kernelbench,
    "akg": _akg,
    "akg-agents": _akg_agents,
    "flash-attention": _flash_attention,
    "fla": _fla,
}
