"""The evidence for the Tolerance view: where errors lie, what passes, and what else would."""

import math
from collections.abc import Iterator

import torch
from msgspec.structs import replace

from kernelscope.engine.compare.blocks import blocks, cut, whole
from kernelscope.engine.compare.errors import Errors
from kernelscope.engine.judging import strictest_check
from kernelscope.engine.rules.fallback import typical_size
from kernelscope.engine.run import Run
from kernelscope.model.arrays import Array
from kernelscope.model.faults import FaultError
from kernelscope.model.report import gravest
from kernelscope.model.rules import REFERENCE, RULES, TRUTH, Choice, Limit
from kernelscope.model.tuning import RTOLS, Damage, DamageRequest, Damages, Needs, Rival, Study, StudyRequest

_BINS = 96
_DECADES = 9
_TILE = 16
_NARROWER = {torch.float64: ("fp32", 23), torch.float32: ("fp16", 10), torch.float16: ("bf16", 7)}


def needs(run: Run, candidate: str) -> Needs:
    atols, typical = [0.0] * len(RTOLS), []
    for output in run.info.sides[candidate].outputs:
        expected = run.tensors[REFERENCE, output]
        if run.info.output(output).kind == "input" or not expected.numel():
            continue
        if run.figures(output, candidate, REFERENCE).nonfinite_mismatched:
            return Needs((math.inf,) * len(RTOLS), 0.0)
        typical.append(typical_size(expected))
        for size, error in _finite(run, candidate, output):
            size = size * expected.is_floating_point()  # no rtol loosens an integer
            found = torch.stack([(error - rtol * size).max() for rtol in RTOLS]).tolist()
            atols = list(map(max, atols, found))
    return Needs(tuple(atols), min(typical, default=0.0))


def study(run: Run, request: StudyRequest) -> Study:
    figures = run.figures(request.output, request.candidate, REFERENCE)
    top_size, top_error = (math.log10(each or 1) + 0.05 for each in (figures.max_expected, figures.max_abs))
    sizes, errors = (top_size - 6, top_size), (top_error - _DECADES, top_error)
    counts = torch.zeros(_BINS * _BINS, dtype=torch.int64)
    for size, error in _finite(run, request.candidate, request.output):
        cells = _BINS * _bin(error, *errors) + _bin(size, *sizes)
        counts += cells[error > 0].bincount(minlength=_BINS * _BINS).cpu()
    finite = figures.elements - figures.nonfinite_mismatched
    rivals = tuple(_rival(run, rule, request.candidate) for rule in RULES)
    density = Array.of(counts.view(_BINS, _BINS).numpy())
    return Study(density, sizes, errors, finite - int(counts.sum()), needs(run, request.candidate), rivals)


def damages(run: Run, request: DamageRequest) -> Damages:
    """Puts damaged copies of the right answer in the candidate's place."""
    output, candidate = request.output, request.candidate
    expected = run.tensors[REFERENCE, output]
    right = run.tensors.get((TRUTH, output), expected)
    sides = run.info.sides | {candidate: replace(run.info.sides[candidate], probe=None)}

    def tried(name: str, values: torch.Tensor) -> Damage:
        damaged = Run(replace(run.info, sides=sides), run.tensors | {(candidate, output): values.to(expected.dtype)})
        check = strictest_check(damaged, request.choice, candidate, output)
        return Damage(name, check.outcome, check.figures.worst_ratio)

    faults = tuple(
        tried(name, values)
        for name, values in _damaged(expected, right)
        if run.remember(("harmed", output, name), lambda values=values: _differs(values, right, expected.dtype))  # type: ignore[misc]
    )
    return Damages(faults, tried("the truth, rounded", right) if right is not expected else None)


def _differs(damaged: torch.Tensor, right: torch.Tensor, dtype: torch.dtype) -> bool:
    return bool((damaged.to(dtype).double() - right.to(dtype).double()).nan_to_num().any())


def _damaged(expected: torch.Tensor, truth: torch.Tensor) -> Iterator[tuple[str, torch.Tensor]]:
    right = truth.double() if truth.is_floating_point() else truth
    kept = ~right.isfinite()  # a mask's infinities would give any damage away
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
    name, bits = _NARROWER.get(expected.dtype, ("fp8", 3))
    mantissa, exponent = right.frexp()  # its precision alone, without its range
    yield f"rounded as in {name}", (mantissa * 2 ** (bits + 1)).round().ldexp(exponent - bits - 1)


def _rival(run: Run, rule: Choice, candidate: str) -> Rival:
    assert isinstance(rule, str)
    outputs = [each for each in run.info.sides[candidate].outputs if run.info.output(each).kind != "input"]
    try:
        checks = [strictest_check(run, rule, candidate, output) for output in outputs]
    except FaultError:
        return Rival(rule, None)
    return Rival(rule, gravest(each.outcome for each in checks), sum(each.figures.mismatched for each in checks))


def _finite(run: Run, candidate: str, output: str) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """|reference| and the error, a block at a time."""
    expected, actual = run.tensors[REFERENCE, output], run.tensors[candidate, output]
    for block in blocks(whole(expected), expected.device):
        errors = Errors(cut(expected, block), cut(actual, block), Limit())
        size, error = (
            torch.where(errors.finite, each, 0.0).flatten() for each in (errors.expected.abs(), errors.absolute)
        )
        yield size, error


def _bin(values: torch.Tensor, low: float, high: float) -> torch.Tensor:
    return ((values.log10() - low) * (_BINS / (high - low))).clamp(0, _BINS - 1).long()
