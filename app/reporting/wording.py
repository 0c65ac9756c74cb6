"""Verdicts, findings and metrics as people read them, the same in the window and the terminal."""

import re
from collections.abc import Callable
from typing import NamedTuple

from kernelscope.schema import paths
from kernelscope.schema.errors import Location
from kernelscope.schema.findings import OTHER, Finding, Fix, Localisation
from kernelscope.schema.formatting import byte_size, number, percent, ratio
from kernelscope.schema.machine import Device
from kernelscope.schema.report import Check, Environment, Judgement, Metrics, RunInfo, Verdict
from kernelscope.schema.rules import Limit
from kernelscope.schema.tuning import InjectedFault
from kernelscope.schema.variants import AS_GIVEN

MARKS: dict[Verdict, str] = {"pass": "✓", "fail": "✗", "error": "!", "unsure": "?"}
CODE_SPAN = re.compile(r"`([^`]+)`")  # The engine's sentences set code between backticks.
PAIRS_HIDE_A_FAULT = "This is more than rounding explains, so these pairs only hide the error."
_BYTE_DTYPES = ("int8", "uint8", "fp8e4m3", "fp8e5m2")


def marked(verdict: Verdict) -> str:
    return f"{MARKS[verdict]} {verdict}"


def heading(run: RunInfo, candidate: str) -> str:
    return " · ".join((run.name, candidate, input_dtypes(run), device(run.environment)))


def milliseconds(time_ms: float | None) -> str:
    return "–" if time_ms is None else f"{number(time_ms)} ms"


def speed_up(time_ms: float, reference_ms: float) -> str:
    return f"{number(reference_ms / time_ms, 2)}× speed"


def dtype(run: RunInfo) -> str:
    if run.case.dtype != AS_GIVEN:
        return str(run.case.dtype)
    return run.working_dtype or next(output.dtype for output in run.outputs if output.kind == "output")


def input_dtypes(run: RunInfo) -> str:
    """Returns the dtype for a heading. A case's own covers only the wider floats, which may be no more than scales."""
    given = list(dict.fromkeys(each.dtype for each in run.inputs))
    if given and run.case.dtype == AS_GIVEN and not run.working_dtype:
        return " + ".join(given)
    return " + ".join(dict.fromkeys([*(each for each in given if each in _BYTE_DTYPES), dtype(run)]))


def quoted(text: str) -> str:
    """Puts a sentence's code between quotation marks, for plain text."""
    return CODE_SPAN.sub(r"“\1”", text)


def times_the_limit(value: float) -> str:
    """Returns an error over its limit, or nothing where the limit is zero."""
    return "" if ratio(value) == "∞" else f"{ratio(value)}×"


def fault_size(fault: InjectedFault) -> str:
    return "as a whole" if fault.as_a_whole else times_the_limit(fault.ratio)


def worst_error(check: Check) -> str:
    """Returns how far an output is from its limit. There is no ratio to a limit of zero, nor for a NaN."""
    metrics = check.metrics
    if metrics.nonfinite_mismatched:
        return f"{metrics.nonfinite_mismatched:,} of {metrics.elements:,} elements have an unmatched NaN or infinity"
    if check.limit == Limit() or ratio(metrics.worst_ratio) == "∞":
        return f"{metrics.mismatched:,} of {metrics.elements:,} elements differ"
    return f"the worst error is {ratio(metrics.worst_ratio)}× the limit"


def device(environment: Environment) -> str:
    return environment.device + (", Triton interpreted" if environment.interpreted else "")


def versions(environment: Environment) -> str:
    return ", ".join(f"{name} {version}" for name, version in environment.versions.items())


def device_line(device: Device) -> str:
    return f"{device.id}: {device.name}, {device.backend} {device.architecture}, {byte_size(device.memory)}"


def output_titles(run: RunInfo, judgement: Judgement | None) -> dict[str, str]:
    """Returns the title of each output in a list, with its outcome if there are several."""
    titles = {}
    for output in run.outputs:
        check = judgement.check(output.name) if judgement and len(run.outputs) > 1 else None
        mark = f"{MARKS[check.outcome]} " if check else ""
        titles[output.name] = f"{mark}stage {output.name}" if output.kind == "stage" else mark + output.name
    return titles


def finding_title(finding: Finding) -> str:
    if finding.cause == OTHER:
        return OTHER
    return f"{finding.cause} ({'confirmed' if finding.confirmed else 'likely'})"


def finding_headline(finding: Finding, already_said: str) -> str:
    """Returns a finding in one line, without repeating the sentence that stands above it."""
    summary = finding.summary.removeprefix(already_said).strip()
    return summary if finding.cause == OTHER else f"Cause: {finding_title(finding)}. {summary}".strip()


def line_name(location: Location) -> str:
    return f"{paths.pure(location.file).name}, line {location.line}"


def proof(fix: Fix) -> str:
    return f"It has passed {'; '.join(fix.proven)}."


def no_fix(found: Localisation) -> str:
    """Returns what a search that has found no fix came to, or nothing if there was none."""
    if found.fix or not found.tried:
        return ""
    return f"No fix was proven among {'the first ' if found.more_to_try else 'all '}{found.tried:,} small edits."


class MetricColumn(NamedTuple):
    label: str
    meaning: str
    value: Callable[[Metrics], str]
    of_sizes: bool = True  # It measures how large errors are, which says nothing of indices.

    def applies(self, metrics: Metrics) -> bool:
        return not (self.of_sizes and metrics.of_indices)

    def text(self, metrics: Metrics) -> str:
        return self.value(metrics) if self.applies(metrics) else "–"


METRIC_COLUMNS = (
    MetricColumn("mismatched", "Elements past the limit", lambda m: f"{m.mismatched:,} ({percent(m.share)})", False),
    MetricColumn(
        "worst index",
        "The element that is furthest over its limit, or closest to it",
        lambda m: "–" if m.worst_index is None else str(list(m.worst_index)),
        False,
    ),
    MetricColumn("error / limit", "At the worst index; over 1 is a mismatch", lambda m: ratio(m.worst_ratio)),
    MetricColumn("abs_max", "The largest |actual − expected|", lambda m: number(m.max_abs)),
    MetricColumn("abs_mean", "The mean of |actual − expected|", lambda m: number(m.mean_abs)),
    MetricColumn("rel_max", "abs_max / (max |expected| + 1e-12), and so no rtol", lambda m: number(m.rel_max)),
    MetricColumn(
        "rel_mean",
        "The mean of |actual − expected| / (|expected| + 1e-6). Values near 0 can lift it above rel_max",
        lambda m: number(m.mean_rel),
    ),
    MetricColumn("RMS error", "The root of the mean squared error", lambda m: number(m.rms)),
    MetricColumn(
        "max ULPs", "The largest error in steps of the dtype at the expected value", lambda m: number(m.max_ulp)
    ),
    MetricColumn(
        "cosine", "Cosine of the angle between the two; 1 is the same direction", lambda m: number(m.cosine, 8)
    ),
    MetricColumn("NaN", "In the actual / in the expected result", lambda m: f"{m.actual_nan:,} / {m.expected_nan:,}"),
    MetricColumn(
        "infinite", "In the actual / in the expected result", lambda m: f"{m.actual_inf:,} / {m.expected_inf:,}"
    ),
)
REL_MAX_NOTE = (
    "rel_max is the largest error over the largest expected value. It is no rtol, which goes by each element."
)
PAIR_COLUMNS = tuple(metric for metric in METRIC_COLUMNS if metric.label in ("abs_max", "rel_max", "rel_mean"))
