"""What is known and suspected of one failure, and how the result of an experiment changes that."""

from dataclasses import dataclass

from msgspec.structs import replace

from kernelscope.engine.common.tensors import main_dtype
from kernelscope.engine.diagnosis import evidence, patterns, thresholds
from kernelscope.engine.diagnosis.context import ExperimentContext
from kernelscope.schema.findings import OTHER, Finding

_NOTHING = "explains nothing"


@dataclass
class Investigation:
    context: ExperimentContext  # it may move on to the run in fp32, where patterns are sharper
    observed: list[Finding]  # by the guards, which no experiment can take back
    suspected: list[Finding]
    proven: bool = False  # an experiment has confirmed a cause
    steady: bool = False  # the error stays the same for nearby inputs

    def observes(self, *causes: str) -> bool:
        return any(each.cause in causes for each in self.observed)

    def suspects(self, cause: str) -> bool:
        return any(each.cause == cause for each in self.suspected)

    @property
    def about_values(self) -> bool:
        """Says whether the wrong values need a cause of their own, and are not just the symptom of a guard's."""
        return self.context.sample is not None and all(each.cause == "input-mutated" for each in self.observed)

    @property
    def is_explained(self) -> bool:
        return self.about_values and any(each.confirmed for each in self.suspected)

    @property
    def is_open(self) -> bool:
        return self.about_values and not self.is_explained

    @property
    def is_small(self) -> bool:
        """Says whether the error is small enough to be rounding."""
        sample = self.context.failure
        return sample.actual.is_floating_point() and sample.size < evidence.COARSEST_ROUNDING

    @property
    def can_run_in_fp32(self) -> bool:
        working = main_dtype(self.context.operands)
        return bool(working and working.itemsize == 2) and "fp32" in self.context.plan.loaded.info.dtypes

    @property
    def doubts_tail(self) -> bool:
        return any(each.cause == "tail" and not each.confirmed for each in self.suspected)

    # Each of these draws the conclusion from an experiment on a cause, and returns its outcome in words.

    def confirm(self, cause: str, finding: Finding | None) -> str:
        """A confirmed cause replaces the guesses, which are its symptoms. Otherwise nothing changes."""
        if finding is None:
            return _NOTHING
        self.suspected, self.proven = [finding], True
        return f"confirms {finding.cause}"

    def confirm_or_refute(self, cause: str, finding: Finding | None) -> str:
        """An experiment that would have confirmed its cause, were that the true one, also drops a guess at it."""
        self.suspected = [each for each in self.suspected if each.confirmed or each.cause != cause]
        return self.confirm(cause, finding)

    def confirm_beside_stray_access(self, cause: str, finding: Finding | None) -> str:
        """A stray access that comes from a partial tile is one fault, and so gets one finding."""
        outcome = self.confirm_or_refute(cause, finding)
        stray = next((each for each in self.observed if each.cause == "out-of-bounds"), None)
        if finding and stray:
            self.observed[self.observed.index(stray)] = replace(stray, summary=f"{stray.summary} {finding.summary}")
            self.suspected = []
        return outcome

    def confirm_beside_scale(self, cause: str, finding: Finding | None) -> str:
        """A wrong factor that comes from a partial tile is still worth naming, unless only that tile is wrong."""
        scales = [] if self.doubts_tail else [each for each in self.suspected if each.cause == "scale"]
        outcome = self.confirm_or_refute(cause, finding)
        self.suspected += scales if finding else []
        return outcome

    def follow_in_fp32(self, cause: str, trial: ExperimentContext) -> str:
        """An error that is gone in fp32 comes from 16 bits. One that stays is followed there."""
        sample = self.context.failure
        if self.context.is_cured_in(trial):
            lost = sample.collapsed or sample.size > thresholds.LOST
            what = "16 bits cannot hold something inside." if lost else evidence.precision_text(sample)
            self.confirm(cause, Finding("overflow" if lost else cause, f"{what} The error is gone in fp32.", True))
            return "gone"
        if trial.sample and not trial.implementation.violations:
            varying = [each for each in trial.implementation.findings if each.source == "repetition"]
            sharper = varying + evidence.guesses(trial.sample, trial.operands, symptoms=bool(varying))
            # The region stays that of the run which is shown.
            self.context, self.suspected = trial, [replace(each, region=None) for each in sharper]
        return "stays"

    def weigh_nearby_inputs(self, cause: str, is_new: bool) -> str:
        """Rounding errors are new ones for nearby inputs, and those of a wrong formula are not."""
        self.steady = not is_new
        if self.steady:
            return "the error stays as it was"
        self.suspected = [
            Finding(cause, f"{evidence.precision_text(self.context.failure)} For nearby inputs it is new.")
        ]
        return "the error is a new one, as rounding's is"

    def close(self) -> None:
        """Weighs the guesses once every experiment has been tried, if the error cannot be rounding."""
        if not self.is_open or (self.is_small and not self.steady):
            return
        sample = self.context.failure
        self.suspected = [each for each in self.suspected if each.cause not in ("precision", OTHER)]
        loose = patterns.loose_pattern(sample)
        if loose and loose.cause == "scale":  # Nothing deeper was found, and it does reproduce the result.
            self.suspected = [replace(loose, confirmed=True, region=None)]
        elif self.is_small and not self.suspected:
            steady = " The error stays the same for nearby inputs, so a formula or a constant differs."
            self.suspected = [replace(evidence.unknown(sample, steady), region=None)]
