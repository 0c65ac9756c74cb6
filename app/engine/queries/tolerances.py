"""The evidence for the Tolerance view: where errors lie, what passes, and what else would."""

import math
from collections.abc import Iterator
from functools import partial

import torch
from msgspec.structs import replace

from kernelscope.engine.compare.blocks import blocks, cut, whole
from kernelscope.engine.compare.dtype_tolerance import typical_size
from kernelscope.engine.compare.errors import Errors, spacing
from kernelscope.engine.float64.choices.nearest import exactly
from kernelscope.engine.run import Run
from kernelscope.engine.verdict.judge import strictest_check
from kernelscope.schema.arrays import Array
from kernelscope.schema.errors import RunError
from kernelscope.schema.report import worst_verdict
from kernelscope.schema.rules import REFERENCE, RULES, Choice, Limit
from kernelscope.schema.tuning import (
    RTOLS,
    InjectedFault,
    InjectedFaults,
    InjectionRequest,
    RequiredTolerance,
    RuleVerdict,
    StudyRequest,
    ToleranceStudy,
)

_BINS = 96
_DECADES = 9
_TILE = 16
_NEXT_LOWER_PRECISION = {torch.float64: ("fp32", 23), torch.float32: ("fp16", 10), torch.float16: ("bf16", 7)}


def required_tolerance(run: Run, candidate: str, only: str | None = None) -> RequiredTolerance:
    """Returns for each of `RTOLS` the smallest atol with which the candidate passes, in one output or in all."""
    atols, typical, step = [0.0] * len(RTOLS), [], 0.0
    for output in run.info.implementations[candidate].outputs:
        expected = run.values(REFERENCE, output)
        if run.info.output(output).kind == "input" or not expected.numel() or only not in (None, output):
            continue
        if run.metrics(output, candidate, REFERENCE).nonfinite_mismatched:
            return RequiredTolerance((math.inf,) * len(RTOLS), 0.0)
        typical.append(typical_size(expected))
        step = max(step, spacing(expected.dtype).eps)
        for size, error in _finite(run, candidate, output):
            if not expected.is_floating_point():  # No rtol loosens an integer.
                size = torch.zeros_like(size)
            found = torch.stack([(error - rtol * size).max() for rtol in RTOLS]).tolist()
            atols = list(map(max, atols, found))
    return RequiredTolerance(tuple(atols), min(typical, default=0.0), step)


def study(run: Run, request: StudyRequest) -> ToleranceStudy:
    metrics = run.metrics(request.output, request.candidate, REFERENCE)
    top_size, top_error = (math.log10(each or 1) + 0.05 for each in (metrics.max_expected, metrics.max_abs))
    sizes, errors = (top_size - 6, top_size), (top_error - _DECADES, top_error)
    counts = torch.zeros(_BINS * _BINS, dtype=torch.int64)
    for size, error in _finite(run, request.candidate, request.output):
        cells = _BINS * _bin(error, *errors) + _bin(size, *sizes)
        counts += cells[error > 0].bincount(minlength=_BINS * _BINS).cpu()
    finite = metrics.elements - metrics.nonfinite_mismatched
    rule_verdicts = tuple(_rule_verdict(run, rule, request.candidate) for rule in RULES)
    density = Array.of(counts.view(_BINS, _BINS).numpy())
    needs = required_tolerance(run, request.candidate, request.output)
    return ToleranceStudy(density, sizes, errors, finite - int(counts.sum()), needs, rule_verdicts)


def injections(run: Run, request: InjectionRequest) -> InjectedFaults:
    """Judges copies of the right answer, each with one injected fault, in the candidate's place."""
    output, candidate = request.output, request.candidate
    expected = run.values(REFERENCE, output)
    truth = run.info.truth_of(candidate, output)
    right = run.values(truth, output) if run.has(truth, output) else expected
    implementations = run.info.implementations | {
        candidate: replace(run.info.implementations[candidate], probe=None, logic=None)
    }

    def tried(name: str, values: torch.Tensor) -> InjectedFault:
        faulty = Run(replace(run.info, implementations=implementations), run.tensors).with_values(
            candidate, output, values.to(expected.dtype)
        )
        check = strictest_check(faulty, request.choice, candidate, output)
        return InjectedFault(name, check.outcome, check.metrics.worst_ratio, check.failed and bool(check.remark))

    faults = tuple(
        tried(name, values)
        for name, values in _with_faults(expected, right)
        if run.remember(("fault shows", output, name), partial(_differs, values, right, expected.dtype))
    )
    return InjectedFaults(faults, tried("the truth, rounded", right) if right is not expected else None)


def _differs(faulty: torch.Tensor, right: torch.Tensor, dtype: torch.dtype) -> bool:
    return bool((faulty.to(dtype).double() - right.to(dtype).double()).nan_to_num().any())


def _with_faults(expected: torch.Tensor, truth: torch.Tensor) -> Iterator[tuple[str, torch.Tensor]]:
    """Yields the name of each injected fault, and the right answer with that fault."""
    right = truth if truth.dtype == torch.bool else exactly(truth)  # PyTorch has few ops for uint16 and uint32.
    kept = ~right.isfinite()  # A mask's infinities stay, since losing one fails any tolerance.
    yield "all zeros", right * 0 if not kept.any() else torch.where(kept, right, 0)
    tile = right.clone().view(-1, right.shape[-1] if right.dim() else 1)
    tile[-_TILE:, -_TILE:] = tile[-_TILE:, -_TILE:].masked_fill(tile[-_TILE:, -_TILE:].isfinite(), 0)
    yield "one tile lost", tile.view(right.shape)
    one = right.clone()
    at = int((~kept).view(-1).byte().argmax())
    if not right.is_floating_point():
        one.view(-1)[at] = not one.view(-1)[at] if one.dtype == torch.bool else one.view(-1)[at] + 1
        yield "one element off by 1", one
        return
    one.view(-1)[at] += max(typical_size(right), abs(one.view(-1)[at].item())) / 10
    yield "one element off by 10%", one
    yield "1% too large", right * 1.01
    name, bits = _NEXT_LOWER_PRECISION.get(expected.dtype, ("fp8", 3))
    mantissa, exponent = right.frexp()  # Only the dtype's precision is emulated, and not its range.
    yield f"rounded as in {name}", (mantissa * 2 ** (bits + 1)).round().ldexp(exponent - bits - 1)


def _rule_verdict(run: Run, rule: Choice, candidate: str) -> RuleVerdict:
    assert isinstance(rule, str)
    outputs = [each for each in run.info.implementations[candidate].outputs if run.info.output(each).kind != "input"]
    try:
        checks = [strictest_check(run, rule, candidate, output) for output in outputs]
    except RunError:
        return RuleVerdict(rule, None)
    verdict, mismatched = (
        worst_verdict(each.outcome for each in checks),
        sum(each.metrics.mismatched for each in checks),
    )
    return RuleVerdict(rule, verdict, mismatched, tuple(each.output for each in checks if each.failed))


def _finite(run: Run, candidate: str, output: str) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Yields |reference| and the error, a block at a time."""
    expected, actual = run.values(REFERENCE, output), run.values(candidate, output)
    for block in blocks(whole(expected), expected.device):
        errors = Errors(cut(expected, block), cut(actual, block), Limit())
        size, error = (
            torch.where(errors.finite, each, 0.0).flatten() for each in (errors.expected.abs(), errors.absolute)
        )
        yield size, error


def _bin(values: torch.Tensor, low: float, high: float) -> torch.Tensor:
    return ((values.log10() - low) * (_BINS / (high - low))).clamp(0, _BINS - 1).long()
