"""What a run produced and how it was judged. The window and the command line render this one report."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from kernelscope.schema.arrays import Array
from kernelscope.schema.assertions import Assertion, Conclusion
from kernelscope.schema.case import Case
from kernelscope.schema.errors import ErrorInfo, Location
from kernelscope.schema.findings import Diagnosis, Finding, Localisation
from kernelscope.schema.inexact import Distribution, Quantisation
from kernelscope.schema.launches import Launch
from kernelscope.schema.machine import CPU, Place
from kernelscope.schema.models import LogicState, ModelInfo
from kernelscope.schema.queries import ErrorMap, Metric, Region
from kernelscope.schema.rules import (
    INPUT,
    LOGIC_LIMIT,
    NOISE,
    PUBLISHED,
    REFERENCE,
    RULES,
    TRUTH,
    ByDtype,
    Choice,
    Limit,
    Rule,
    in_float64,
    truth_for,
)

Verdict = Literal["pass", "unsure", "fail", "error"]
Kind = Literal["stage", "output", "gradient", "input"]
GrowthKind = Literal["flat", "square-root", "linear", "faster"]
SEVERITY: tuple[Verdict, ...] = ("pass", "unsure", "fail", "error")


def worst_verdict(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=SEVERITY.index)


def shown_input(name: str) -> str:
    """Returns the name under which an input is shown, since an output may have the same name as the input."""
    return f"{name} (input)"


class Metrics(Struct, frozen=True):
    """One tensor against another. Errors cover the elements that are finite in both; see docs/metrics.md."""

    elements: int
    mismatched: int
    worst_index: tuple[int, ...] | None  # None when the two are equal
    worst_ratio: float  # error over limit there; infinite for an unmatched NaN or infinity
    max_abs: float
    mean_abs: float
    rel_max: float
    mean_rel: float
    rms: float
    max_ulp: float
    cosine: float | None
    max_expected: float
    rms_expected: float
    expected_nan: int
    expected_inf: int
    actual_nan: int
    actual_inf: int
    nonfinite_mismatched: int
    of_indices: bool = False  # The sizes of their errors mean nothing.

    @property
    def share(self) -> float:
        return self.mismatched / self.elements if self.elements else 0.0


class OutputInfo(Struct, frozen=True):
    name: str
    shape: tuple[int, ...]
    dtype: str
    axes: tuple[str, ...]
    step_axis: int | None = None
    kind: Kind = "output"
    indices: bool = False

    @property
    def region(self) -> Region:
        """Returns the region that covers all of it."""
        return tuple((0, size) for size in self.shape)


class NoiseInfo(Struct, frozen=True):
    """What the noise rule must know of an output besides its expected rounding."""

    slack: float  # the noise rule's limits are this many times wider, for the order of fp32 sums
    exact: bool  # the reference only moves values
    zero: bool  # the truth is zero but for float64's rounding
    discrete: bool = False  # It is in 8 bits, and must equal the truth as integers must.


class Probe(Struct, frozen=True):
    """A 16-bit kernel's run in fp32. Only saved runs of format 1 have one, and their verdict rests on it."""

    faulty: str | None  # the output that is still wrong
    summary: str = ""


class PrecisionLoss(Struct, frozen=True):
    """An output that the candidate's own roundings make much less exact than it could be."""

    output: str
    summary: str
    needless: bool  # it is so large that it fails even within the expected rounding
    overflows: bool
    location: Location | None  # of the line that loses most


class Logic(Struct, frozen=True):
    """What a candidate's float64 run shows."""

    state: LogicState
    reason: str = ""  # why it is unknown
    differing: tuple[str, ...] = ()  # outputs
    differences: dict[str, float | None] = {}  # RMS over the truth's RMS, by float output; None if that is not finite
    losses: tuple[PrecisionLoss, ...] = ()
    honest_loss: PrecisionLoss | None = None  # the largest that comes from 16-bit operands and buffers

    @property
    def difference(self) -> float | None:
        """Returns the largest of the differences, among the outputs that differ if any does."""
        sizes = [self.differences.get(name) for name in self.differing or self.differences]
        if self.state == "unknown" or None in sizes:
            return None
        return max(filter(None, sizes), default=0.0)

    def loss(self, output: str) -> PrecisionLoss | None:
        return next((each for each in self.losses if each.output == output), None)


class Implementation(Struct, frozen=True):
    """What was observed while the reference, the truth or a candidate ran."""

    name: str
    time_ms: float | None = None  # on a GPU only
    error: ErrorInfo | None = None
    findings: tuple[Finding, ...] = ()
    outputs: tuple[str, ...] = ()  # those that it gave in the right shape
    warnings: tuple[str, ...] = ()
    warnings_if_failing: tuple[str, ...] = ()
    unchecked: tuple[str, ...] = ()  # reasons why finding nothing wrong would prove nothing
    probe: Probe | None = None
    launches: tuple[Launch, ...] = ()
    sites: tuple[tuple[Location, ...], ...] = ()  # of its stores, in the interpreter
    tf32: bool = False  # it used TF32, and did not declare that
    logic: Logic | None = None  # of a candidate that is code
    is_random: bool = False  # Its reference draws random numbers, so that no pattern in its errors proves anything.
    ties: dict[str, int] = {}  # by output, the elements that are right because a choice may go either way
    distribution: Distribution | None = None  # if it has a generator of its own
    quantisation: dict[str, Quantisation] = {}  # by output, if it quantises and the reference does not

    def launches_in(self, language: str) -> bool:
        return any(each.language == language for each in self.launches)

    @property
    def violations(self) -> tuple[Finding, ...]:
        return tuple(each for each in self.findings if each.is_violation)


class Environment(Struct, frozen=True):
    """Where a run took place."""

    device: str
    interpreted: bool
    versions: dict[str, str]
    flags: dict[str, str] = field(name="switches")  # PyTorch's. The JSON was released with the other name


class RunInfo(Struct, frozen=True):
    """All of a run but its tensors."""

    id: str
    name: str
    case: Case
    rule: Rule | None  # the op's own default, in place of the noise rule
    published: dict[str, Rule]  # by dtype
    baseline: str | None
    outputs: tuple[OutputInfo, ...]
    implementations: dict[str, Implementation]
    environment: Environment
    candidates: tuple[str, ...]  # the implementations that are judged
    files: tuple[str, ...] = ()  # those that the run read
    further: tuple[str, ...] = ()  # presets that belong to the same test, and have yet to run
    working_dtype: str | None = None  # the main dtype of its inputs
    noise: dict[str, NoiseInfo] = {}  # by output
    no_truth: str | None = None  # why there is no float64 truth
    not_upcast: dict[str, float] = {}  # by output, the largest error of the reference without its casts to fp32
    input_shapes: dict[str, tuple[int, ...]] = {}  # weights included
    sources: dict[str, str] = {}  # the text of the candidates' files, as they ran
    scripted: bool = False  # of a script's own functions, which no command can name
    file: str | None = None  # the saved run that it was opened from
    kept: dict[str, int] = {}  # how many elements that has of each output that was too large to save whole
    assertion: Assertion | None = None  # that it was made from
    model: ModelInfo | None = None  # the whole, if the run is that of one call in it
    inputs: tuple[OutputInfo, ...] = ()  # those that can be shown; a saved run has none

    def output(self, name: str) -> OutputInfo:
        """Returns an output, or an input by its `shown_input` name."""
        return next(each for each in (*self.outputs, *self.inputs) if each.name == name)

    @property
    def tunable_outputs(self) -> list[str]:
        """Returns the outputs that a tolerance applies to. A changed input fails under any."""
        return [output.name for output in self.outputs if output.kind != "input"]

    @property
    def place(self) -> Place:
        """Returns where the tensors are. Those of a saved run are here, whatever machine it names."""
        return Place() if self.file else self.case.place

    @property
    def device(self) -> str:
        return CPU if self.file else self.case.device

    def case_of(self, candidate: str) -> Case:
        return self.case.changed(candidates=(self.case.candidates[self.candidates.index(candidate)],))

    def call_of(self, candidate: str) -> Case:
        """Returns the case that gives this run's tensors again. Of a whole model that is only one call."""
        case = self.case_of(candidate)
        return case.changed(call=str(self.model.shown)) if self.model else case

    def conclusion(self, judgement: "Judgement") -> Conclusion:
        """Returns what a judgement under the default rule says of an assertion's two operands."""
        candidate = self.implementations[judgement.candidate]
        if judgement.verdict == "fail" and candidate.logic and candidate.logic.state == "differs":
            return "logic"
        if judgement.verdict == "fail" and (candidate.violations or not self.no_truth):
            return "precision" if candidate.logic and candidate.logic.losses and not candidate.violations else "fault"
        if self.assertion and self.assertion.within_tolerance and not self.assertion.passed:
            return "other"
        return "rounding" if judgement.verdict == "pass" and not self.no_truth else "unknown"

    def truth_of(self, implementation: str, output: str) -> str:
        """Returns the name of the truth that a result is held to: its own, where it has one."""
        own = self.implementations.get(truth_for(implementation))
        return own.name if own and output in own.outputs else TRUTH

    def sources_differ(self, sources: dict[str, str]) -> bool:
        """Says whether any of the run's files has another text among these."""
        return any(sources.get(file, text) != text for file, text in self.sources.items())

    def is_input(self, name: str) -> bool:
        return any(each.name == name for each in self.inputs)

    def implementations_with(self, output: str) -> list[str]:
        if self.is_input(output):
            return [INPUT]
        return [
            name
            for name, implementation in self.implementations.items()
            if output in implementation.outputs or name == REFERENCE
        ]


class Growth(Struct, frozen=True):
    """How the error of a stepped output builds up."""

    kind: GrowthKind
    exponent: float  # of the relative RMS error against the count of steps
    summary: str
    bad_steps: tuple[int, ...] | None = None  # the first few that are wrong even from the true state, if that was tried


class Check(Struct, frozen=True):
    """One output of one candidate, under the part of the rule that it strains most."""

    output: str
    against: str
    limit: Limit
    basis: str  # the rule with this run's numbers in it
    metrics: Metrics
    overview: Array  # error over limit, by maximum; the last axis across, all others down
    outcome: Verdict  # a rule may allow some mismatches, or judge the whole
    remark: str = ""  # what decided it, where that is not the count of mismatches
    first_step: int | None = None  # the first one past the limit, in a stepped output
    bits: tuple[float, float] | None = None  # that the candidate and the reference get right
    growth: Growth | None = None
    actual: str | None = None  # the result that was judged in the candidate's place: its float64 run
    of_gradient: bool = False

    @property
    def failed(self) -> bool:
        return self.outcome == "fail"

    def error_map(self, run: str, candidate: str, metric: Metric = "ratio") -> ErrorMap:
        return ErrorMap(run, self.output, self.actual or candidate, self.against, self.limit, metric)


class Judgement(Struct, frozen=True):
    candidate: str
    verdict: Verdict
    summary: str
    checks: tuple[Check, ...] = ()
    error: ErrorInfo | None = None
    warnings: tuple[str, ...] = ()
    first_stage: str | None = None  # the first one that diverges

    def check(self, output: str) -> Check | None:
        return next((check for check in self.checks if check.output == output), None)

    def worst_check(self) -> Check | None:
        return next(iter(self.worst_first()), None)

    def worst_first(self) -> list[Check]:
        """Puts a fault before its symptoms: the first stage that diverges, and a wrong output before any gradient."""

        def rank(check: Check) -> tuple[bool, bool, bool, float]:
            is_first = check.output == self.first_stage
            return is_first, check.failed, check.failed and not check.of_gradient, check.metrics.worst_ratio

        return sorted(self.checks, key=rank, reverse=True)

    def output_to_show(self, current: str) -> str:
        """Returns the output that a view should show: its current one, unless the fault is in another."""
        worst, own = self.worst_check(), self.check(current)
        return worst.output if worst and worst.failed and not (own and own.failed) else current


class Pair(Struct, frozen=True):
    """A row of the table that sets results against each other, with no rule applied."""

    output: str
    actual: str
    expected: str
    metrics: Metrics


class Report(Struct, frozen=True, tag=True):
    run: RunInfo
    choice: Choice  # the user's tolerance, or the rule that they named
    judgements: tuple[Judgement, ...]
    pairs: tuple[Pair, ...]
    diagnoses: dict[str, Diagnosis] = {}  # by candidate

    def with_diagnoses(self, diagnoses: dict[str, Diagnosis]) -> "Report":
        return replace(self, diagnoses=self.diagnoses | diagnoses)

    def findings(self, judgement: Judgement) -> tuple[Finding, ...]:
        """Returns why a candidate fails. Its diagnosis holds under any rule by which it does."""
        if judgement.verdict != "fail":
            return ()
        diagnosis = self.diagnoses.get(judgement.candidate)
        findings = (diagnosis or self.run.implementations[judgement.candidate]).findings
        axes = {each.name: each.axes for each in self.run.outputs} if findings else {}
        return tuple(each.with_axis_names(axes.get(each.output or "", ())) for each in findings)

    def localisation(self, judgement: Judgement) -> Localisation:
        diagnosis = self.diagnoses.get(judgement.candidate)
        return diagnosis.localisation if diagnosis and judgement.verdict == "fail" else Localisation()

    def awaiting_experiments(self) -> list[str]:
        """Returns the failing candidates that are due their experiments. Those need inputs to change."""
        failing = [each.candidate for each in self.judgements if each.verdict == "fail" and self.run.input_shapes]
        return [name for name in failing if name in self.diagnoses and self.diagnoses[name].preliminary]

    @property
    def rule(self) -> str:
        """Returns the rule in words."""
        if self.choice == PUBLISHED:
            return str(self.run.published[str(self.run.case.dtype)])
        if isinstance(self.choice, str):
            return RULES[self.choice]
        return str(self.choice or self.run.rule or (ByDtype() if self.run.no_truth else RULES[NOISE]))

    @property
    def verdict(self) -> Verdict:
        return worst_verdict(judgement.verdict for judgement in self.judgements)

    def error_maps(self) -> tuple[ErrorMap, ...]:
        """Returns each output of each candidate, as it was judged."""
        pairs = ((each.candidate, check) for each in self.judgements for check in each.checks)
        return tuple(check.error_map(self.run.id, name) for name, check in pairs)

    def limit_for(self, implementation: str, shown: Check) -> Limit:
        """Returns the limit by which to draw a result. The reference and the truth take that of the shown check."""
        if implementation in map(in_float64, self.run.candidates):
            return LOGIC_LIMIT
        judgement = self.judgement(implementation)
        check = (judgement and judgement.check(shown.output)) or shown
        return Limit(noise=check.limit.noise * self.run.noise[check.output].slack) if check.actual else check.limit

    def worst_judgement(self) -> Judgement:
        return next(each for each in self.judgements if each.verdict == self.verdict)

    def judgement(self, candidate: str) -> Judgement | None:
        return next((each for each in self.judgements if each.candidate == candidate), None)
