"""The JSON of `check`. Programs rely on these fields: add to them, and never rename or remove one."""

from typing import Any

import msgspec
from msgspec.structs import asdict

from kernelscope.model.case import Case
from kernelscope.model.faults import Fault
from kernelscope.model.report import Check, Figures, Judgement, OutputInfo, Report
from kernelscope.model.rules import REFERENCE

Record = dict[str, Any]
_CASE_FIELDS = (
    "preset",
    "sizes",
    "dtype",
    "seed",
    "device",
    "reference",
    "backward",
    "inputs",
    "values",
    "layout",
    "precision",
    "in_place",
    "padding",
    "config",
    "host",
)
_JUDGED = ("verdict", "against", "atol", "rtol", "noise_limit", "bits", "reference_bits")


def plain(record: Record) -> Record:
    """As a program that reads the JSON gets it."""
    return msgspec.json.decode(msgspec.json.encode(record), type=Record)


def completed(record: Record) -> Record:
    """A record from a journal, with any fields that its writer did not have."""
    outputs = [{"growth": None} | each for each in record["outputs"]]
    case = dict.fromkeys(_CASE_FIELDS) | record["case"]
    return {"experiments": [], "unfinished": None, "launches": []} | record | {"case": case, "outputs": outputs}


def error_record(target: str | None, fault: Fault, case: Case | None = None) -> Record:
    empty = dict.fromkeys(
        ("candidate", "case", "rule", "first_stage", "unfinished", "time_ms", "reference_time_ms", "environment")
    )
    empty["case"] = case and _case(case)
    lists: Record = {"outputs": [], "findings": [], "warnings": [], "pairs": [], "experiments": [], "launches": []}
    return {"target": target, "verdict": "error", "summary": fault.message} | empty | lists | _error(fault)


def record(target: str, report: Report, judgement: Judgement) -> Record:
    run, diagnosis = report.run, report.diagnoses.get(judgement.candidate)
    outputs = [each for each in run.outputs if each.kind != "input" or judgement.check(each.name)]
    return {
        "target": target,
        "candidate": judgement.candidate,
        "verdict": judgement.verdict,
        "summary": judgement.summary,
        "case": _case(run.case),
        "rule": report.rule,
        "outputs": [] if judgement.fault else [_output(each, judgement.check(each.name)) for each in outputs],
        "findings": judgement.findings,
        "experiments": diagnosis.experiments if diagnosis else [],
        "unfinished": diagnosis and diagnosis.unfinished,
        "launches": [
            asdict(each) | {"constants": dict(each.constants)} for each in run.sides[judgement.candidate].launches
        ],
        "warnings": judgement.warnings,
        "first_stage": judgement.first_stage,
        "pairs": [
            {"output": pair.output, "against": pair.expected}
            | {name: getattr(pair.figures, name) for name in ("max_abs", "rel_max", "mean_rel")}
            for pair in report.pairs
            if pair.actual == judgement.candidate
        ],
        "time_ms": run.sides[judgement.candidate].time_ms,
        "reference_time_ms": run.sides[REFERENCE].time_ms,
        "environment": run.environment,
    } | _error(judgement.fault)


def title(record: Record) -> str:
    """What tells it from the others of its target."""
    case = record["case"] or {}
    seed = None if case.get("seed") is None else f"seed {case['seed']}"
    return " · ".join(filter(None, (record["candidate"], case.get("preset"), case.get("dtype"), seed))) or "default"


def _case(case: Case) -> Record:
    return {name: getattr(case, name) for name in _CASE_FIELDS}


def _error(fault: Fault | None) -> Record:
    return {
        "error": fault and str(fault),
        "error_kind": fault and fault.kind,
        "error_location": fault and fault.location,
    }


def _output(output: OutputInfo, check: Check | None) -> Record:
    described = {
        "name": output.name,
        "shape": output.shape,
        "dtype": output.dtype,
        "axes": output.axes,
        "kind": output.kind,
    }
    if check is None:  # it is missing, or has the wrong shape
        return described | dict.fromkeys((*Figures.__struct_fields__, "share", "first_step", "growth", *_JUDGED))
    tolerance = (None, None) if check.limit.noise else (check.limit.atol, check.limit.rtol)
    values = check.outcome, check.against, *tolerance, check.limit.noise or None, *(check.bits or (None, None))
    judged = dict(zip(_JUDGED, values, strict=True))
    return (
        described
        | asdict(check.figures)
        | {"share": check.figures.share, "first_step": check.first_step, "growth": check.growth}
        | judged
    )
