"""Tries edits, each first on the few programs behind one wrong element, and only then on the whole case."""

import contextlib
import io
import itertools
import time
import warnings
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kernelscope.engine import exceptions
from kernelscope.engine.backends.definitions import Replacements
from kernelscope.engine.localisation import memory_faults
from kernelscope.engine.localisation.suspicion import Suspicion
from kernelscope.engine.localisation.trace import Target, Trace
from kernelscope.engine.repair.edits import Edit, edits_of
from kernelscope.engine.tracing.rerun import Chosen, Outcome, Rerun

_RIGHT_SHARE = 0.3  # of the wrong elements that an edit changes, for it to be tried on the whole case
_CLOSER = 0.3  # of the error, that an edit may leave and still count as progress
_BEST_PARTIALS = 3  # that are tried with a second edit
_SECOND_EDITS = 150  # for each of those
_PAIR_EVERY = 4  # One try in so many is of a pair of edits, while any wait.
_ONE_OUTPUT = 0.3  # The remaining error counts this much if an edit makes one output right throughout.
_MOST_ALIKE = 24  # edits that repeat a partial one at another place
_ALIKE_AMONG = 3000  # edits, in which the same slip is looked for at other places


class Partial(NamedTuple):
    """An edit that makes the case better, though it is no proven fix."""

    left: float  # the share of the error
    edit: Edit
    wrong: int  # elements that are left
    mends: str = ""  # the output that it makes right throughout


class Search:
    def __init__(self, trace: Trace, suspicion: Suspicion) -> None:
        self._trace, self._comparison, self._suspicion = trace, trace.comparison, suspicion
        self._edits = edits_of(trace, suspicion)
        self._pairs: deque[Edit] = deque()  # They take turns with the single edits.
        self._whole = Rerun(trace.subject, trace.tape, None, trace.roundings)
        chosen = sorted(((_programs(trace, each), each) for each in trace.targets), key=lambda each: _cost(each[0]))
        screens = (
            (Rerun(trace.subject, trace.tape, programs, trace.roundings), target)
            for programs, target in chosen
            if programs
        )
        self._screen = next(screens, None)  # the cheapest
        self._distance = self._comparison.distance(self._comparison.baseline)
        self._combined = 0
        self.wrong = self._comparison.count(self._comparison.baseline)
        self.tried = 0
        self.partials: list[Partial] = []
        self.exhausted = not (trace.targets or trace.tape.strays)

    def next_candidate(self, deadline: float) -> Edit | None:
        """Returns the next edit that makes this case right in float64, unless the time or the edits run out."""
        while not self.exhausted and time.monotonic() < deadline:
            self._trace.subject.monitor.tick()
            self._trace.subject.monitor.pause()
            single = None if self._pairs and self.tried % _PAIR_EVERY == 0 else next(self._edits, None)
            if not (single or self._pairs):
                self.exhausted = True
                break
            edit = single or self._pairs.popleft()
            self.tried += 1
            if self._is_candidate(edit, screened=single is not None):
                return edit
        return None

    def _is_candidate(self, edit: Edit, screened: bool) -> bool:
        with _given_up_if_raising():
            replacements = edit.replacements()
            if screened and self._screen and not self._improves(*self._screen, replacements):
                return False
            outcome = self._whole.run(replacements)
            wrong = self._comparison.count(outcome.values)
            left = self._comparison.distance(outcome.values) / self._distance if self._distance else 0.0
            if not outcome.strays and (left < _CLOSER if self._trace.roundings.by_line else not wrong):
                return not self._is_loose(edit)
            self._note_if_partial(edit, outcome, wrong, left)
        return False

    def _is_loose(self, edit: Edit) -> bool:
        """Says whether a size that the edit brings in could as well be half as large, and so is not what was meant."""
        kind = self._trace.probes.kinds.get(edit.changes[0].node)
        if not (
            kind and kind.category == "int" and not kind.shape and all(each.is_substitution for each in edit.changes)
        ):
            return False
        halved = tuple(
            each._replace(splices=tuple(splice._replace(text=f"({splice.text} // 2)") for splice in each.splices))
            for each in edit.changes
        )
        with _given_up_if_raising():
            outcome = self._whole.run(Edit(halved).replacements())
            return not (outcome.strays or self._comparison.count(outcome.values))
        return False

    def _note_if_partial(self, edit: Edit, outcome: Outcome, wrong: int, left: float) -> None:
        comparison, name = self._comparison, self._trace.output
        if outcome.strays > self._trace.tape.strays or not comparison.is_telling(outcome.values):
            return
        if name and wrong < self.wrong and not comparison.wrong_in(outcome.values)[name].any():
            # What is still wrong in the other outputs is another fault.
            self.note_partial(Partial(_ONE_OUTPUT * wrong / self.wrong, edit, wrong, name))
        elif wrong < self.wrong * (1 - _RIGHT_SHARE) or 0 < left < _CLOSER:
            self.note_partial(Partial(min(left, wrong / max(1, self.wrong)), edit, wrong))

    def note_partial(self, partial: Partial) -> None:
        """Ranks an edit and, if it is the best so far, tries it together with others."""
        is_best = not self.partials or partial.left < self.partials[0].left
        self.partials = sorted([*self.partials, partial], key=lambda each: each.left)
        if is_best and len(partial.edit.changes) <= 2 and self._combined < _BEST_PARTIALS:
            self._combined += 1
            others = list(itertools.islice(edits_of(self._trace, self._suspicion), _ALIKE_AMONG))
            added = partial.edit.changes[0].added
            seconds = [each for each in others if added and each.changes[0].added == added][:_MOST_ALIKE]
            if partial.wrong:  # Beside one that leaves nothing wrong here, any harmless edit would seem right.
                seconds = [*(each.edit for each in self.partials[1:]), *seconds, *others[:_SECOND_EDITS]]
            pairs = (partial.edit.together_with(each) for each in seconds)
            self._pairs.extendleft(reversed([each for each in pairs if each]))

    def _improves(self, rerun: Rerun, target: Target, replacements: Replacements) -> bool:
        outcome = rerun.run(replacements)
        comparison, name, index = self._comparison, target.element.output, target.element.index
        values, before = outcome.values[name], comparison.baseline[name]
        if values.shape != before.shape:
            return False
        changed = (values != before) & (values == values)  # A NaN is never an improvement.
        if not changed.any():
            return False
        errors, earlier = (np.minimum(comparison.errors_at(name, each, changed), 1) for each in (values, before))
        was_wrong, is_right = comparison.wrong[name][changed], errors <= comparison.tolerances[name]
        if self._trace.roundings.by_line:
            return bool(errors.sum() < _CLOSER * earlier.sum())
        if changed[index] and comparison.errors_at(name, values, index) <= comparison.tolerances[name]:
            return bool((was_wrong & is_right).sum() >= (~was_wrong & ~is_right).sum())
        is_closer = len(errors) > 8 and errors.sum() < _CLOSER * earlier.sum()
        return bool(is_closer or (was_wrong & is_right).sum() >= max(2, _RIGHT_SHARE * len(errors)))


@contextlib.contextmanager
def _given_up_if_raising() -> Iterator[None]:
    """Drops what an edit raises, prints or warns of, since most edits are broken."""
    try:
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            yield
    except BaseException as error:
        exceptions.raise_if_fatal(error)


def _programs(trace: Trace, target: Target) -> Chosen:
    """Returns the programs behind an element. For one that nothing wrote, any program may be meant to."""
    chosen = target.own.programs()
    for buffer, position in memory_faults.never_written(trace, target):
        near = [
            (step, program)
            for step, program, node in memory_faults.writes_to(trace, buffer)
            if memory_faults.is_masked_out(node, position)
        ]
        for step in (each for each in trace.tape.launches if buffer in each.buffers and each.programs):
            some = [program for each, program in near if each is step] or [
                step.programs[at * (len(step.programs) - 1) // 2] for at in range(3)
            ]
            chosen.setdefault(step, set()).update(each.id for each in some)
    return chosen


def _cost(chosen: Chosen) -> int:
    return sum(each.operations for step, ids in chosen.items() for each in step.programs if each.id in ids)
