"""Other people's rules, as their authors define them."""

import math
from collections.abc import Callable

import torch

from kernelscope.engine.rules.criterion import Criterion, any_mismatch_fails
from kernelscope.engine.run import Run
from kernelscope.model.faults import refusal
from kernelscope.model.report import Figures, Verdict
from kernelscope.model.rules import REFERENCE, TRUTH, Limit, Tolerance
from kernelscope.model.wording import number

_TORCH = {"fp64": (1e-7, 1e-7), "fp32": (1e-5, 1.3e-6), "fp16": (1e-5, 1e-3), "bf16": (1e-5, 1.6e-2)}
_AKG = {"fp16": 0.004, "bf16": 0.03, "int8": 0.01}
_AKG_AGENTS = {"fp16": (1e-3, 9.77e-4, 0.005), "bf16": (1e-2, 7.81e-3, 0.01)}


def _no_nan(figures: Figures) -> tuple[Verdict, str]:
    if figures.actual_nan and not figures.mismatched:
        return "fail", "This rule fails any NaN, even one that the reference has too."
    return any_mismatch_fails(figures)


def _close(tolerance: Tolerance) -> list[Criterion]:
    return [Criterion(REFERENCE, Limit.of(tolerance), str(tolerance), _no_nan)]


def _with_outliers(limit: Limit, share: float, basis: str, excused: int = 0) -> Criterion:
    def decide(figures: Figures) -> tuple[Verdict, str]:
        allowed = math.floor((figures.elements - figures.expected_nan - figures.expected_inf) * share)
        failed = figures.nonfinite_mismatched or figures.mismatched - excused > allowed
        return "fail" if failed else "pass", f"{figures.mismatched:,} outliers, of {allowed:,} allowed." * (not failed)

    return Criterion(REFERENCE, limit, f"{basis}, but for {share:.1%} of elements", decide)


def _torch(run: Run, candidate: str, output: str) -> list[Criterion]:
    return _close(Tolerance(*_TORCH.get(run.info.output(output).dtype, (0.0, 0.0))))


def _kernelbench(run: Run, candidate: str, output: str) -> list[Criterion]:
    both = 1e-2 if (run.info.narrowest or run.info.output(output).dtype) in ("fp16", "bf16") else 1e-4
    return _close(Tolerance(both, both, "candidate"))


def _akg(run: Run, candidate: str, output: str) -> list[Criterion]:
    expected, actual = (run.tensors[side, output] for side in (REFERENCE, candidate))
    if expected.dtype == torch.bool:
        return _close(Tolerance(0, 0))
    limit = _AKG.get(run.info.output(output).dtype, 0.02)
    # Where the reference is about zero, the error is absolute.
    size, error = expected.float().abs(), (actual.float() - expected.float()).abs()
    excused = int(((size <= 1e-8) & (error > size * limit) & (error <= limit)).sum())
    return [_with_outliers(Limit(0, limit), limit, f"relative error ≤ {limit:g}", excused)]


def _akg_agents(run: Run, candidate: str, output: str) -> list[Criterion]:
    atol, rtol, share = _AKG_AGENTS.get(run.info.output(output).dtype, (1e-5, 1.22e-4, 0.001))
    hard = Criterion(REFERENCE, Limit(10 * atol, 10 * rtol), str(Tolerance(10 * atol, 10 * rtol)))
    return [_with_outliers(Limit(atol, rtol), share, str(Tolerance(atol, rtol))), hard]


def _flash_attention(run: Run, candidate: str, output: str) -> list[Criterion]:
    if (TRUTH, output) not in run.tensors:
        raise refusal(f"That rule needs the truth, and there is none: {run.info.no_truth}.")
    allowed = 2 * run.figures(output, REFERENCE, TRUTH).max_abs
    return [Criterion(TRUTH, Limit(allowed), f"error against the truth ≤ twice the reference's, {number(allowed)}")]


def _fla(run: Run, candidate: str, output: str) -> list[Criterion]:
    figures = run.figures(output, candidate, REFERENCE)
    ratio = figures.rms / (figures.rms_expected + 1e-8)
    outcome: Verdict = "pass" if ratio < 0.005 and not figures.nonfinite_mismatched else "fail"
    remark = f"The RMS error of {output} is {number(ratio)} of the reference's RMS."
    return [Criterion(REFERENCE, Limit(0.005 * figures.rms_expected), "RMS ratio < 0.005", lambda _: (outcome, remark))]


RIVALS: dict[str, Callable[[Run, str, str], list[Criterion]]] = {
    "torch": _torch,
    "allclose": lambda *_: _close(Tolerance(1e-2, 1e-2)),
    "kernelbench": _kernelbench,
    "akg": _akg,
    "akg-agents": _akg_agents,
    "flash-attention": _flash_attention,
    "fla": _fla,
}
