"""Holds an edit to other sizes, and then to the whole check on fresh inputs, in the real dtype and on large values."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property

from kernelscope.engine import exceptions
from kernelscope.engine.backends import recorder
from kernelscope.engine.backends.definitions import Replacements
from kernelscope.engine.common.progress import Stopped
from kernelscope.engine.common.tensors import copy_inputs
from kernelscope.engine.loading import other_inputs, variants
from kernelscope.engine.loading.call import Arguments
from kernelscope.engine.loading.plan import Plan
from kernelscope.engine.loading.resizing import resized
from kernelscope.engine.loading.shrinking import current_lengths
from kernelscope.engine.localisation.trace import Trace
from kernelscope.engine.pipeline import execute
from kernelscope.engine.tracing.comparison import Comparison
from kernelscope.engine.tracing.rerun import Rerun
from kernelscope.engine.tracing.subject import Subject
from kernelscope.engine.verdict.judge import judge_candidate
from kernelscope.schema.formatting import some
from kernelscope.schema.report import Judgement

_MOST_SIZES = 10
_MOST_SECONDS = 3.0  # that the programs of one other case may take


class Refuted(Exception):
    """Says what an edit has failed."""


class Proof:
    def __init__(self, trace: Trace) -> None:
        self._trace, self._subject, self._plan = trace, trace.subject, trace.subject.plan
        self._at = cache(self._at_size)
        self._decisive: list[str] = []  # sizes that have refuted an edit, and are tried first

    def prove(self, replacements: Replacements) -> tuple[str, ...]:
        """Returns what the edit has passed, in words, or raises Refuted."""
        passed = {}
        for name in dict.fromkeys([*self._decisive, *self._lengths[0]][:_MOST_SIZES]):
            if found := self._at(name):
                if not self._is_right(found[0], replacements):
                    self._decisive.append(name)
                    raise Refuted(f"it is wrong at {found[1]}")
                passed[found[1]] = found[0]
        if not (fresh := self._fresh):
            raise Refuted("there are no other inputs to try it on")
        if self._lengths[0] and not passed:
            raise Refuted("the case runs at no other size")
        dtype = self._require_pass(fresh, replacements, "on fresh inputs")
        proven = [f"the whole check on fresh inputs, in {dtype}" if dtype else "the whole check on fresh inputs"]
        if passed:
            size = min(passed, key=lambda each: passed[each].seconds)
            self._require_pass(passed[size], replacements, f"at {size}")
            proven.append(f"the whole check at {size}")
        if (large := self._large) and self._survives(large, replacements):
            proven.append("large values")
        if len(passed) > 1 and not self._trace.roundings.by_line:
            proven.append(f"float64 at {some([each for each in passed if each != size], _MOST_SIZES)}")
        return tuple(proven)

    @cached_property
    def _lengths(self) -> tuple[dict[str, int], Arguments]:
        return current_lengths(self._plan)

    def _at_size(self, name: str) -> tuple[Subject, str] | None:
        """Returns the case with one size doubled or, where the code refuses that, halved."""
        old, arguments = self._lengths
        for length in (2 * old[name], old[name] // 2):
            if name in self._plan.sizes and not self._plan.loaded.info.accepts({**self._plan.sizes, name: length}):
                continue
            # Inputs that are cut may hold indices past their new ends.
            if (length > old[name] or name in self._plan.sizes) and (
                subject := self._variant(lambda length=length: resized(self._plan, arguments, old, {name: length}))
            ):
                return subject, f"{name}={length}" if name in self._plan.sizes else f"{name} of length {length}"
        return None

    @cached_property
    def _fresh(self) -> Subject | None:
        plan, arguments = self._plan, self._subject.calls.arguments
        if not (plan.arguments or plan.loaded.callers_own or plan.case.inputs):
            return self._variant(lambda: replace(plan, case=plan.case.changed(seed=other_inputs.next_seed(plan))))
        inputs = other_inputs.perturbed(arguments.inputs)
        return self._variant(lambda: replace(plan, arguments=arguments._replace(inputs=inputs))) if inputs else None

    @cached_property
    def _large(self) -> Subject | None:
        arguments = self._subject.calls.arguments
        inputs = copy_inputs(arguments.inputs)
        if not variants.redraw(inputs, "large", other_inputs.next_seed(self._plan)):
            return None
        return self._variant(lambda: replace(self._plan, arguments=arguments._replace(inputs=inputs)))

    def _variant(self, plan: Callable[[], Plan]) -> Subject | None:
        """Returns None for a case that the reference, or the candidate as it stands, does not run."""
        try:
            subject = Subject(plan(), self._subject.monitor, self._subject.kept_inputs)
            subject.survey(_MOST_SECONDS)
        except Stopped:
            raise
        except BaseException as error:
            exceptions.raise_if_fatal(error)
            return None
        return subject

    def _is_right(self, subject: Subject, replacements: Replacements) -> bool:
        """Runs the edit on virtual memory, which also shows that the real launch will stay within its tensors."""
        try:
            outcome = Rerun(subject, subject.baseline, None).run(replacements)
        except Stopped:
            raise
        except BaseException as error:
            exceptions.raise_if_fatal(error)
            return False
        comparison = Comparison(subject, self._trace.comparison.truth, least=self._trace.comparison.tolerances)
        return not outcome.strays and (self._trace.roundings.by_line or not comparison.count(outcome.values))

    def _require_pass(self, subject: Subject, replacements: Replacements, where: str) -> str | None:
        """Returns the dtype in which it passed."""
        if not self._is_right(subject, replacements):
            raise Refuted(f"it is wrong {where}")
        judgement, dtype = whole_check(subject, replacements)
        if judgement.verdict != "pass":
            raise Refuted(f"it does not pass the whole check {where}")
        return dtype

    def _survives(self, subject: Subject, replacements: Replacements) -> bool:
        """Refutes an edit that overflows, as one does that drops a softmax's maximum. Other failures prove nothing."""
        if not self._is_right(subject, replacements):
            raise Refuted("it is wrong on large values")
        judgement, _ = whole_check(subject, replacements)
        if any(each.metrics.nonfinite_mismatched for each in judgement.checks if each.failed):
            raise Refuted("it overflows on large values")
        return judgement.verdict == "pass"


def whole_check(subject: Subject, replacements: Replacements) -> tuple[Judgement, str | None]:
    """Returns the verdict of a real run, and its dtype."""
    with recorder.editing(replacements), subject.replaced(replacements):
        run = execute(subject.plan, subject.monitor).run
    return judge_candidate(run, None, run.info.candidates[0]), run.info.working_dtype
