"""Diagnoses a failing candidate: from its result alone, from inside its kernels, and by the table of causes.

The verdict is settled before this begins. Whatever goes wrong here is ours, and only ends the diagnosis early.
"""

import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from kernelscope.engine import exceptions
from kernelscope.engine.backends.cuda_cpp.sanitizer import TIME_LIMIT
from kernelscope.engine.common.conversion import Tensors
from kernelscope.engine.common.progress import OutOfTime, Stopped
from kernelscope.engine.diagnosis import evidence
from kernelscope.engine.diagnosis.causes import CAUSES, Test
from kernelscope.engine.diagnosis.context import ExperimentContext, NotRunnable
from kernelscope.engine.diagnosis.generated_kernels import first_wrong_kernel
from kernelscope.engine.diagnosis.investigation import Investigation
from kernelscope.engine.diagnosis.localising import Localiser
from kernelscope.engine.diagnosis.mismatches import worst_sample
from kernelscope.engine.diagnosis.ranking import ranked
from kernelscope.engine.diagnosis.sanitizing import SANITIZER, sanitize
from kernelscope.engine.diagnosis.symptoms import agreeing_with, observed_causes, reconciled
from kernelscope.engine.pipeline import Execution
from kernelscope.engine.run import Run
from kernelscope.engine.verdict.judge import judge_candidate
from kernelscope.schema.errors import STOPPED, RunError
from kernelscope.schema.findings import OUT_OF_TIME, Diagnosis, Experiment, Localisation, Suspect
from kernelscope.schema.progress import Progress

_SUSPECTS, _FIX = "Suspect lines", "A search for a fix"
_GENERATED = "Inductor's kernels against the reference's values"
_FIRST_SHARE = 0.6  # of the time, after which the search for a fix waits for the other experiments
_log = logging.getLogger(__name__)


def preliminary_diagnoses(run: Run, operands: Tensors) -> dict[str, Diagnosis]:
    """Returns what the results show with no further call, for each candidate that fails the op's own rule.

    What fails only a tighter tolerance has no cause but rounding.
    """
    diagnoses = {}
    for name in run.info.candidates:
        try:
            judgement = judge_candidate(run, None, name)
        except RunError:  # The op's rule cannot be applied, and the user has chosen another.
            continue
        if judgement.verdict == "fail":
            observed = observed_causes(run.info.implementations[name].findings)
            try:
                sample = worst_sample(run, judgement)
                guesses = evidence.guesses(sample, operands, symptoms=bool(observed)) if sample else []
                diagnoses[name] = Diagnosis(ranked(run, judgement, sample, observed + guesses), preliminary=True)
            except Exception as error:
                diagnoses[name] = Diagnosis(tuple(observed), unfinished=f"The search for a cause {_ours(error)}.")
    return diagnoses


def run_experiments(
    execution: Execution,
    candidate: str,
    known: Diagnosis,
    budget: float,
    fatal: tuple[Experiment, ...] = (),
    looks_inside: bool = True,
    tests_causes: bool = True,
) -> Diagnosis:
    """Carries a preliminary diagnosis on. `fatal` experiments have ended an engine, and are left out."""
    try:
        observed = execution.run.info.implementations[candidate]
        # Suspects come from values that should equal the reference's, and these need not.
        can_look = observed.launches_in("Triton") and not (observed.distribution or observed.quantisation)
        localiser = Localiser(execution, candidate) if looks_inside and can_look else None
        scheduler = _Scheduler(ExperimentContext(execution, candidate), localiser, known, budget, fatal)
        try:
            scheduler.run(tests_causes)
        except Stopped as stop:
            return scheduler.so_far(OUT_OF_TIME if isinstance(stop, OutOfTime) else STOPPED.message)
        return scheduler.so_far()
    except RunError:
        raise
    except Exception as error:
        return replace(known, unfinished=f"The search for a cause {_ours(error)}.", preliminary=False)


class _Scheduler:
    def __init__(
        self,
        context: ExperimentContext,
        localiser: Localiser | None,
        known: Diagnosis,
        budget: float,
        fatal: tuple[Experiment, ...],
    ) -> None:
        self._first, self._localiser, self._done = context, localiser, list(fatal)
        self._began, self._budget = time.monotonic(), budget
        self._suspects: list[Suspect] = []  # in kernels that cannot be interpreted
        suspected = [each for each in known.findings if each.source == "diagnosis"]
        logic_differs = bool(context.implementation.logic and context.implementation.logic.state == "differs")
        self._known = Investigation(context, observed_causes(context.implementation.findings), suspected, logic_differs)
        if context.plan.depth != "once":
            order = ", and the programs in reverse order" if context.run.info.environment.interpreted else ""
            changed = self._known.observes("race", "unwritten", "out-of-bounds")
            self._done.insert(
                0, Experiment(f"Another memory fill{order}", "see the findings" if changed else "no change")
            )

    def run(self, tests_causes: bool) -> None:
        if self._first.judgement.verdict != "fail":
            return
        if self._first.implementation.launches_in("CUDA C++"):
            self._try(SANITIZER, self._sanitize, has_own_time=True)
        if self._first.implementation.launches_in("Inductor") and self._first.sample:
            self._try(_GENERATED, self._follow_generated)
        if self._localiser:
            self._try(_SUSPECTS, self._localiser.find_suspects)
        self._search(_FIRST_SHARE)
        if tests_causes and all(each.source != "contract" for each in self._known.observed):
            tests = [(name, test) for name, cause in CAUSES.items() for test in cause.tests]
            for cause, test in sorted(tests, key=lambda each: each[1].order):
                self._try(test.title, partial(self._test, cause, test), partial(test.applies, self._known))
            self._known.close()
        with suppress(OutOfTime):  # The search seldom runs out of edits, and says itself that it could go on.
            self._search(1.0)

    def so_far(self, unfinished: str | None = None) -> Diagnosis:
        first, found = self._first, self._known.observed + self._known.suspected
        if first.judgement.verdict != "fail":
            return Diagnosis((), tuple(self._done), "It passed when it was run again.")
        found = found or ([evidence.unknown(first.sample)] if first.sample else [])
        localisation = self._localiser.result() if self._localiser else Localisation()
        if self._suspects:
            localisation = replace(localisation, suspects=(*self._suspects, *localisation.suspects), note="")
        if self._localiser:
            found = reconciled(
                found, localisation.suspects, self._localiser.saw_memory_fault, self._localiser.blames_a_value
            )
        findings = ranked(first.run, first.judgement, first.sample, found)
        if findings and localisation.suspects and not findings[0].location:
            findings = (replace(findings[0], location=localisation.suspects[0].location), *findings[1:])
        return Diagnosis(findings, agreeing_with(findings, self._done), unfinished, localisation=localisation)

    def _sanitize(self) -> str:
        context, known = self._first, self._known
        findings, note = sanitize(context.plan, context.case, context.harness.monitor)
        # What a guard has seen of the same fault has no line.
        causes = {each.cause for each in findings}
        known.observed = [*findings, *(each for each in known.observed if each.cause not in causes)]
        known.suspected = [] if findings else known.suspected
        self._suspects += [Suspect(each.location, each.summary) for each in findings if each.location]
        return f"finds {', '.join(sorted(causes))}" if findings else note or "finds nothing"

    def _follow_generated(self) -> str:
        self._suspects += filter(None, [suspect := first_wrong_kernel(self._first)])
        return "names one" if suspect else "names none"

    def _search(self, share: float) -> None:
        if self._localiser and self._localiser.can_search:
            self._try(_FIX, partial(self._localiser.find_fix, self._began + share * self._budget))

    def _test(self, cause: str, test: Test) -> str:
        return test.conclude(self._known, cause, test.experiment(self._known.context))

    def _try(
        self,
        title: str,
        work: Callable[[], str | None],
        applies: Callable[[], object] = lambda: True,
        has_own_time: bool = False,
    ) -> None:
        """Does an experiment that has not been tried, and notes the outcome that it returns."""
        try:
            if any(each.name == title for each in self._done) or not applies():
                return
            self._first.harness.monitor.pause()
            spent = (time.monotonic() - self._began) / self._budget if self._budget else 1.0
            progress = Progress(title, min(1.0, spent), diagnosis=replace(self.so_far(), running=title))
            progress, began = replace(progress, limit=2 * TIME_LIMIT if has_own_time else 0.0), time.monotonic()
            with self._first.harness.monitor.holding(
                progress, math.inf if has_own_time else self._began + self._budget
            ):
                outcome = work()
            if has_own_time:
                self._began += time.monotonic() - began
                self._first.harness.monitor.still_working()
        except NotRunnable as reason:
            outcome = f"could not be tried: {reason}"
        except Exception as error:
            exceptions.raise_if_fatal(error)
            outcome = _ours(error)
        if outcome:
            self._done.append(Experiment(title, outcome))


def _ours(error: Exception) -> str:
    _log.debug("The diagnosis failed.", exc_info=error)
    return f"failed inside Kernelscope, which changes no verdict ({exceptions.in_brief(error)})"
