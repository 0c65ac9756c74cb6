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
    context: ExperimentContext  # This may become the run in fp32, where patterns are sharper.
    observed: list[Finding]  # The guards saw these, so no experiment can refute them.
    suspected: list[Finding]
    logic_differs: bool  # in the case's own dtype
    proven: bool = False  # whether an experiment has confirmed a cause
    steady: bool = False  # whether the error stays the same for nearby inputs

    def observes(self, *causes: str) -> bool:
        return any(each.cause in causes for each in self.observed)

    def suspects(self, cause: str) -> bool:
        return any(each.cause == cause for each in self.suspected)

    @property
    def needs_own_cause(self) -> bool:
        """Says whether the wrong values need a cause of their own, and are not just the symptom of a guard's."""
        return self.context.sample is not None and all(each.cause == "input-mutated" for each in self.observed)

    @property
    def is_explained(self) -> bool:
        return self.needs_own_cause and any(each.confirmed for each in self.suspected)

    @property
    def is_open(self) -> bool:
        return self.needs_own_cause and not self.is_explained

    @property
    def may_be_logic(self) -> bool:
        return self.is_open and self.context.mismatches.logic != "same" and not self.context.implementation.is_random

    @property
    def may_be_rounding(self) -> bool:
        return self.is_open and not self.logic_differs

    @property
    def is_small(self) -> bool:
        """Says whether the error is small enough to be rounding."""
        sample = self.context.mismatches
        return sample.actual.is_floating_point() and sample.size < thresholds.COARSEST_ROUNDING

    @property
    def can_run_in_fp32(self) -> bool:
        working = main_dtype(self.context.operands)
        return bool(working and working.itemsize == 2) and "fp32" in self.context.plan.loaded.info.dtypes

    @property
    def has_unconfirmed_tail(self) -> bool:
        return any(each.cause == "tail" and not each.confirmed for each in self.suspected)

    # Each of these draws the conclusion from an experiment on a cause, and returns its outcome in words.

    def confirm(self, cause: str, finding: Finding | None) -> str:
        """Replaces the guesses by the confirmed finding, if there is one, since they are its symptoms."""
        if finding is None:
            return _NOTHING
        if not finding.confirmed:
            self.suspected = [finding, *(each for each in self.suspected if each.cause != OTHER)]
            return f"suggests {finding.cause}"
        self.suspected, self.proven = [finding], True
        return f"confirms {finding.cause}"

    def confirm_or_refute(self, cause: str, finding: Finding | None) -> str:
        """Confirms the cause or drops the guesses at it, for an experiment that cannot miss a true cause."""
        self.suspected = [each for each in self.suspected if each.confirmed or each.cause != cause]
        return self.confirm(cause, finding)

    def confirm_with_out_of_bounds(self, cause: str, finding: Finding | None) -> str:
        """Merges a confirmed tail into the out-of-bounds finding, since the two are one fault."""
        outcome = self.confirm_or_refute(cause, finding)
        stray = next((each for each in self.observed if each.cause == "out-of-bounds"), None)
        if finding and stray:
            self.observed[self.observed.index(stray)] = replace(stray, summary=f"{stray.summary} {finding.summary}")
            self.suspected = []
        return outcome

    def confirm_keeping_scale(self, cause: str, finding: Finding | None) -> str:
        """Confirms a tail and keeps the wrong factor that it causes, unless only the partial tile is wrong."""
        scales = [] if self.has_unconfirmed_tail else [each for each in self.suspected if each.cause == "scale"]
        outcome = self.confirm_or_refute(cause, finding)
        self.suspected += scales if finding else []
        return outcome

    def follow_in_fp32(self, cause: str, trial: ExperimentContext) -> str:
        """Blames 16 bits for an error that is gone in fp32, and otherwise carries the diagnosis on in fp32."""
        sample = self.context.mismatches
        if self.context.is_fixed_in(trial):
            if self.logic_differs:
                return "gone, so the logic depends on the dtype"
            lost = sample.looks_overflowed or sample.size > thresholds.LOST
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
        """Suspects rounding if the error is a new one for nearby inputs, which that of a wrong formula is not."""
        self.steady = not is_new
        if self.steady:
            return "the error stays as it was"
        self.suspected = [
            Finding(cause, f"{evidence.precision_text(self.context.mismatches)} For nearby inputs it is new.")
        ]
        return "the error is a new one, as rounding's is"

    def close(self) -> None:
        """Weighs the guesses once every experiment has been tried, if the error cannot be rounding."""
        if not self.is_open or (self.is_small and not (self.steady or self.logic_differs)):
            return
        sample = self.context.mismatches
        self.suspected = [each for each in self.suspected if each.cause not in ("precision", OTHER)]
        loose = patterns.loose_pattern(sample)
        if loose and loose.cause == "scale" and self.may_be_logic:
            # Nothing deeper was found, and it does reproduce the result.
            self.suspected = [replace(loose, confirmed=True, region=None)]
        elif self.is_small and not self.suspected:
            steady = " A formula or a constant differs." if sample.check.metrics.mismatched > 1 else ""
            self.suspected = [replace(evidence.unknown(sample, steady), region=None)]
