"""Examines one candidate block by block. Its results are always those of its call on the whole case."""

import copy
from contextlib import nullcontext
from dataclasses import replace as replace_fields
from typing import NamedTuple

import torch
from msgspec.structs import replace

from kernelscope.engine import exceptions
from kernelscope.engine.backends.interpretation import InterpretedLaunch
from kernelscope.engine.backends.recorder import LaunchRecorder, recording
from kernelscope.engine.blockwise.splitting import Split, agrees, makes_choices
from kernelscope.engine.common.conversion import Tensors, comparable
from kernelscope.engine.common.tensors import same_bits, working_dtype
from kernelscope.engine.examination import Examination
from kernelscope.engine.execution.candidate import Candidate
from kernelscope.engine.execution.guards.indices import CheckedIndices
from kernelscope.engine.execution.guards.memory import GuardedMemory
from kernelscope.engine.execution.harness import Harness
from kernelscope.engine.execution.reference import Reference
from kernelscope.engine.float64.candidate_truth import CandidateTruth
from kernelscope.engine.float64.shadow_memory import OUTSIDE
from kernelscope.engine.float64.truth import Truth
from kernelscope.engine.loading.call import Call
from kernelscope.engine.loading.calls import Calls
from kernelscope.schema.launches import chosen_configs
from kernelscope.schema.report import Implementation, Logic
from kernelscope.schema.rules import in_float64, truth_for
from kernelscope.schema.saved import TensorKey

_FIXED_SIZE = "the case is too large to run whole in float64, and its launches do not follow the size of a block"
_OTHER_RESULT = "the case is too large to run whole in float64, and on a block alone it gives another result"
_NOT_NEEDED = "its result is well within rounding"


class _Launch(NamedTuple):
    function: object
    grid: tuple[int, ...]
    scalars: str
    shapes: tuple[torch.Size, ...]


class BlockExamination:
    def __init__(self, harness: Harness, split: Split, name: str, candidate: Candidate, no_float64: str | None) -> None:
        """`no_float64` is why the candidate is not to be run in float64, if that is known already."""
        self._harness, self._split, self._name, self.candidate = harness, split, name, candidate
        is_outside = candidate.foreign or any(map(candidate.observed.launches_in, ("CUDA C++", "other")))
        self._no_float64 = no_float64 or (OUTSIDE if is_outside else None)
        self._seen: list[Implementation] = []  # one for each block that was run in float64
        self._unchecked: list[str] = []
        self._follows_size = False
        self.needs_whole = False  # It is set once a run on a block is found to be no evidence of the logic.

    @property
    def float64_runs(self) -> int:
        return sum(bool(each.logic and each.logic.state != "unknown") for each in self._seen)

    def examine(self, calls: Calls, reference: Reference, truth: Truth, outputs: Tensors, is_end: bool) -> Candidate:
        """Runs in float64 the blocks at both ends, those with a large error, and all that follow a fault in logic."""
        observed = self.candidate.observed
        block, logic = Candidate(observed, outputs), self._logic()
        is_strained = _is_strained(truth, outputs, reference.outputs)
        is_due = is_end or logic.state == "differs" or is_strained
        skipped = self._no_float64 or (None if is_due else _NOT_NEEDED)
        # A large error must recur on the block alone, or a float64 run without it would pass it off as rounding.
        strictly = is_strained and not skipped and not self._is_explained_by_choices(truth, outputs, reference.outputs)
        # Compiled code goes into float64 in its plain form, and must not be compiled again for the size of a block.
        with torch.compiler.set_stance("force_eager") if self.candidate.compiled else nullcontext():
            if not skipped and (skipped := self._why_not_alone(calls, reference, outputs, strictly)):
                self._no_float64, self.needs_whole = skipped, True
        harness = self._harness
        if logic.losses or logic.honest_loss:  # The search for their line takes seconds, and once is enough.
            harness = copy.copy(harness)
            harness.plan = replace_fields(harness.plan, depth="verdict")
        Examination(harness, calls, self._name, block, reference).run(truth, skipped)
        _with_references_choices(block, reference.outputs, truth)
        self._unchecked += block.observed.unchecked
        if skipped != _NOT_NEEDED:
            self._seen.append(block.observed)
        if not (block.observed.logic and block.observed.logic.state == "differs"):  # Only a wrong run is shown.
            unneeded = in_float64(observed.name), truth_for(in_float64(observed.name))
            block.tensors = {key: each for key, each in block.tensors.items() if key.implementation not in unneeded}
        return block

    def finish(self) -> None:
        """Notes what the blocks have shown, once the candidate has its tensors."""
        candidate, logic = self.candidate, self._logic()
        # A race within a block says nothing of the whole, which the guards have seen.
        lost = [each for seen in self._seen for each in seen.findings if each.source == "float64"]
        ties = {
            str(key.output): int(each.count_nonzero()) for key, each in candidate.tensors.items() if key.role == "ties"
        }
        candidate.observed = replace(
            candidate.observed,
            logic=logic,
            findings=(*candidate.observed.findings, *(lost[:1] if logic.state == "same" else ())),
            ties=ties,
            unchecked=tuple(dict.fromkeys(self._unchecked)),
        )

    def _logic(self) -> Logic:
        found = [each.logic for each in self._seen if each.logic]
        if differing := [each for each in found if each.state == "differs"]:
            worst = max(differing, key=lambda each: float("inf") if each.difference is None else each.difference)
            return replace(worst, differing=tuple(dict.fromkeys(name for each in differing for name in each.differing)))
        if not found or (unknown := [each for each in found if each.state == "unknown"]):
            return unknown[0] if found else Logic("unknown")
        losses = {loss.output: loss for each in reversed(found) for loss in each.losses}
        honest = next((each.honest_loss for each in found if each.honest_loss), None)
        return replace(found[0], losses=tuple(losses.values()), honest_loss=honest)

    def _is_explained_by_choices(self, truth: Truth, outputs: Tensors, reference: Tensors) -> bool:
        """Says whether a large error comes only of open choices, which a block alone may make otherwise."""
        if not makes_choices(truth):
            return False
        own = CandidateTruth(self._harness, truth, outputs, reference)
        own.allow_16_bits(is_right=True)
        return not _is_strained(own.truth, outputs, reference | own.resolved.values)

    def _why_not_alone(self, calls: Calls, reference: Reference, outputs: Tensors, strictly: bool) -> str | None:
        """A float64 run of a block is evidence only if the candidate computes that block as it does in the whole."""
        harness, observed, whole = self._harness, self.candidate.observed, self.candidate.call
        assert whole
        title = in_float64(observed.name)
        harness.monitor.note(f"Running {title}", implementation=title)
        configs = chosen_configs(observed.launches) or harness.plan.configs
        whole = replace_fields(whole, state=replace_fields(whole.state, configs=configs))
        guard, recorder = GuardedMemory(0, 0), LaunchRecorder(full_precision=harness.plan.full_precision)
        try:
            # A kernel that takes its size from a constant, or from another input, would run far past a block.
            if (observed.launches or self.candidate.compiled) and not self._follows_size:
                before, after = map(self._launches, (whole, whole.with_inputs(calls.arguments.inputs)))
                told_apart = 2 if self._split.is_ambiguous(whole.inputs) else 3  # by the grid, or by the scalars too
                known, alike = set(before), {each[:told_apart] for each in before}
                if any(each not in known and each[:told_apart] in alike for each in after):
                    return _FIXED_SIZE
                self._follows_size = True
            call = whole.with_inputs(guard.inputs(calls.arguments.inputs))
            alone = harness.run_in_place(call, recording(recorder), guard, CheckedIndices())
        except Exception as error:
            exceptions.raise_if_fatal(error)
            return (
                f"the case is too large to run whole in float64, and on a block it raised {exceptions.in_brief(error)}"
            )
        alone = {name: comparable(each, harness.device) for name, each in alone.items()}
        is_alike = agrees(outputs, alone, reference.padding, working_dtype(calls.arguments.inputs), strictly)
        return None if is_alike and not (recorder.findings or guard.findings()) else _OTHER_RESULT

    def _launches(self, call: Call) -> list[_Launch]:
        """Returns a call's launches, which are not made."""
        found: list[_Launch] = []

        def note(launch: InterpretedLaunch) -> None:
            found.append(
                _Launch(launch.function, launch.grid, launch.scalars, tuple(each.shape for each in launch.tensors))
            )

        self._harness.run(call, recording(LaunchRecorder(catch=note)), CheckedIndices())
        return found


def _with_references_choices(block: Candidate, reference: Tensors, truth: Truth) -> None:
    """Where a discrete result is the reference's, that is its truth, though another block may have ties."""
    for name, each in block.outputs.items():
        is_discrete = not each.is_floating_point() or (name in truth.info and truth.info[name].discrete)
        if is_discrete and same_bits(each, reference[name]) and (each.double() != truth.values[name].double()).any():
            block.tensors.setdefault(TensorKey("values", truth_for(block.observed.name), name), each)


def _is_strained(truth: Truth, outputs: Tensors, reference: Tensors) -> bool:
    noise = truth.noise | truth.noise_in_dtypes_of(outputs, reference)
    return any(
        truth.is_strained(name, each, noise[name] * truth.info[name].slack)
        if name in noise
        else not (each == reference[name]).all()
        for name, each in outputs.items()
    )
