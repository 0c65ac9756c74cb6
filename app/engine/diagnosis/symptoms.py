"""Keeps a finding from standing as a confirmed cause, where other evidence shows that it may be only a symptom."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from kernelscope.engine.execution.contract import STATE
from kernelscope.schema.findings import Experiment, Finding, Suspect

_ROUNDING = ("precision", "overflow")
_BAD_ACCESSES = ("out-of-bounds", "unwritten")
# A line with any of these bounds a loop or a tile.
_BOUNDS = re.compile(r"(?<![<>])[<>](?![<>])|//|mask|\b(where|range|cdiv|min|minimum)\(")


def observed_causes(findings: Sequence[Finding]) -> list[Finding]:
    """What looks like a loss of precision is a symptom, if the result depends on memory that is not its own."""
    # A race does not count, since the order of atomic sums in 16 bits matters only through their rounding.
    is_unsteady = any(each.cause in _BAD_ACCESSES for each in findings)
    return [
        each
        for each in findings
        if each.source != "launch" and not (is_unsteady and each.source == "float64" and each.cause in _ROUNDING)
    ]


def reconciled(
    findings: Sequence[Finding], suspects: Sequence[Suspect], saw_memory_fault: bool, blames_a_value: bool
) -> list[Finding]:
    """Holds findings against what was seen inside the kernels."""
    was_seen = any(each.cause in _BAD_ACCESSES and each.source != "diagnosis" for each in findings)
    # A result that a wrong mask or a lost tail would give has other causes too, which only the code tells apart.
    bounds_agree = was_seen or not suspects or (_BOUNDS.search(suspects[0].location.code) and not blames_a_value)

    def is_doubtful(finding: Finding) -> bool:
        if finding.cause in ("mask", "tail"):
            return finding.source == "diagnosis" and not bounds_agree
        return saw_memory_fault and finding.cause in (*_ROUNDING, STATE)

    return [replace(each, confirmed=False) if is_doubtful(each) else each for each in findings]


def agreeing_with(findings: Sequence[Finding], experiments: Sequence[Experiment]) -> tuple[Experiment, ...]:
    """Returns the experiments, of which none confirms a cause that the findings have since put in doubt."""
    doubted = {each.cause for each in findings} - {each.cause for each in findings if each.confirmed}
    outcomes = {f"confirms {cause}": f"suggests {cause}, though no suspect line agrees" for cause in doubted}
    return tuple(replace(each, outcome=outcomes.get(each.outcome, each.outcome)) for each in experiments)
