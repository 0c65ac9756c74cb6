"""The default rule for outputs that cannot equal the reference's: random ones, and those of a quantising kernel."""

from kernelscope.engine.run import Run
from kernelscope.engine.verdict import thresholds
from kernelscope.engine.verdict.criterion import Criterion
from kernelscope.schema.inexact import Distribution, Quantisation
from kernelscope.schema.report import Metrics, Verdict
from kernelscope.schema.rules import Limit


def criteria(run: Run, candidate: str, output: str) -> list[Criterion]:
    """Returns none for any other output."""
    observed, against = run.info.implementations[candidate], run.info.truth_of(candidate, output)
    if observed.distribution and output in observed.distribution.outputs:
        return [
            _by_distribution(against, observed.distribution, any(each.output == output for each in observed.violations))
        ]
    if found := observed.quantisation.get(output):
        return [_through_format(run, candidate, output, found)]
    return []


def _by_distribution(against: str, found: Distribution, differs: bool) -> Criterion:
    def decide(metrics: Metrics) -> tuple[Verdict, str]:
        if metrics.mismatched or differs:
            return "fail", ""
        doubt = f"It is random, and {found.samples:,} samples are too few to judge its distribution. Use a larger case."
        return ("pass", "") if found.enough else ("unsure", doubt)

    return Criterion(against, Limit(), f"judged by distribution: {found}", decide)


def _through_format(run: Run, candidate: str, output: str, found: Quantisation) -> Criterion:
    against, limit = run.info.truth_of(candidate, output), thresholds.ELEMENT_LIMIT
    if found.verdict == "fail":  # The limit tightens, so that the heatmap shows where.
        noise = run.noise(output, candidate)
        assert noise is not None
        errors = (run.values(candidate, output).double() - run.values(against, output)) / noise
        score = errors.nan_to_num(0, 0, 0).square().mean().sqrt().item() / run.info.noise[output].slack
        limit = min(limit, thresholds.JUST_UNDER_RMS * score) or limit

    def decide(metrics: Metrics) -> tuple[Verdict, str]:
        if found.verdict == "fail":
            return "fail", f"{output} loses more than {found.format} must ({found}). {found.remark}".strip()
        if metrics.mismatched or found.verdict == "pass":
            return "fail" if metrics.mismatched else "pass", ""
        return "unsure", (
            f"{output} loses more than a usual scheme of {found.format} does ({found}). A coarser one would explain "
            "that, and so would a fault. A reference that quantises likewise tells them apart."
        )

    return Criterion(against, Limit(noise=limit * run.info.noise[output].slack), str(found), decide)
