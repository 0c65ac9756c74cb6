"""Takes a failing candidate through the experiments, from the roots to the symptoms, until one confirms a cause."""

import time
from collections.abc import Callable
from typing import TypeVar

from msgspec.structs import replace

from kernelscope.engine.inputs import main_dtype
from kernelscope.engine.progress import OutOfTime, Stopped
from kernelscope.engine.run import Run
from kernelscope.engine.runner import Runner
from kernelscope.engine.why import aligning, dependence, evidence, geometry, imitating, narrowing, patterns, vanishing
from kernelscope.engine.why.lab import Lab, Refused
from kernelscope.model.faults import STOPPED
from kernelscope.model.findings import OTHER, OUT_OF_TIME, Diagnosis, Experiment, Finding
from kernelscope.model.progress import Progress

T = TypeVar("T")
_EXPECTED = 9  # experiments, for the progress bar


def investigate(
    runner: Runner, run: Run, candidate: str, budget: float, fatal: tuple[Experiment, ...] = ()
) -> Diagnosis:
    """`fatal` are experiments that have ended an engine, and are left out. A stop keeps what was found."""
    inquiry = _Inquiry(Lab(runner, run, candidate), time.monotonic() + budget, fatal)
    try:
        inquiry.proceed()
    except Stopped as stop:
        return inquiry.so_far(OUT_OF_TIME if isinstance(stop, OutOfTime) else STOPPED.message)
    return inquiry.so_far()


class _Inquiry:
    def __init__(self, lab: Lab, deadline: float, fatal: tuple[Experiment, ...]) -> None:
        self._first = self._lab = lab  # the second may move on to fp32, where patterns are sharper
        self._deadline, self._fatal, self._done = deadline, {each.name for each in fatal}, list(fatal)
        side = lab.side
        self._guards = [*side.findings, *(each for each in side.suspicions if each.confirmed)]
        self._found = [each for each in side.causes if not self._is_guards(each)]
        if lab.runner.thorough:
            order = ", and the programs in reverse order" * lab.run.info.environment.interpreted
            same = all(each.cause not in ("race", "unwritten", "out-of-bounds") for each in self._guards)
            self._done.insert(0, Experiment(f"Another memory fill{order}", "no change" if same else "see the findings"))

    def so_far(self, unfinished: str | None = None) -> Diagnosis:
        lab = self._first
        if lab.judgement.verdict != "fail":
            return Diagnosis((), tuple(self._done), "It passed when it was run again.")
        found = self._guards + self._found or ([evidence.unknown(lab.clue)] if lab.clue else [])
        return Diagnosis(evidence.finished(lab.run, lab.side, lab.judgement, found), tuple(self._done), unfinished)

    def proceed(self) -> None:
        lab, causes = self._lab, {each.cause for each in self._guards}
        if lab.judgement.verdict != "fail" or OTHER in causes:
            return
        if vanishing.strided_inputs(lab) and self._confirms("Contiguous inputs", vanishing.contiguous_inputs, "stride"):
            return
        if lab.clue and geometry.cliff(lab.clue) and self._confirms("Fewer than 2^31 elements", vanishing.below_int32):
            return
        ragged = causes & {"unwritten", "out-of-bounds"} and "race" not in causes
        if ragged and self._confirms("Aligned sizes", aligning.aligned_sizes, "tail") and "out-of-bounds" in causes:
            stray = next(each for each in self._guards if each.cause == "out-of-bounds")
            told = replace(stray, summary=f"{stray.summary} {self._found.pop().summary}")  # one fault, not two
            self._guards[self._guards.index(stray)] = told
        if lab.clue and not causes - {"input-mutated"} and (self._settled() or not self._narrow_is_the_cause()):
            self._follow_values()

    def _narrow_is_the_cause(self) -> bool:
        """Overflow and TF32, which hide other patterns. Also moves on to fp32 if the fault is still there."""
        lab, clue = self._lab, self._lab.clue
        assert clue
        if clue.collapsed and self._confirms("Smaller inputs", vanishing.smaller_inputs, "overflow"):
            return True
        if lab.side.tf32 and self._confirms("TF32 off", vanishing.without_tf32):
            return True
        working = main_dtype(lab.operands)
        if working and working.itemsize == 2 and "fp32" in lab.runner.loaded.info.dtypes:
            wide = self._try("In fp32", vanishing.in_fp32, lambda wide: "gone" if lab.is_cured_in(wide) else "stays")
            if wide and lab.is_cured_in(wide):
                lost = clue.collapsed or clue.size > 0.5
                what = "16 bits cannot hold something inside." if lost else evidence.precision_text(clue)
                self._found = [Finding("overflow" if lost else "precision", f"{what} The error is gone in fp32.", True)]
                return True
            if wide and wide.clue and wide.judgement.verdict == "fail" and not wide.side.findings:
                self._lab = wide
                # The region stays that of the run which is shown.
                sharper = [replace(each, region=None) for each in wide.side.causes]
                self._found = sharper if not self._settled() else self._found
        return False

    def _follow_values(self) -> None:
        clue = self._lab.clue
        assert clue
        if not self._settled():
            small = clue.actual.is_floating_point() and clue.size < evidence.COARSEST_ROUNDING
            steps: list[tuple[str, Callable[[Lab], Finding | None], str | None]] = [
                ("The reference with an input left out or misread", imitating.changed_inputs, None),
                ("The reference under TF32, or with a narrow part", narrowing.narrow_reference, None),
                ("The reference with an input scaled", imitating.scaled_inputs, None),
                ("Aligned sizes", aligning.aligned_sizes, "tail"),
                ("The reference with a wrong offset or stride", imitating.wrong_offsets, None),
                ("What one element depends on", dependence.hidden_dependence, None),
                ("One input disturbed at a time", dependence.ignored_inputs, None),
            ]
            if imitating.integers(self._lab):  # after the masks, which they may be the lengths of
                steps.insert(-1, ("The reference with other integers", imitating.changed_integers, None))
            if any(each.cause == "tail" for each in self._found):
                steps.insert(0, steps.pop(3))
            elif any(each.cause == "scale" for each in self._found):  # a norm would take that for a change of epsilon
                del steps[2]
            if not any(self._confirms(*step) for step in steps):
                self._weigh_guesses(small)
                return
        # A wrong factor, or a lost input, may itself come from a partial tile.
        scales = [each for each in self._found if each.cause == "scale"]
        in_tail = any(each.cause == "tail" and not each.confirmed for each in self._found)
        if (scales or in_tail) and self._confirms("Aligned sizes", aligning.aligned_sizes, "tail") and not in_tail:
            self._found += scales

    def _weigh_guesses(self, small: bool) -> None:
        lab, clue = self._lab, self._lab.clue
        assert clue
        outcome = {True: "the error is a new one, as rounding's is", False: "the error stays as it was"}
        redrawn = self._try("Nearby inputs", dependence.is_redrawn, outcome.__getitem__) if small else False
        if redrawn:
            self._found = [Finding("precision", f"{evidence.precision_text(clue)} For nearby inputs it is new.")]
        elif redrawn is not None:
            self._found = [each for each in self._found if each.cause not in ("precision", OTHER)]
            loose = patterns.loose_pattern(clue)
            if loose and loose.cause == "scale":  # nothing deeper was found, and it does reproduce the result
                self._found = [replace(loose, confirmed=True, region=None)]
            elif small and not self._found:
                steady = " The error stays the same for nearby inputs, so a formula or a constant differs."
                self._found = [replace(evidence.unknown(lab.clue or clue, steady), region=None)]

    def _settled(self) -> bool:
        return any(each.confirmed for each in self._found)

    def _is_guards(self, finding: Finding) -> bool:
        """Or the note on TF32, which is added at the end in any case."""
        return any(finding.summary == each.summary for each in (*self._guards, *self._first.side.suspicions))

    def _confirms(self, name: str, experiment: Callable[[Lab], Finding | None], tests: str | None = None) -> bool:
        """What it finds replaces the rest, which are its symptoms. Otherwise a guess at what it `tests` is dropped."""
        ran = self._try(name, lambda lab: [experiment(lab)], lambda found: _outcome(found[0]))
        if ran and ran[0]:
            self._found = [ran[0]]
        elif ran:
            self._found = [each for each in self._found if each.confirmed or each.cause != tests]
        return bool(ran and ran[0])

    def _try(self, name: str, experiment: Callable[[Lab], T], outcome: Callable[[T], str]) -> T | None:
        if name in self._fatal:
            return None
        progress = Progress(name, min(1.0, len(self._done) / _EXPECTED), diagnosis=replace(self.so_far(), running=name))
        try:
            with self._lab.runner.monitor.holding(progress, self._deadline):
                result = experiment(self._lab)
        except Refused as refusal:
            self._done.append(Experiment(name, f"could not be tried: {refusal}"))
            return None
        self._done.append(Experiment(name, outcome(result)))
        return result


def _outcome(finding: Finding | None) -> str:
    return f"confirms {finding.cause}" if finding else "explains nothing"
