"""The objects that `--json` prints. Programs rely on these fields: add to them, and never rename or remove one.

Every field is always printed, as null where it does not apply or is not finite. A new field needs a default, which
stands in where an older journal lacks it.
"""

from typing import TYPE_CHECKING, Any, Literal

import msgspec
from msgspec import Struct

from kernelscope.schema.assertions import Conclusion, Origin
from kernelscope.schema.case import OPTIONS, Case
from kernelscope.schema.errors import ErrorKind, Location
from kernelscope.schema.findings import Experiment
from kernelscope.schema.inexact import Distribution, Quantisation
from kernelscope.schema.machine import Device
from kernelscope.schema.models import LogicState, Logits, ModuleVerdict
from kernelscope.schema.ops import PresetInfo
from kernelscope.schema.queries import Region
from kernelscope.schema.report import Environment, GrowthKind, Kind, Verdict

if TYPE_CHECKING:
    CaseRecord = Case
else:  # Each record names its own target and candidate.
    CaseRecord = msgspec.defstruct(
        "CaseRecord",
        [(name, option.annotation, option.default) for name, option in OPTIONS.items() if name != "candidates"],
        namespace={"__doc__": "The options of the case, as it ran."},
    )


class GrowthRecord(Struct):
    """How the error of a stepped output builds up."""

    kind: GrowthKind
    exponent: float | None
    summary: str
    bad_steps: tuple[int, ...] | None


class OutputRecord(Struct):
    """One output of a candidate. Its metrics are null if it is missing, or has the wrong shape."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    axes: tuple[str, ...]
    kind: Kind
    elements: int | None = None
    mismatched: int | None = None
    worst_index: tuple[int, ...] | None = None
    worst_ratio: float | None = None
    max_abs: float | None = None
    mean_abs: float | None = None
    rel_max: float | None = None
    mean_rel: float | None = None
    rms: float | None = None
    max_ulp: float | None = None
    cosine: float | None = None
    max_expected: float | None = None
    rms_expected: float | None = None
    expected_nan: int | None = None
    expected_inf: int | None = None
    actual_nan: int | None = None
    actual_inf: int | None = None
    nonfinite_mismatched: int | None = None
    share: float | None = None
    first_step: int | None = None
    growth: GrowthRecord | None = None
    verdict: Verdict | None = None
    against: str | None = None
    atol: float | None = None
    rtol: float | None = None
    noise_limit: float | None = None
    bits: float | None = None
    reference_bits: float | None = None
    in_float64: bool = False  # the metrics are those of the float64 run, since rounding hides the fault
    logic: LogicState = "unknown"
    logic_difference: float | None = None
    indices: bool = False  # If so, the sizes of its errors mean nothing.
    ties: int = 0  # elements that are right because a choice may go either way
    quantisation: Quantisation | None = None


class FindingRecord(Struct):
    """One cause of a failure."""

    cause: str
    summary: str
    confirmed: bool
    hint: str = ""
    output: str | None = None
    region: Region | None = None
    where: str = ""
    location: Location | None = None


class SuspectRecord(Struct):
    """A line that the wrong result may come from."""

    file: str
    line: int
    code: str
    reason: str


class FixRecord(Struct):
    """An edit with which the candidate passes, as a unified diff, and what it was proven on."""

    file: str
    diff: str
    proven: tuple[str, ...]


class LaunchRecord(Struct):
    """A kernel launch, and how often it was made."""

    kernel: str
    location: Location
    grid: tuple[int, ...]
    constants: dict[str, str]
    ranges: tuple[int, ...]
    config: int | None
    configs: tuple[str, ...]
    calls: int
    block: tuple[int, ...] = ()
    language: str = "Triton"


class PairRecord(Struct):
    """The candidate against another result, with no rule applied."""

    output: str
    against: str
    max_abs: float | None
    rel_max: float | None
    mean_rel: float | None


class ModelRecord(Struct):
    """The check of a whole model. The record's outputs, suspects and fix are those of the call that is `shown`."""

    steps: int
    shown: str  # as --call takes it
    first_step: int | None  # of the first wrong module
    first_token: int | None  # the last one that that step handles
    kernels: tuple[str, ...]  # that it launches
    confirmed: bool
    unpaired: dict[str, str]  # modules with no counterpart, each with the one that it is judged in
    logits: Logits | None


class ToleranceRecord(Struct):
    """The two numbers of `allclose`."""

    atol: float
    rtol: float


class CheckRecord(Struct, kw_only=True):
    """What `check` and `diff` print for each case and candidate, and any command for an error."""

    target: str | None
    candidate: str | None = None
    verdict: Verdict
    summary: str
    case: CaseRecord | None = None
    rule: str | None = None
    outputs: tuple[OutputRecord, ...] = ()
    findings: tuple[FindingRecord, ...] = ()
    experiments: tuple[Experiment, ...] = ()
    unfinished: str | None = None
    launches: tuple[LaunchRecord, ...] = ()
    warnings: tuple[str, ...] = ()
    first_stage: str | None = None
    pairs: tuple[PairRecord, ...] = ()
    time_ms: float | None = None
    reference_time_ms: float | None = None
    environment: Environment | None = None
    error: str | None = None
    error_kind: ErrorKind | None = None
    error_location: Location | None = None
    logic: LogicState = "unknown"
    logic_difference: float | None = None
    logic_reason: str | None = None
    suspects: tuple[SuspectRecord, ...] = ()
    suspects_note: str | None = None
    fix: FixRecord | None = None
    edits_tried: int = 0
    first_module: str | None = None  # as in named_modules(), where the model itself is ""
    modules: dict[str, ModuleVerdict] = {}
    model: ModelRecord | None = None
    distribution: Distribution | None = None
    output_tolerances: dict[str, ToleranceRecord] = {}  # those that the user gave for single outputs


class SweepRecord(CheckRecord, kw_only=True):
    """What `sweep` prints for each case, and again for the smallest case of each pattern."""

    outcome: Literal["pass", "unsure", "fail", "skipped"]
    pattern: str | None
    smallest: bool
    command: str


class ReportRecord(CheckRecord, kw_only=True):
    """What `report` prints for each candidate of a saved run."""

    notes: str


class AssertionRecord(CheckRecord, kw_only=True):
    """A line of assertions.jsonl: an assertion that has failed, or that an audit has found fault with."""

    test: str
    assertion: Location
    passed: bool = False
    conclusion: Conclusion = "unknown"
    accepts_zeros: bool = False
    tolerance: ToleranceRecord | None = None
    suggested_tolerance: ToleranceRecord | None = None
    run: str | None = None  # the saved run's name, in the same folder
    files: tuple[str, ...] = ()  # the source that it has come from
    origin: Origin | None = None


class CandidateRecord(Struct):
    """A candidate of a built-in kernel, and why it cannot run on this machine, if it cannot."""

    name: str
    available: bool
    reason: str | None


class ListRecord(Struct):
    """What `list` prints for each built-in kernel."""

    name: str
    family: str
    summary: str
    formula: str
    gallery: bool
    dtypes: tuple[str, ...]
    presets: dict[str, PresetInfo]
    default_preset: str
    candidates: tuple[CandidateRecord, ...]


class DoctorRecord(Struct):
    """What `doctor` prints."""

    versions: dict[str, str]
    devices: tuple[Device, ...]
    missing: dict[str, str]


class WorkerRecord(Struct):
    """What `workers` prints for each worker."""

    name: str
    command: list[str]
    devices: tuple[Device, ...]
    versions: dict[str, str]
    error: str | None


def json_schema() -> dict[str, Any]:
    """Returns the JSON Schema of one line of output."""
    kinds = CheckRecord, SweepRecord, ReportRecord, AssertionRecord, ListRecord, DoctorRecord, WorkerRecord
    references, definitions = msgspec.json.schema_components(kinds)
    for definition in definitions.values():
        definition["required"] = list(definition["properties"])
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "One line of Kernelscope's --json output",
        "anyOf": references,
        "$defs": definitions,
    }
