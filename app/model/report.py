"""What a run produced and how it was judged. The window and the command line render this one report."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from kernelscope.model.arrays import Array
from kernelscope.model.case import Case
from kernelscope.model.faults import Fault, Location
from kernelscope.model.findings import Diagnosis, Finding
from kernelscope.model.launches import Launch
from kernelscope.model.machine import CPU, Place
from kernelscope.model.rules import NOISE, PUBLISHED, REFERENCE, RULES, ByDtype, Choice, Limit, Rule, Tolerance
from kernelscope.model.views import Subject

Verdict = Literal["pass", "unsure", "fail", "error"]
Kind = Literal["stage", "output", "gradient", "input"]
GRAVITY: tuple[Verdict, ...] = ("pass", "unsure", "fail", "error")


def gravest(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=GRAVITY.index)


class Figures(Struct, frozen=True):
    """One tensor against another. Errors cover the elements that are finite on both sides; see docs/figures.md."""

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


class NoiseInfo(Struct, frozen=True):
    """What goes with an output's noise."""

    slack: float  # the noise rule's limits are this many times wider, for the order of fp32 sums
    exact: bool  # the reference only moves values
    zero: bool  # the truth is zero but for float64's rounding


class Probe(Struct, frozen=True):
    """A 16-bit kernel's run in fp32, where that proved anything."""

    faulty: str | None  # the output that is still wrong
    summary: str = ""


class Side(Struct, frozen=True):
    """The reference, the truth or a candidate, as it ran."""

    name: str
    time_ms: float | None = None  # on a GPU only
    fault: Fault | None = None
    findings: tuple[Finding, ...] = ()  # these fail it whatever the tolerance
    outputs: tuple[str, ...] = ()  # those that it delivered in the right shape
    warnings: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()  # warnings that matter only if it fails
    suspicions: tuple[Finding, ...] = ()  # and findings likewise
    probe: Probe | None = None
    unchecked: tuple[str, ...] = ()  # what was asked for and could not be compared, so that it cannot pass
    causes: tuple[Finding, ...] = ()  # if it fails the op's own rule: all that is known without experiments, ranked
    launches: tuple[Launch, ...] = ()
    sites: tuple[tuple[Location, ...], ...] = ()  # of its stores, in the interpreter
    tf32: bool = False


class Environment(Struct, frozen=True):
    device: str
    interpreted: bool
    versions: dict[str, str]
    switches: dict[str, str]


class RunInfo(Struct, frozen=True):
    """All of a run but its tensors."""

    id: str
    name: str
    case: Case
    rule: Rule | None  # the op's own default, in place of the noise rule
    published: dict[str, Rule]  # by dtype
    baseline: str | None
    outputs: tuple[OutputInfo, ...]
    sides: dict[str, Side]
    environment: Environment
    candidates: tuple[str, ...]  # the sides that are judged
    files: tuple[str, ...] = ()  # those that the run read
    further: tuple[str, ...] = ()  # presets that belong to the same test, and have yet to run
    narrowest: str | None = None  # the main dtype of its inputs
    noise: dict[str, NoiseInfo] = {}  # by output
    no_truth: str | None = None  # why not
    input_shapes: dict[str, tuple[int, ...]] = {}  # weights included
    sources: dict[str, str] = {}  # the text of the candidates' files, as they ran
    scripted: bool = False  # of a script's own functions, which no command can name
    file: str | None = None  # the saved run that it was opened from
    kept: dict[str, int] = {}  # how many elements that has of each output that was too large to save whole

    def output(self, name: str) -> OutputInfo:
        return next(output for output in self.outputs if output.name == name)

    @property
    def place(self) -> Place:
        """Where its tensors are. A saved run's are here, whatever machine it names."""
        return Place() if self.file else self.case.place

    @property
    def device(self) -> str:
        return CPU if self.file else self.case.device

    def case_of(self, candidate: str) -> Case:
        return self.case.changed(candidates=(self.case.candidates[self.candidates.index(candidate)],))

    def sides_with(self, output: str) -> list[str]:
        return [name for name, side in self.sides.items() if output in side.outputs or name == REFERENCE]


class Growth(Struct, frozen=True):
    """How the error of a stepped output builds up."""

    kind: Literal["flat", "square-root", "linear", "faster"]
    exponent: float  # of the relative RMS error against the count of steps
    summary: str
    bad_steps: tuple[int, ...] | None = None  # the first few that are wrong even from the true state, if that was tried


class Check(Struct, frozen=True):
    """One output of one candidate, under the part of the rule that it strains most."""

    output: str
    against: str
    limit: Limit
    basis: str  # the rule with this run's numbers in it
    figures: Figures
    overview: Array  # error over limit, by maximum; the last axis across, all others down
    outcome: Verdict  # a rule may allow some mismatches, or judge the whole
    remark: str = ""  # what decided it, where that is not the count of mismatches
    first_step: int | None = None  # the first one past the limit, in a stepped output
    bits: tuple[float, float] | None = None  # that the candidate and the reference get right
    growth: Growth | None = None

    @property
    def failed(self) -> bool:
        return self.outcome == "fail"


class Judgement(Struct, frozen=True):
    candidate: str
    verdict: Verdict
    summary: str
    checks: tuple[Check, ...] = ()
    findings: tuple[Finding, ...] = ()
    fault: Fault | None = None
    warnings: tuple[str, ...] = ()
    first_stage: str | None = None  # the first one that diverges

    def check(self, output: str) -> Check | None:
        return next((check for check in self.checks if check.output == output), None)

    def worst_check(self) -> Check | None:
        """What follows a stage that diverges is only a symptom, however large."""
        first = self.check(self.first_stage) if self.first_stage else None
        return first or max(self.checks, key=lambda check: (check.failed, check.figures.worst_ratio), default=None)

    def output_to_show(self, current: str) -> str:
        """A view stays on its output from run to run, unless the fault is in another."""
        worst, own = self.worst_check(), self.check(current)
        return worst.output if worst and worst.failed and not (own and own.failed) else current


class Pair(Struct, frozen=True):
    """A row of the table that sets results against each other, with no rule applied."""

    output: str
    actual: str
    expected: str
    figures: Figures


class Report(Struct, frozen=True, tag=True):
    run: RunInfo
    choice: Choice  # the user's tolerance, or the rule that they named
    judgements: tuple[Judgement, ...]
    pairs: tuple[Pair, ...]
    diagnoses: dict[str, Diagnosis] = {}  # by candidate

    def explained(self, diagnoses: dict[str, Diagnosis]) -> "Report":
        """With what experiments have found. That holds under any rule by which the candidate fails."""
        judgements = tuple(
            replace(each, findings=diagnoses[each.candidate].findings)
            if each.verdict == "fail" and each.candidate in diagnoses
            else each
            for each in self.judgements
        )
        return replace(self, judgements=judgements, diagnoses=self.diagnoses | diagnoses)

    def unexplained(self) -> list[str]:
        """The candidates that are still due their experiments."""
        failed = (each.candidate for each in self.judgements if each.verdict == "fail")
        due = [name for name in failed if self.run.sides[name].causes and name not in self.diagnoses]
        return due if self.run.input_shapes else []

    @property
    def tolerance(self) -> Tolerance | None:
        return self.choice if isinstance(self.choice, Tolerance) else None

    @property
    def rule(self) -> str:
        """In words."""
        if self.choice == PUBLISHED:
            return str(self.run.published[str(self.run.case.dtype)])
        if isinstance(self.choice, str):
            return RULES[self.choice]
        return str(self.choice or self.run.rule or (ByDtype() if self.run.no_truth else RULES[NOISE]))

    @property
    def verdict(self) -> Verdict:
        return gravest(judgement.verdict for judgement in self.judgements)

    def subjects(self) -> tuple[Subject, ...]:
        """Each output of each candidate, as it was judged."""
        pairs = ((each.candidate, check) for each in self.judgements for check in each.checks)
        return tuple(Subject(self.run.id, check.output, name, check.against, check.limit) for name, check in pairs)

    def gravest_judgement(self) -> Judgement:
        return next(each for each in self.judgements if each.verdict == self.verdict)

    def judgement(self, candidate: str) -> Judgement | None:
        return next((each for each in self.judgements if each.candidate == candidate), None)
