"""Third-party rules, as their authors define them. docs/other-rules.md names each source.

The originals work in the outputs' own dtype, and on complex values as such. The verdicts here do the same, so one may
differ from the count of mismatches under its limit, which is taken in fp32 or better and on real numbers.
"""

import math
from collections.abc import Callable

import torch

from kernelscope.engine.compare import compare
from kernelscope.engine.run import Run
from kernelscope.engine.verdict.criterion import Criterion, any_mismatch_fails
from kernelscope.schema.dtypes import short_name
from kernelscope.schema.errors import usage_error
from kernelscope.schema.formatting import number
from kernelscope.schema.report import Metrics, Verdict
from kernelscope.schema.rules import REFERENCE, TORCH_DEFAULTS, TRUTH, Limit, Tolerance

Outcome = tuple[Verdict, str]

# One number is both the relative error and the share of outliers.
_AKG = {"fp16": 0.004, "bf16": 0.03, "int8": 0.01}
_AKG_OTHERWISE, _AKG_ZERO = 0.02, 1e-8
# Each dtype has an atol, an rtol and a share of outliers, which may be so many times as far off.
_AKG_AGENTS = {"fp16": (1e-3, 9.77e-4, 0.005), "bf16": (1e-2, 7.81e-3, 0.01)}
_AKG_AGENTS_OTHERWISE, _AKG_AGENTS_OUTLIER = (1e-5, 1.22e-4, 0.001), 10
_ALLCLOSE, _KERNELBENCH_16_BITS, _KERNELBENCH = 1e-2, 1e-2, 1e-4
_FLA_RATIO, _FLA_FLOOR, _FLA_ATOL = 0.005, 1e-8, 1e-6
# Its atol is the factor times the error of adding the offset to the right answer and subtracting it again.
_FLASH_ATTENTION_FACTOR, _FLASH_ATTENTION_OFFSET = 2, 0.3
_ANY_NAN = "This rule fails any NaN, even one that the reference has too."
_ANY_NONFINITE = "This rule fails any NaN or infinity, even one that the reference has too."


def _is_complex(run: Run, output: str) -> bool:
    return run.info.output(output).dtype.startswith("complex")


def _has_arithmetic(tensor: torch.Tensor) -> bool:
    """Says whether these are floats that PyTorch can compute with, as it cannot with fp8."""
    return tensor.is_floating_point() and tensor.element_size() > 1


def _as_returned(run: Run, output: str, values: torch.Tensor) -> torch.Tensor:
    """Joins the parts of complex values, which a run keeps on a last axis."""
    if not _is_complex(run, output):
        return values
    return torch.view_as_complex(values if values.dtype == torch.float64 else values.float())


def _largest(errors: torch.Tensor) -> float:
    return float(errors.abs().max()) if errors.numel() else 0.0


def _close(run: Run, candidate: str, output: str, tolerance: Tolerance) -> list[Criterion]:
    def decide(metrics: Metrics) -> Outcome:
        if metrics.actual_nan and not metrics.mismatched:
            return "fail", _ANY_NAN
        pair = [run.values(each, output) for each in (candidate, REFERENCE)]
        if not all(map(_has_arithmetic, pair)):
            return any_mismatch_fails(metrics)
        dtype = torch.promote_types(pair[0].dtype, pair[1].dtype)
        pair = [_as_returned(run, output, each.to(dtype)) for each in pair]
        first, second = pair if tolerance.relative_to == "reference" else pair[::-1]
        far = first.numel() - int(torch.isclose(first, second, tolerance.rtol, tolerance.atol).count_nonzero())
        remark = ""
        if _is_complex(run, output) or bool(far) != bool(metrics.mismatched):
            how = "by their moduli" if _is_complex(run, output) else f"as worked out in {short_name(dtype)}"
            remark = f"{far:,} of {first.numel():,} elements of {output} are past the limit, {how}."
        return "fail" if far else "pass", remark

    return [Criterion(REFERENCE, Limit.of(tolerance), str(tolerance), decide)]


def _torch(run: Run, candidate: str, output: str) -> list[Criterion]:
    # Of two dtypes, the looser tolerance counts.
    own = (
        TORCH_DEFAULTS.get(short_name(run.values(each, output).dtype), (0.0, 0.0)) for each in (candidate, REFERENCE)
    )
    return _close(run, candidate, output, Tolerance(*max(own)))


def _allclose(run: Run, candidate: str, output: str) -> list[Criterion]:
    return _close(run, candidate, output, Tolerance(_ALLCLOSE, _ALLCLOSE))


def _kernelbench(run: Run, candidate: str, output: str) -> list[Criterion]:
    in_16_bits = (run.info.working_dtype or run.info.output(output).dtype) in ("fp16", "bf16")
    both = _KERNELBENCH_16_BITS if in_16_bits else _KERNELBENCH
    return _close(run, candidate, output, Tolerance(both, both, "candidate"))


def _real_parts(run: Run, candidate: str, output: str) -> list[torch.Tensor]:
    """Returns the reference's values and the candidate's. AKG casts them to fp32, which drops an imaginary part."""
    pair = [run.values(each, output) for each in (REFERENCE, candidate)]
    return [each[..., 0].contiguous() for each in pair] if _is_complex(run, output) else pair


def _with_outliers(
    run: Run, candidate: str, output: str, limit: Limit, share: float, basis: str, excused: int = 0
) -> Criterion:
    def decide(metrics: Metrics) -> Outcome:
        if metrics.nonfinite_mismatched:
            return "fail", ""
        if _is_complex(run, output):
            expected, actual = _real_parts(run, candidate, output)
            metrics = compare(expected, actual, limit).metrics
        allowed = math.floor((metrics.elements - metrics.expected_nan - metrics.expected_inf) * share)
        outliers = metrics.mismatched - excused
        return ("fail", "") if outliers > allowed else ("pass", f"{outliers:,} outliers, of {allowed:,} allowed.")

    return Criterion(REFERENCE, limit, f"{basis}, but for {share:.1%} of elements" if share else basis, decide)


def _akg(run: Run, candidate: str, output: str) -> list[Criterion]:
    expected, actual = _real_parts(run, candidate, output)
    if expected.dtype == torch.bool:
        return _close(run, candidate, output, Tolerance(0, 0))
    limit = _AKG.get(run.info.output(output).dtype, _AKG_OTHERWISE)
    # Where the reference is about zero, the error is absolute.
    size, error = expected.float().abs(), (actual.float() - expected.float()).abs()
    excused = int(((size <= _AKG_ZERO) & (error > size * limit) & (error <= limit)).sum())
    return [_with_outliers(run, candidate, output, Limit(0, limit), limit, f"relative error ≤ {limit:g}", excused)]


def _akg_agents(run: Run, candidate: str, output: str) -> list[Criterion]:
    atol, rtol, share = _AKG_AGENTS.get(run.info.output(output).dtype, _AKG_AGENTS_OTHERWISE)
    shares = {Tolerance(atol, rtol): share, Tolerance(_AKG_AGENTS_OUTLIER * atol, _AKG_AGENTS_OUTLIER * rtol): 0.0}
    return [_with_outliers(run, candidate, output, Limit.of(each), shares[each], str(each)) for each in shares]


def _for_arithmetic(values: torch.Tensor) -> torch.Tensor:
    return values if _has_arithmetic(values) else values.double()


def _on_the_whole(passed: bool, remark: str) -> Callable[[Metrics], Outcome]:
    """Decides for a rule that reduces all errors to one number, which any NaN or infinity spoils."""

    def decide(metrics: Metrics) -> Outcome:
        if metrics.nonfinite_mismatched:
            return "fail", ""
        if metrics.actual_nan or metrics.actual_inf:
            return "fail", _ANY_NONFINITE
        return "pass" if passed else "fail", remark

    return decide


def _flash_attention(run: Run, candidate: str, output: str) -> list[Criterion]:
    if not run.has(TRUTH, output):
        raise usage_error(f"That rule needs the truth, and there is none: {run.info.no_truth}.")
    dtype = run.values(REFERENCE, output).dtype
    # The original's right answer is computed in higher precision, and then rounded to the output's dtype.
    right, plain, actual = (
        _as_returned(run, output, _for_arithmetic(each))
        for each in (run.values(TRUTH, output).to(dtype), run.values(REFERENCE, output), run.values(candidate, output))
    )
    rounding = _largest(right + _FLASH_ATTENTION_OFFSET - _FLASH_ATTENTION_OFFSET - right)
    baseline_error = run.info.not_upcast.get(output, _largest(plain - right))
    baseline = "the reference without its upcasts" if output in run.info.not_upcast else "the reference"
    error, allowed = _largest(actual - right), _FLASH_ATTENTION_FACTOR * (baseline_error + rounding)
    basis = f"largest error ≤ twice that of {baseline}, plus {number(_FLASH_ATTENTION_FACTOR * rounding)}"
    remark = f"The largest error of {output} is {number(error)}, of {number(allowed)} allowed."
    limit = Limit(allowed if math.isfinite(allowed) else 0.0)
    return [Criterion(TRUTH, limit, basis, _on_the_whole(error <= allowed, remark))]


def _fla(run: Run, candidate: str, output: str) -> list[Criterion]:
    expected, actual = (_for_arithmetic(run.values(each, output)) for each in (REFERENCE, candidate))
    errors = expected - actual
    if _largest(errors) <= _FLA_ATOL:
        return [Criterion(REFERENCE, Limit(_FLA_ATOL), f"|error| ≤ {_FLA_ATOL:g}", _on_the_whole(True, ""))]
    # In fp16 these squares can underflow and overflow, as the original's do.
    error, size = (float(each.square().mean().sqrt()) for each in (errors, expected))
    ratio = error / (size + _FLA_FLOOR)
    remark = f"The RMS error of {output} is {number(ratio)} of the reference's RMS."
    limit = Limit(_FLA_RATIO * run.metrics(output, candidate, REFERENCE).rms_expected)
    return [Criterion(REFERENCE, limit, f"RMS ratio < {_FLA_RATIO}", _on_the_whole(ratio < _FLA_RATIO, remark))]


THIRD_PARTY_RULES: dict[str, Callable[[Run, str, str], list[Criterion]]] = {
    "torch": _torch,
    "allclose": _allclose,
    "kernelbench": _kernelbench,
    "akg": _akg,
    "akg-agents": _akg_agents,
    "flash-attention": _flash_attention,
    "fla": _fla,
}
