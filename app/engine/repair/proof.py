"""Holds an edit to other sizes, and then to the whole check on fresh inputs, in the real dtype and on large values."""

import time
from functools import cached_property
from typing import Any

import numpy as np
import torch

from kernelscope.engine import exceptions
from kernelscope.engine.backends import recorder
from kernelscope.engine.backends.definitions import Replacements
from kernelscope.engine.backends.shadow_launch import Roundings
from kernelscope.engine.localisation.trace import Trace
from kernelscope.engine.pipeline import execute
from kernelscope.engine.repair.other_cases import OtherCases, Resizing
from kernelscope.engine.tracing.comparison import Comparison
from kernelscope.engine.tracing.rerun import Outcome, Rerun
from kernelscope.engine.tracing.subject import Subject
from kernelscope.engine.verdict.judge import judge_candidate
from kernelscope.schema.formatting import some
from kernelscope.schema.report import Judgement

_FURTHER_SECONDS = 4.0  # for sizes beyond the doubled ones
_LESS_STABLE = 30  # times the rounding error of the old code and of the reference


class Refuted(Exception):
    """Says what an edit has failed."""


class Proof:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._decisive: list[Resizing] = []  # sizes that have refuted an edit, and are tried first

    @cached_property
    def _others(self) -> OtherCases:
        return OtherCases(self._trace.subject)

    def prove(self, replacements: Replacements) -> tuple[str, ...]:
        """Returns what the edit has passed, in words, or raises Refuted."""
        others, passed = self._others, self._sizes_passed(replacements)
        # Inputs that no seed changes, such as a range, may still come with other weights and at other sizes.
        if not (own_size := others.fresh or others.reseeded):
            raise Refuted("there are no other inputs to prove it on")
        if others.doubled() and not passed:
            raise Refuted("there is no other size to prove it at")
        if others.large:
            self._require_finite(others.large, replacements)
        if others.large_mean:
            self._require_stable(others.large_mean, replacements)
        if others.unnormalised:
            self._require_general(others.unnormalised, replacements)
        nearby = self._neighbours_passed(replacements)
        inputs = "on fresh inputs" if others.fresh else "on the same inputs"
        dtype = self._require_pass(own_size, replacements, inputs)
        proven = [f"the whole check {inputs}" + (f", in {dtype}" if dtype else "")]
        if others.fresh and others.keeps_integers:
            proven[0] += ", with the same integers"
        if passed:
            size, subject = next(iter(passed.items()))
            self._require_pass(subject, replacements, f"at {others.describe(size)}")
            proven.append(f"the whole check at {others.describe(size)}")
        if others.large:
            proven.append("large values, with no new overflow")
        if len(passed) > 1 and not self._trace.roundings.by_line:
            names = ", ".join(dict.fromkeys(each.name for each in passed))
            proven.append(f"float64 at {len(passed)} other sizes, of {names}")
        if nearby and not self._trace.roundings.by_line:
            proven.append(f"float64 with {some(nearby)}")
        return tuple(proven)

    def _neighbours_passed(self, replacements: Replacements) -> list[str]:
        """Returns the other flags and integers with which the edit is right.

        They may be invalid, so they refute it only where it spoils a right result, or leaves the fault as it was.
        """
        passed, others = [], self._others
        for name, subject in (others.other_flags | others.other_integers).items():
            comparison, outcome = self._in_float64(subject, replacements)
            if self._is_right(comparison, outcome):
                passed.append(name)
            elif _was_right(subject, comparison) or (name in others.other_integers and _remains(comparison, outcome)):
                raise Refuted(f"it is wrong with {name}")
        return passed

    def _sizes_passed(self, replacements: Replacements) -> dict[Resizing, Subject]:
        """Returns the sizes at which the edit is right, first the quickest of those at which the candidate fails."""
        # Only a kernel may need multiples of its tile, so an edit of host code must be right at every size.
        is_strict = not all(self._trace.sources.functions[each].is_kernel for each in replacements)
        ragged = (each for each in self._others.further() if each.is_ragged)
        needed, deadline = [*self._decisive, *self._others.doubled(), *ragged], None
        passed: dict[Resizing, tuple[bool, Subject]] = {}
        for size in dict.fromkeys([*needed, *self._others.further()]):
            if size not in needed:
                deadline = deadline or time.monotonic() + _FURTHER_SECONDS
                if passed and (self._trace.roundings.by_line or time.monotonic() > deadline):
                    break
            self._trace.subject.monitor.pause()
            if not (subject := self._others.at(size)):
                continue
            comparison, outcome = self._in_float64(subject, replacements)
            was_right = _was_right(subject, comparison)
            if self._is_right(comparison, outcome):
                passed[size] = was_right, subject
            elif was_right or is_strict or not size.is_ragged or _is_worse(subject, comparison, outcome):
                self._decisive.append(size)
                raise Refuted(f"it is wrong at {self._others.describe(size)}")
        return {
            size: passed[size][1]
            for size in sorted(passed, key=lambda each: (passed[each][0], passed[each][1].seconds))
        }

    def _in_float64(self, subject: Subject, replacements: Replacements) -> tuple[Comparison, Outcome | None]:
        """Runs the edit on virtual memory, which also shows whether a real launch would stay within its tensors."""
        comparison = self._trace.comparison.for_variant(subject)
        try:
            return comparison, Rerun(subject, subject.baseline, None).run(replacements)
        except BaseException as error:
            exceptions.raise_if_fatal(error)
            return comparison, None

    def _is_right(self, comparison: Comparison, outcome: Outcome | None) -> bool:
        if outcome is None or outcome.strays:
            return False
        return self._trace.roundings.by_line or not comparison.count(outcome.values)

    def _require_pass(self, subject: Subject, replacements: Replacements, where: str) -> str | None:
        """Returns the dtype in which it passed."""
        if not self._is_right(*self._in_float64(subject, replacements)):
            raise Refuted(f"it is wrong {where}")
        judgement, dtype = _whole_check(subject, replacements)
        if judgement.verdict != "pass":
            raise Refuted(f"it does not pass the whole check {where}")
        return dtype

    def _require_general(self, subject: Subject, replacements: Replacements) -> None:
        """Refutes an edit that relies on weights that sum to one, unless the old code is seen to rely on that too."""
        comparison, outcome = self._in_float64(subject, replacements)
        known = self._trace.comparison
        relies = comparison.count(comparison.baseline) > known.count(known.baseline)
        if not (relies or self._is_right(comparison, outcome)):
            raise Refuted("it is wrong on inputs that are not normalised")

    def _require_stable(self, subject: Subject, replacements: Replacements) -> None:
        """Refutes an edit that is algebraically right but cancels, such as summing x·(x − mean) for a variance."""
        try:
            exact, rounded = (
                [Rerun(subject, subject.baseline, None, how).run(edit).values for edit in ({}, replacements)]
                for how in (Roundings(), Roundings(everything=True))
            )
        except BaseException as error:
            exceptions.raise_if_fatal(error)
            return  # The kernel need not take such inputs.
        for name, expected in subject.reference.outputs.items():
            if expected.is_floating_point() and all(
                name in each and each[name].shape == expected.shape for each in (*exact, *rounded)
            ):
                before, after = (_error(real[name], wide[name]) for real, wide in zip(rounded, exact, strict=True))
                references = _error(expected.double().cpu().numpy(), exact[1][name])
                if after > _LESS_STABLE * max(before, references, torch.finfo(expected.dtype).eps):
                    raise Refuted("it loses precision on values with a large mean")

    def _require_finite(self, subject: Subject, replacements: Replacements) -> None:
        """Refutes an edit that brings an overflow in, as one does that drops a softmax's maximum."""
        if not self._is_right(*self._in_float64(subject, replacements)):
            raise Refuted("it is wrong on large values")
        rerun = Rerun(subject, subject.baseline, None, Roundings(everything=True))
        try:
            runs = rerun.run({}).values, rerun.run(replacements).values
        except BaseException as error:
            exceptions.raise_if_fatal(error)
            raise Refuted("it does not run on large values") from None
        for name, expected in subject.reference.outputs.items():
            finite = expected.double().isfinite().cpu().numpy()
            if all(name in each and each[name].shape == finite.shape for each in runs):
                before, after = ((finite & ~np.isfinite(each[name])).sum() for each in runs)
                if after > before:
                    raise Refuted("it overflows on large values")


def _error(values: Any, exact: Any) -> float:
    """Returns the RMS error over the RMS of the exact values, where those are finite."""
    with np.errstate(all="ignore"):
        values, exact = (np.asarray(each, np.float64)[np.isfinite(exact)] for each in (values, exact))
        error = np.linalg.norm(values - exact)
        return float(np.nan_to_num(error / np.linalg.norm(exact), nan=np.inf)) if error else 0.0


def _was_right(subject: Subject, comparison: Comparison) -> bool:
    return not (subject.baseline.strays or comparison.count(comparison.baseline))


def _remains(comparison: Comparison, outcome: Outcome | None) -> bool:
    """Says whether each element that is still wrong has the old code's value. Zeros are mostly just unwritten."""
    if outcome is None or outcome.strays:
        return False
    wrong = {name: each for name, each in comparison.wrong_in(outcome.values).items() if each.any()}
    if any(name not in outcome.values or outcome.values[name].shape != each.shape for name, each in wrong.items()):
        return False
    pairs = [(outcome.values[name][each], comparison.baseline[name][each]) for name, each in wrong.items()]
    return all(new.any() and (new == old).all() for new, old in pairs)


def _is_worse(subject: Subject, comparison: Comparison, outcome: Outcome | None) -> bool:
    """Says whether an edit has brought a fault of its own, at a size at which the candidate was wrong anyway."""
    if outcome is None or outcome.strays > subject.baseline.strays:
        return True
    return any((wrong & ~comparison.wrong[name]).any() for name, wrong in comparison.wrong_in(outcome.values).items())


def _whole_check(subject: Subject, replacements: Replacements) -> tuple[Judgement, str | None]:
    """Returns the verdict of a real run, and its dtype."""
    with recorder.editing(replacements), subject.replaced(replacements):
        run = execute(subject.plan, subject.monitor).run
    return judge_candidate(run, None, run.info.candidates[0]), run.info.working_dtype
