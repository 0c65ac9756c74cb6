"""What a failing run shows with no further call of any kernel."""

import math

import torch
from msgspec.structs import replace

from kernelscope.engine.calling import Outputs
from kernelscope.engine.compare.blocks import whole
from kernelscope.engine.judging import judge_side
from kernelscope.engine.run import Run
from kernelscope.engine.stores.origins import origin
from kernelscope.engine.why import geometry, patterns
from kernelscope.engine.why.clue import Clue
from kernelscope.model.faults import FaultError
from kernelscope.model.findings import CAUSES, OTHER, Finding, ranked
from kernelscope.model.launches import tile_name, tile_sizes
from kernelscope.model.report import Judgement, Side
from kernelscope.model.views import OriginRequest
from kernelscope.model.wording import percent, some

COARSEST_ROUNDING = 0.08  # a relative RMS error that no narrow type exceeds, unless a sum stalls


def with_causes(run: Run, operands: Outputs) -> Run:
    """Causes belong to the op's own rule. What fails only a tighter tolerance has none but rounding."""
    for name in run.info.candidates:
        try:
            judgement = judge_side(run, None, side := run.info.sides[name])
        except FaultError:  # its rule cannot be applied, and judging will say so
            continue
        if judgement.verdict == "fail":
            clue = lead_clue(run, judgement)
            found = [*side.findings, *(each for each in side.suspicions if each.confirmed)]
            found += guesses(clue, operands, symptoms=bool(found)) if clue else []
            causes = finished(run, side, judgement, found)
            run.info = replace(run.info, sides=run.info.sides | {name: replace(side, causes=causes)})
    return run


def lead_clue(run: Run, judgement: Judgement) -> Clue | None:
    checks = tuple(each for each in judgement.checks if each.failed and run.info.output(each.output).kind != "input")
    check = replace(judgement, checks=checks).worst_check()
    return Clue(run, judgement.candidate, check) if check else None


def guesses(clue: Clue, operands: Outputs, symptoms: bool = False) -> list[Finding]:
    """Likeliest first. Where a guard has spoken, the values are only its `symptoms`."""
    if symptoms:
        return [each for each in (geometry.cliff(clue), geometry.tail(clue)) if each]
    exact = geometry.cliff(clue) or patterns.exact_pattern(clue, operands)
    found = [geometry.tail(clue), exact]
    if not (exact and exact.confirmed):
        loose, rounding = patterns.loose_pattern(clue), like_rounding(clue, operands)
        found += [_strided(clue, operands), geometry.masked(clue), geometry.never_stored(clue), _unbounded(clue)]
        found += [rounding, loose]
    return [each for each in found if each] or [unknown(clue)]


def finished(run: Run, side: Side, judgement: Judgement, findings: list[Finding]) -> tuple[Finding, ...]:
    """Ranked, each with its place and what to look for."""
    if all(each.cause != "precision" for each in findings):
        findings = findings + [each for each in side.suspicions if each.cause == "precision"]
    # A result of the wrong form has no values to explain.
    form = [each for each in side.findings if each.cause == OTHER]
    findings = form + list(ranked(each for each in findings if each not in form))
    return tuple(_placed(run, judgement, each, advise=each not in form) for each in findings)


def unknown(clue: Clue, more: str = "") -> Finding:
    size = f"off by {percent(clue.size)} RMS" if math.isfinite(clue.size) else "wrong"
    where = f", {clue.where}" * bool(clue.where)
    tiles = tile_sizes(clue.side.launches)
    for axis, (start, _) in enumerate(clue.region):
        if start in tiles:
            more += f" The first tile ({tile_name(tiles, start, clue.info.axes[axis])}) is right: suspect an offset."
    return clue.finding(OTHER, f"No known pattern: {clue.name} is {size}{where}.{more}")


def like_rounding(clue: Clue, operands: Outputs) -> Finding | None:
    """Small, everywhere, and with no more order in it than rounding has."""
    total = math.prod(clue.shape)
    spread = math.prod(stop - start for start, stop in clue.region) > total / 2
    if not (clue.actual.is_floating_point() and clue.size < COARSEST_ROUNDING and spread):
        return None
    anywhere = clue.in_box(2048).unique(dim=0) if clue.shape else clue.bad
    expected = clue.pick(clue.expected, anywhere)
    errors = (clue.pick(clue.actual, anywhere) - expected).nan_to_num(0, 0, 0)
    if errors.abs().median() < 0.002 * clue.check.figures.max_abs and clue.check.figures.share < 0.2:
        return None
    alike = [clue.pick(each, anywhere) for each in operands.values() if each.shape == clue.shape]
    if not clue.side.tf32 and any(_smooth(errors, by) for by in (expected, *alike)):
        return None
    return clue.finding("precision", precision_text(clue))


def precision_text(clue: Clue) -> str:
    bits = -math.log2(clue.size) if 0 < clue.size < 1 else 0.0
    like = "bf16, or a long sum in 16 bits" if bits < 9.8 else "TF32 or fp16"
    like = like if bits < 14 else "terms that cancel, or a fast approximation"
    like = "TF32, which its matrix products use" if clue.side.tf32 and bits > 8 else like
    theirs = f", where the reference gets {clue.check.bits[1]:.0f}" if clue.check.bits else ""
    return f"The error has no pattern. {clue.name} gets {bits:.0f} bits right{theirs}: like {like}."


def _smooth(errors: torch.Tensor, by: torch.Tensor) -> bool:
    """Whether the error is a smooth function of these values, as that of another formula is."""
    ordered = errors[by.argsort()]
    return len(ordered) > 32 and bool(ordered.diff().square().mean() < 0.3 * ordered.var())


def strided(operands: Outputs) -> list[str]:
    return [name for name, each in operands.items() if not each.is_contiguous()]


def _strided(clue: Clue, operands: Outputs) -> Finding | None:
    names = strided(operands)
    if not names or clue.size < COARSEST_ROUNDING:
        return None
    return clue.finding("stride", f"{clue.name} is far off, and {some(names)} is not contiguous.")


def _unbounded(clue: Clue) -> Finding | None:
    figures = clue.check.figures
    if figures.actual_nan + figures.actual_inf <= figures.expected_nan + figures.expected_inf:
        return None
    summary = f"{figures.nonfinite_mismatched:,} elements of {clue.name} are NaN or infinite where they should not be."
    return clue.finding("overflow", summary)


def _placed(run: Run, judgement: Judgement, finding: Finding, advise: bool) -> Finding:
    finding = replace(finding, hint=CAUSES[finding.cause] * advise)
    if finding.region is None:
        own = judgement.check(finding.output or "")
        clue = Clue(run, judgement.candidate, own) if own and own.failed else lead_clue(run, judgement)
        if clue:
            finding = replace(finding, output=clue.name, region=clue.region, where=clue.where)
        elif check := judgement.worst_check():
            finding = replace(finding, output=check.output, region=whole(run.tensors[check.against, check.output]))
    check = judgement.check(finding.output or "")
    if finding.location or not (check and check.failed) or check.figures.worst_index is None:
        return finding
    shape = run.info.output(check.output).shape
    stores = origin(run, OriginRequest("", judgement.candidate, check.output, shape, check.figures.worst_index)).stores
    return replace(finding, location=stores[0].lines[-1]) if stores and stores[0].lines else finding
