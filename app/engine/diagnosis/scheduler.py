"""Diagnoses a failing candidate: first from its result alone, and then by the tests in the table of causes.

The verdict is settled before this begins. Whatever goes wrong here is ours, and only ends the diagnosis early.
"""

import logging
import time
from collections.abc import Iterable

from msgspec.structs import replace

from kernelscope.engine import exceptions
from kernelscope.engine.common.progress import OutOfTime, Stopped
from kernelscope.engine.diagnosis import evidence
from kernelscope.engine.diagnosis.causes import CAUSES, Test
from kernelscope.engine.diagnosis.context import ExperimentContext, NotRunnable
from kernelscope.engine.diagnosis.investigation import Investigation
from kernelscope.engine.diagnosis.mismatches import worst_sample
from kernelscope.engine.diagnosis.ranking import ranked
from kernelscope.engine.pipeline import Execution
from kernelscope.engine.verdict.judge import judge_candidate
from kernelscope.schema.errors import STOPPED, RunError
from kernelscope.schema.findings import OUT_OF_TIME, Diagnosis, Experiment, Finding
from kernelscope.schema.progress import Progress

_USUAL_COUNT = 9  # of experiments, for the progress bar
_log = logging.getLogger(__name__)


def preliminary_diagnoses(execution: Execution) -> dict[str, Diagnosis]:
    """Returns what the results show with no further call, for each candidate that fails the op's own rule.

    What fails only a tighter tolerance has no cause but rounding.
    """
    run, diagnoses = execution.run, {}
    for name in run.info.candidates:
        try:
            judgement = judge_candidate(run, None, name)
        except RunError:  # The op's rule cannot be applied, and the user has chosen another.
            continue
        if judgement.verdict == "fail":
            observed = _observed(run.info.implementations[name].findings)
            try:
                sample = worst_sample(run, judgement)
                guesses = evidence.guesses(sample, execution.operands, symptoms=bool(observed)) if sample else []
                diagnoses[name] = Diagnosis(ranked(run, judgement, sample, observed + guesses), preliminary=True)
            except Exception as error:
                diagnoses[name] = Diagnosis(tuple(observed), unfinished=f"The search for a cause {_ours(error)}.")
    return diagnoses


def run_experiments(
    execution: Execution, candidate: str, known: Diagnosis, budget: float, fatal: tuple[Experiment, ...] = ()
) -> Diagnosis:
    """Carries a preliminary diagnosis on. `fatal` experiments have ended an engine, and are left out."""
    try:
        scheduler = _Scheduler(ExperimentContext(execution, candidate), known, time.monotonic() + budget, fatal)
        try:
            scheduler.run()
        except Stopped as stop:
            return scheduler.so_far(OUT_OF_TIME if isinstance(stop, OutOfTime) else STOPPED.message)
        return scheduler.so_far()
    except RunError:
        raise
    except Exception as error:
        return replace(known, unfinished=f"The search for a cause {_ours(error)}.", preliminary=False)


class _Scheduler:
    def __init__(
        self, context: ExperimentContext, known: Diagnosis, deadline: float, fatal: tuple[Experiment, ...]
    ) -> None:
        self._first, self._deadline, self._done = context, deadline, list(fatal)
        suspected = [each for each in known.findings if each.source == "diagnosis"]
        self._known = Investigation(context, _observed(context.implementation.findings), suspected)
        if context.plan.depth != "once":
            order = ", and the programs in reverse order" if context.run.info.environment.interpreted else ""
            changed = self._known.observes("race", "unwritten", "out-of-bounds")
            self._done.insert(
                0, Experiment(f"Another memory fill{order}", "see the findings" if changed else "no change")
            )

    def run(self) -> None:
        if self._first.judgement.verdict != "fail" or any(each.source == "contract" for each in self._known.observed):
            return
        tests = [(name, test) for name, cause in CAUSES.items() for test in cause.tests]
        for cause, test in sorted(tests, key=lambda each: each[1].order):
            if all(each.name != test.title for each in self._done) and (outcome := self._try(cause, test)):
                self._done.append(Experiment(test.title, outcome))
        self._known.close()

    def so_far(self, unfinished: str | None = None) -> Diagnosis:
        first, found = self._first, self._known.observed + self._known.suspected
        if first.judgement.verdict != "fail":
            return Diagnosis((), tuple(self._done), "It passed when it was run again.")
        found = found or ([evidence.unknown(first.sample)] if first.sample else [])
        return Diagnosis(ranked(first.run, first.judgement, first.sample, found), tuple(self._done), unfinished)

    def _try(self, cause: str, test: Test) -> str | None:
        """Returns the outcome in words, or None if the test does not apply."""
        try:
            if not test.applies(self._known):
                return None
            so_far = replace(self.so_far(), running=test.title)
            progress = Progress(test.title, min(1.0, len(self._done) / _USUAL_COUNT), diagnosis=so_far)
            with self._first.harness.monitor.holding(progress, self._deadline):
                return test.conclude(self._known, cause, test.experiment(self._known.context))
        except NotRunnable as reason:
            return f"could not be tried: {reason}"
        except Exception as error:
            exceptions.raise_if_fatal(error)
            return _ours(error)


def _observed(findings: Iterable[Finding]) -> list[Finding]:
    return [each for each in findings if each.source != "launch"]


def _ours(error: Exception) -> str:
    _log.debug("The diagnosis failed.", exc_info=error)
    return f"failed inside Kernelscope, which changes no verdict ({exceptions.in_brief(error)})"
