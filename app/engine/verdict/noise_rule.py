"""The default rule: each element, and the whole, may be as far from the truth as rounding explains."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from kernelscope.engine.compare.blocks import BLOCK_ELEMENTS, sample
from kernelscope.engine.float64.noise import as_rows
from kernelscope.engine.run import Run
from kernelscope.engine.verdict import thresholds
from kernelscope.engine.verdict.criterion import Criterion
from kernelscope.engine.verdict.thresholds import BIAS_LIMIT, ELEMENT_LIMIT, RMS_LIMIT
from kernelscope.schema.formatting import percent, ratio
from kernelscope.schema.report import Metrics, Verdict
from kernelscope.schema.rules import APPROXIMATE, LOGIC_LIMIT, REFERENCE, Limit, in_float64


class Scores(NamedTuple):
    """Statistics of z, the error in units of the noise times its slack."""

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
    against = run.info.truth_of(candidate, output)
    if info.exact:
        return Criterion(against, Limit(), "the reference only moves values, so they must be equal")
    scores = run.remember(("scores", candidate, output), lambda: _scores(run, candidate, output))
    observed, high_precision = run.info.implementations[candidate], info.slack > thresholds.HIGH_PRECISION_SLACK
    probe, logic = observed.probe, observed.logic
    loss = logic.loss(output) if logic else None
    # A bias suggests a fault in logic only while that is open. Tensor cores, which cut their sums, have one too.
    bias_matters = not (logic and logic.state == "same") and run.info.case.precision != APPROXIMATE
    bias_matters = bias_matters and not _reference_shares_bias(run, output, scores)
    rms_limit = RMS_LIMIT * (1 + thresholds.RMS_DEVIATIONS / math.sqrt(max(1, scores.elements)))
    rms = f"{ratio(scores.rms / rms_limit)}× its limit"
    basis = f"each error, and their RMS, within what rounding explains (the RMS is at {rms})"
    direction = f"too {'large' if scores.scale > 0 else 'small'} by {percent(abs(scores.scale))} overall"
    biased = f"{output} is biased: {direction}."

    # If the whole is wrong though no one element is, the limit tightens, so that the heatmap shows where.
    limit, doubt, remark = ELEMENT_LIMIT, "", ""
    if scores.largest <= ELEMENT_LIMIT:
        if scores.rms > rms_limit:
            limit, remark = RMS_LIMIT, f"The RMS error of {output}, over the whole, is at {rms}."
        elif bias_matters and high_precision and abs(scores.bias) > BIAS_LIMIT:
            limit, remark = BIAS_LIMIT, biased
        elif scores.truncated:
            limit, remark = (
                thresholds.JUST_UNDER_RMS * scores.rms,
                f"{output} is cut toward zero, and not rounded to the nearest.",
            )
        elif probe and probe.faulty == output:
            limit, remark = thresholds.JUST_UNDER_RMS * scores.rms, probe.summary
        elif loss and loss.needless:
            limit, remark = thresholds.JUST_UNDER_RMS * scores.rms, loss.summary
        elif bias_matters and not (probe or run.info.case.precision) and abs(scores.bias) > thresholds.DOUBTFUL_BIAS:
            doubt = "" if high_precision else f"{biased} A rounded constant would do that, and so would a fault."
        elif scores.zeros_rms <= rms_limit and scores.zeros_largest <= ELEMENT_LIMIT and not info.zero:
            doubt = f"On these inputs rounding could explain all of {output}: zeros would pass. Try other values."
    if limit != ELEMENT_LIMIT:
        basis += "; the whole is wrong, so each element's limit is lowered to show where"

    def decide(metrics: Metrics) -> tuple[Verdict, str]:
        if metrics.nonfinite_mismatched and not run.metrics(output, candidate, REFERENCE).nonfinite_mismatched:
            return "fail", f"{output} has NaN or infinity where the truth has none, and so has the reference."
        failed = metrics.mismatched or limit != ELEMENT_LIMIT
        return ("fail", remark) if failed else ("unsure" if doubt else "pass", doubt)

    return Criterion(against, Limit(noise=limit * info.slack), basis, decide)


def _reference_shares_bias(run: Run, output: str, scores: Scores) -> bool:
    """Says whether the reference's own result leans as far, as that of a fused attention on tensor cores does."""
    if abs(scores.bias) <= thresholds.DOUBTFUL_BIAS:
        return False
    theirs = run.remember(("scores", REFERENCE, output), lambda: _scores(run, REFERENCE, output))
    return abs(scores.bias - theirs.bias) <= thresholds.SHARED_BIAS * abs(theirs.bias)


def logic_criteria(run: Run, candidate: str, output: str) -> list[Criterion]:
    """Returns the criterion on the candidate's float64 run, if that differs from the truth and is not meant to."""
    logic = run.info.implementations[candidate].logic
    if not logic or output not in logic.differing or run.info.case.precision == APPROXIMATE:
        return []
    against = run.info.truth_of(in_float64(candidate), output)
    if output not in run.info.noise:
        return [Criterion(against, Limit(), "in float64, integers must be equal", actual=in_float64(candidate))]
    basis = "in float64, each error within what constants rounded to fp32 explain"
    return [Criterion(against, LOGIC_LIMIT, basis, actual=in_float64(candidate))]


def bits(run: Run, implementation: str, output: str) -> float:
    """Returns how many bits an implementation gets right, by RMS error over the truth's RMS."""
    metrics = run.metrics(output, implementation, run.info.truth_of(implementation, output))
    if metrics.nonfinite_mismatched or (metrics.rms and not metrics.rms_expected):
        return 0.0
    if not metrics.rms:
        return thresholds.MOST_BITS
    return min(thresholds.MOST_BITS, max(0.0, math.log2(metrics.rms_expected / metrics.rms)))


def _scores(run: Run, candidate: str, output: str) -> Scores:
    slack = run.info.noise[output].slack
    truth, actual, reference = (
        run.values(each, output) for each in (run.info.truth_of(candidate, output), candidate, REFERENCE)
    )
    noise = run.noise(output, candidate)
    assert noise is not None
    matrices = list(map(as_rows, (truth, noise, actual, reference)))
    most = 2 * BLOCK_ELEMENTS[truth.device.type]
    step = max(1, most // matrices[0].shape[1])
    parts = [_by_long_row(slack, block, most) for block in zip(*(each.split(step) for each in matrices), strict=True)]
    sums, maxima = (torch.cat(each) for each in zip(*parts, strict=True))
    count, squares, _, _, along, zeros, away, not_truncated = sums.sum(0).tolist()
    count = max(1, int(count))
    rows = sums[sums[:, 0] > 0]
    bias = max((_common_bias(rows[:, column] / rows[:, 0]) for column in (2, 3)), key=abs)
    largest, zeros_largest = maxima.amax(0).tolist()
    scale = along / zeros if zeros else 0.0
    truncated = away >= thresholds.TRUNCATION_FEWEST and not_truncated < thresholds.TRUNCATION_EXCEPTIONS * away
    # A few values that repeat may all have been rounded down by chance.
    truncated = truncated and len(sample(truth).abs().unique()) >= thresholds.TRUNCATION_FEWEST
    return Scores(
        count, largest, math.sqrt(squares / count), bias, scale, truncated, math.sqrt(zeros / count), zeros_largest
    )


def _by_long_row(slack: float, matrices: Sequence[torch.Tensor], most: int) -> tuple[torch.Tensor, torch.Tensor]:
    parts = [_by_row(slack, *block) for block in zip(*(each.split(most, 1) for each in matrices), strict=True)]
    sums, maxima = zip(*parts, strict=True)
    return parts[0] if len(parts) == 1 else (torch.stack(sums).sum(0), torch.stack(maxima).amax(0))


def _by_row(
    slack: float, truth: torch.Tensor, noise: torch.Tensor, given: torch.Tensor, reference: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    actual, unit = given.double(), noise.double() * slack
    finite = truth.isfinite() & actual.isfinite()
    z, zeros = (torch.where(finite, each / unit, 0.0).nan_to_num() for each in (actual - truth, truth))
    maxima = torch.stack([z.abs().amax(1), zeros.abs().amax(1)], 1)
    counted = zeros.abs() > thresholds.SMALLEST_COUNTED
    z, zeros = z * counted, zeros * counted
    # Truncation shows in the elements that should round away from zero, as the reference's do.
    nearest = truth.to(given.dtype).double()
    upward, short = nearest.abs() > truth.abs(), nearest.abs() - actual.abs()
    away = counted & upward & (reference.double() == nearest) & (given.element_size() <= 2)
    one_step_short = (short > 0) & (short <= nearest.abs() * torch.finfo(given.dtype).eps)
    not_truncated = counted & ~torch.where(upward, one_step_short, actual == nearest)
    columns = counted, z.square(), z * truth.sign(), z, z * zeros, zeros.square(), away, not_truncated
    return torch.stack([each.sum(1, dtype=torch.float64) for each in columns], 1), maxima


def _common_bias(means: torch.Tensor) -> float:
    """Returns the bias on which the rows agree, or 0."""
    if len(means) < thresholds.BIAS_FEWEST_ROWS:
        return 0.0
    mean = means.mean().item()
    return mean if abs(mean) > thresholds.BIAS_STANDARD_ERRORS * means.std().item() / math.sqrt(len(means)) else 0.0
