"""The default rule: each element, and the whole, may be as far from the truth as rounding explains."""

import math
from typing import NamedTuple

import torch

from kernelscope.engine.compare.blocks import BLOCK_ELEMENTS
from kernelscope.engine.rules.criterion import Criterion
from kernelscope.engine.run import Run
from kernelscope.engine.truth.noise import as_rows
from kernelscope.model.report import Figures, Verdict
from kernelscope.model.rules import BIAS_LIMIT, ELEMENT_LIMIT, NOISE, REFERENCE, RMS_LIMIT, TRUTH, Limit
from kernelscope.model.wording import number, percent

# In 16 bits a constant that was rounded biases a right kernel too, so there a bias alone cannot decide.
_DOUBTFUL_BIAS = 0.35


class Scores(NamedTuple):
    """Of z, the error in units of the noise times its slack."""

    elements: int
    largest: float
    rms: float
    bias: float  # the mean, in the direction of the truth's sign or upward, where the rows agree on one
    scale: float  # the factor by which the result is too large, less 1
    truncated: bool
    zeros_rms: float  # what all zeros would score
    zeros_largest: float


def criterion(run: Run, candidate: str, output: str) -> Criterion:
    info = run.info.noise[output]
    if info.exact:
        return Criterion(TRUTH, Limit(), "the reference only moves values, so they must be equal")
    scores = run.remember(("scores", candidate, output), lambda: _scores(run, candidate, output))
    probe, wide = run.info.sides[candidate].probe, info.slack > 2
    rms_limit = RMS_LIMIT * (1 + 2 / math.sqrt(max(1, scores.elements)))  # few elements may all be unlucky
    rms, bias = (number(each * info.slack, 2) for each in (scores.rms, abs(scores.bias)))
    basis = (
        f"each error ≤ {ELEMENT_LIMIT * info.slack:g}× its expected rounding, "
        f"and their RMS ≤ {number(rms_limit * info.slack, 2)}× (it is {rms}×)"
    )
    lean = f"too {'large' if scores.scale > 0 else 'small'} by {percent(abs(scores.scale))} overall"
    biased = f"{output} is biased by {bias}× its expected rounding: {lean}."

    # If the whole is wrong though no one element is, the limit tightens, so that the heatmap shows where.
    limit, doubt, remark = ELEMENT_LIMIT, "", ""
    if scores.largest <= ELEMENT_LIMIT:
        if scores.rms > rms_limit:
            limit, remark = RMS_LIMIT, f"The error of {output} is {rms}× its expected rounding, RMS over the whole."
        elif wide and abs(scores.bias) > BIAS_LIMIT:
            limit, remark = BIAS_LIMIT, biased
        elif scores.truncated:
            limit, remark = 0.99 * scores.rms, f"{output} is cut toward zero, and not rounded to the nearest."
        elif probe and probe.faulty == output:
            limit, remark = 0.99 * scores.rms, probe.summary
        elif not (wide or probe or run.info.case.precision) and abs(scores.bias) > _DOUBTFUL_BIAS:
            doubt = f"{biased} A rounded constant would do that, and a run in fp32 cannot tell."
        elif scores.zeros_rms <= rms_limit and scores.zeros_largest <= ELEMENT_LIMIT and not info.zero:
            doubt = f"On these inputs rounding could explain all of {output}: zeros would pass. Try other values."
    if limit != ELEMENT_LIMIT:
        basis += f"; errors over {number(limit * info.slack, 2)}× are marked"

    def decide(figures: Figures) -> tuple[Verdict, str]:
        if figures.nonfinite_mismatched and not run.figures(output, candidate, REFERENCE).nonfinite_mismatched:
            return "fail", f"{output} has NaN or infinity where the truth has none, and so has the reference."
        failed = figures.mismatched or limit != ELEMENT_LIMIT
        return ("fail", remark) if failed else ("unsure" if doubt else "pass", doubt)

    return Criterion(TRUTH, Limit(noise=limit * info.slack), basis, decide)


def bits(run: Run, side: str, output: str) -> float:
    """How many it gets right, by RMS error over the truth's RMS."""
    figures = run.figures(output, side, TRUTH)
    if figures.nonfinite_mismatched or (figures.rms and not figures.rms_expected):
        return 0.0
    return min(53.0, max(0.0, math.log2(figures.rms_expected / figures.rms))) if figures.rms else 53.0


def _scores(run: Run, candidate: str, output: str) -> Scores:
    slack = run.info.noise[output].slack
    matrices = [as_rows(run.tensors[side, output]) for side in (TRUTH, NOISE, candidate, REFERENCE)]
    step = max(1, BLOCK_ELEMENTS[matrices[0].device.type] * 2 // matrices[0].shape[1])
    parts = [_by_row(slack, *block) for block in zip(*(each.split(step) for each in matrices), strict=True)]
    sums, maxima = (torch.cat(each) for each in zip(*parts, strict=True))
    count, squares, _, _, along, zeros, away, uncut = sums.sum(0).tolist()
    count = max(1, int(count))
    rows = sums[sums[:, 0] > 0]
    bias = max((_agreed(rows[:, column] / rows[:, 0]) for column in (2, 3)), key=abs)
    largest, zeros_largest = maxima.amax(0).tolist()
    scale = along / zeros if zeros else 0.0
    truncated = away >= 32 and uncut < 0.05 * away
    return Scores(
        count, largest, math.sqrt(squares / count), bias, scale, truncated, math.sqrt(zeros / count), zeros_largest
    )


def _by_row(
    slack: float, truth: torch.Tensor, noise: torch.Tensor, given: torch.Tensor, reference: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    actual, unit = given.double(), noise.double() * slack
    finite = truth.isfinite() & actual.isfinite()
    z, zeros = (torch.where(finite, each / unit, 0.0).nan_to_num() for each in (actual - truth, truth))
    maxima = torch.stack([z.abs().amax(1), zeros.abs().amax(1)], 1)
    # Values that vanish in the noise, such as a mask's zeros, would only dilute the rest.
    counted = zeros.abs() > 1
    z, zeros = z * counted, zeros * counted
    # Elements that should round away from zero, as the reference's do; and those that are not the truth, cut short.
    nearest = truth.to(given.dtype).double()
    upward, short = nearest.abs() > truth.abs(), nearest.abs() - actual.abs()
    away = counted & upward & (reference.double() == nearest) & (given.element_size() <= 2)
    one_step_short = (short > 0) & (short <= nearest.abs() * torch.finfo(given.dtype).eps)
    uncut = counted & ~torch.where(upward, one_step_short, actual == nearest)
    columns = counted, z.square(), z * truth.sign(), z, z * zeros, zeros.square(), away, uncut
    return torch.stack([each.sum(1, dtype=torch.float64) for each in columns], 1), maxima


def _agreed(means: torch.Tensor) -> float:
    """A row may share one rounding, as of its norm, so only the agreement of many rows shows a bias."""
    if len(means) < 4:
        return 0.0
    mean = means.mean().item()
    return mean if abs(mean) > 5 * means.std().item() / math.sqrt(len(means)) else 0.0
