"""Turns a report into the records that `--json` prints."""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from kernelscope.schema import choices
from kernelscope.schema.assertions import Assertion, Conclusion, Origin
from kernelscope.schema.case import Case
from kernelscope.schema.encoding import as_json
from kernelscope.schema.errors import ErrorInfo
from kernelscope.schema.launches import Launch
from kernelscope.schema.models import ModelInfo
from kernelscope.schema.records import (
    AssertionRecord,
    CaseRecord,
    CheckRecord,
    FindingRecord,
    FixRecord,
    GrowthRecord,
    LaunchRecord,
    ModelRecord,
    OutputRecord,
    PairRecord,
    SuspectRecord,
    ToleranceRecord,
)
from kernelscope.schema.report import Check, Implementation, Judgement, Logic, OutputInfo, Report
from kernelscope.schema.rules import REFERENCE


def as_dict(record: CheckRecord) -> dict[str, Any]:
    """Returns the record as a program that reads the JSON gets it."""
    return msgspec.json.decode(as_json(record), type=dict[str, Any])


def records_of(target: str, result: Report | ErrorInfo, case: Case | None = None) -> list[CheckRecord]:
    if isinstance(result, ErrorInfo):
        return [error_record(target, result, case)]
    return [record(target, result, each) for each in result.judgements]


def error_record(target: str | None, error: ErrorInfo, case: Case | None = None) -> CheckRecord:
    return _with_error(CheckRecord(target=target, verdict="error", summary=error.message, case=_case(case)), error)


def record(target: str, report: Report, judgement: Judgement) -> CheckRecord:
    run, diagnosis = report.run, report.diagnoses.get(judgement.candidate)
    candidate = run.implementations[judgement.candidate]
    logic, located = candidate.logic or Logic("unknown"), report.localisation(judgement)
    outputs = [each for each in run.outputs if each.kind != "input" or judgement.check(each.name)]
    named, _ = choices.split(report.choice)
    found = CheckRecord(
        target=target,
        candidate=judgement.candidate,
        verdict=judgement.verdict,
        summary=judgement.summary,
        case=_case(run.case),
        rule=report.rule,
        outputs=()
        if judgement.error
        else tuple(_output(each, judgement.check(each.name), candidate) for each in outputs),
        findings=tuple(FindingRecord(**_fields(FindingRecord, each)) for each in report.findings(judgement)),
        experiments=diagnosis.experiments if diagnosis else (),
        unfinished=diagnosis.unfinished if diagnosis else None,
        launches=tuple(map(_launch, candidate.launches)),
        warnings=judgement.warnings,
        first_stage=judgement.first_stage,
        pairs=tuple(
            PairRecord(pair.output, pair.expected, **_fields(PairRecord, pair.metrics))
            for pair in report.pairs
            if pair.actual == judgement.candidate
        ),
        time_ms=candidate.time_ms,
        reference_time_ms=run.implementations[REFERENCE].time_ms,
        environment=run.environment,
        logic=logic.state,
        logic_difference=logic.difference,
        logic_reason=logic.reason or None,
        suspects=tuple(SuspectRecord(**asdict(each.location), reason=each.reason) for each in located.suspects),
        suspects_note=located.note or None,
        fix=FixRecord(**_fields(FixRecord, located.fix)) if located.fix else None,
        edits_tried=located.tried,
        distribution=candidate.distribution,
        output_tolerances={name: ToleranceRecord(each.atol, each.rtol) for name, each in named.items()},
    )
    found = _with_model(found, run.model) if run.model else found
    return _with_error(found, judgement.error) if judgement.error else found


def assertion_record(
    assertion: Assertion, result: Report | ErrorInfo, origin: Origin, files: Iterable[str] = (), run: str | None = None
) -> AssertionRecord:
    (found,) = records_of(assertion.test, result)
    conclusion: Conclusion = "unknown"
    if isinstance(result, Report):
        assertion, conclusion = result.run.assertion or assertion, result.run.conclusion(result.judgements[0])
    own, suggested = (
        ToleranceRecord(each.atol, each.rtol) if each else None for each in (assertion.tolerance, assertion.suggested)
    )
    sources = [
        assertion.location.file,
        *files,
        *(each.location.file for each in found.launches),
        *(each.file for each in found.suspects),
    ]
    return AssertionRecord(
        **asdict(found),
        test=assertion.test,
        assertion=assertion.location,
        passed=assertion.passed,
        conclusion=conclusion,
        accepts_zeros=assertion.accepts_zeros,
        tolerance=own,
        suggested_tolerance=suggested if conclusion in ("rounding", "precision") and not assertion.passed else None,
        run=run,
        files=tuple(dict.fromkeys(sources)),
        origin=origin,
    )


def title(record: CheckRecord) -> str:
    """Returns what tells a record from the others of its target."""
    parts = [record.candidate]
    if case := record.case:
        parts += [case.preset, case.dtype, None if case.seed is None else f"seed {case.seed}"]
    return " · ".join(filter(None, parts)) or "default"


def _fields(kind: type[msgspec.Struct], source: msgspec.Struct) -> dict[str, Any]:
    """Returns the fields of the source that the record has too. Any others are not public."""
    return {name: value for name, value in asdict(source).items() if name in kind.__struct_fields__}


def _case(case: Case | None) -> CaseRecord | None:
    return CaseRecord(**_fields(CaseRecord, case)) if case else None


def _launch(launch: Launch) -> LaunchRecord:
    return replace(LaunchRecord(**_fields(LaunchRecord, launch)), constants=dict(launch.constants))


def _with_model(record: CheckRecord, model: ModelInfo) -> CheckRecord:
    first = model.first
    described = ModelRecord(
        steps=model.steps,
        shown=str(model.shown),
        first_step=first.step if first else None,
        first_token=model.tokens[first.step][1] if first and model.tokens else None,
        kernels=next((each.kernels for each in model.modules if first and each.name == first.module), ()),
        confirmed=model.confirmed,
        unpaired=model.unpaired,
        logits=model.logits,
    )
    return replace(
        record,
        logic=record.logic if first else model.logic,
        first_module=first.module if first else None,
        modules={each.name: each.verdict for each in model.modules},
        model=described,
    )


def _with_error(record: CheckRecord, error: ErrorInfo) -> CheckRecord:
    return replace(record, error=str(error), error_kind=error.kind, error_location=error.location)


def _output(output: OutputInfo, check: Check | None, candidate: Implementation) -> OutputRecord:
    logic = candidate.logic or Logic("unknown")
    described = OutputRecord(**_fields(OutputRecord, output))
    if check is None:
        return described
    limit, (bits, reference_bits) = check.limit, check.bits or (None, None)
    return replace(
        described,
        **_fields(OutputRecord, check.metrics),
        share=check.metrics.share,
        first_step=check.first_step,
        growth=GrowthRecord(**_fields(GrowthRecord, check.growth)) if check.growth else None,
        verdict=check.outcome,
        against=check.against,
        atol=None if limit.noise else limit.atol,
        rtol=None if limit.noise else limit.rtol,
        noise_limit=limit.noise or None,
        bits=bits,
        reference_bits=reference_bits,
        in_float64=bool(check.actual),
        logic="same" if logic.state == "differs" and output.name not in logic.differing else logic.state,
        logic_difference=logic.differences.get(output.name),
        ties=candidate.ties.get(output.name, 0),
        quantisation=candidate.quantisation.get(output.name),
    )
