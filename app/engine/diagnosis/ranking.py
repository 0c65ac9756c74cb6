"""Puts findings in order, and gives each its region and what to look for."""

from collections.abc import Sequence

from msgspec.structs import replace

from kernelscope.engine.compare.blocks import whole
from kernelscope.engine.diagnosis.causes import CAUSES
from kernelscope.engine.diagnosis.mismatches import MismatchSample
from kernelscope.engine.run import Run
from kernelscope.schema.findings import Finding
from kernelscope.schema.report import Judgement


def ranked(
    run: Run, judgement: Judgement, lead: MismatchSample | None, findings: Sequence[Finding]
) -> tuple[Finding, ...]:
    """Puts a wrong shape or dtype first, then confirmed causes before their symptoms, and then guesses as they came."""
    implementation = run.info.implementations[judgement.candidate]
    differs = implementation.logic and implementation.logic.state == "differs"  # TF32 is then beside the point.
    launched = [each for each in implementation.findings if each.source == "launch" and not differs]
    findings = [*findings, *(each for each in launched if all(other.cause != each.cause for other in findings))]
    ranks = {name: rank for rank, name in enumerate(CAUSES)}

    def rank(finding: Finding) -> int:
        return -1 if finding.source == "contract" else ranks[finding.cause] if finding.confirmed else len(ranks)

    return tuple(_located(run, judgement, lead, each) for each in sorted(findings, key=rank))


def _located(run: Run, judgement: Judgement, lead: MismatchSample | None, finding: Finding) -> Finding:
    if finding.source != "contract":  # A result of the wrong shape or dtype has no values to explain.
        finding = replace(finding, hint=finding.hint or CAUSES[finding.cause].hint)
    if finding.region is None:
        own = judgement.check(finding.output or "")
        elsewhere = own and own.failed and not (lead and lead.check is own)
        sample = MismatchSample(run, judgement.candidate, own) if own and elsewhere else lead
        if sample:
            finding = replace(finding, output=sample.name, region=sample.region, where=sample.where)
        elif check := judgement.worst_check():
            finding = replace(finding, output=check.output, region=whole(run.values(check.against, check.output)))
    return finding
