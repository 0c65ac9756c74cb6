"""Takes a plan through its steps: the inputs, the reference, its truth and noise, and then each candidate."""

import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import torch
from msgspec.structs import replace

from kernelscope.engine import exceptions
from kernelscope.engine.backends import machine
from kernelscope.engine.blockwise.sizing import Blocks, blocks_for
from kernelscope.engine.blockwise.truth import examine_large_case
from kernelscope.engine.common import time_budget
from kernelscope.engine.common.conversion import Tensors
from kernelscope.engine.common.nested import tensors_by_name
from kernelscope.engine.common.progress import Monitor, reporting_to
from kernelscope.engine.common.tensors import is_plain, working_dtype
from kernelscope.engine.examination import Examination
from kernelscope.engine.execution import kept_inputs, oversize
from kernelscope.engine.execution.candidate import Candidate, run_candidate
from kernelscope.engine.execution.harness import Harness
from kernelscope.engine.execution.other_launches import other_launches
from kernelscope.engine.execution.reference import Reference, run_reference
from kernelscope.engine.float64.given_truth import with_candidates_noise
from kernelscope.engine.float64.kept_truth import KeptTruth, kept
from kernelscope.engine.float64.shadow_memory import OUTSIDE
from kernelscope.engine.float64.truth import Truth, find_truth, run_own_truth
from kernelscope.engine.loading import memory_budget, source_text, user_files
from kernelscope.engine.loading.calls import Calls
from kernelscope.engine.loading.plan import Plan
from kernelscope.engine.run import Run
from kernelscope.schema.case import Case
from kernelscope.schema.errors import ErrorInfo, RunError
from kernelscope.schema.machine import CPU
from kernelscope.schema.report import Environment, Implementation, OutputInfo, RunInfo
from kernelscope.schema.rules import OWN_TRUTH, REFERENCE, TRUTH, in_float64, truth_for
from kernelscope.schema.saved import TensorKey

T = TypeVar("T")
ONLY_TWO_RESULTS = "there are only the two results"
_TRUTH = "Working out the truth and its noise"
_STAGES = 4  # of the progress bar, besides the candidates: the inputs, the reference, the truth and the comparison


@dataclass(frozen=True)
class Execution:
    """A finished run, with what it takes to make its calls again."""

    run: Run
    harness: Harness
    calls: Calls
    operands: Tensors  # the input tensors, and the reference's weights
    raised: list[BaseException]  # by candidates, for a caller in this process whose debugger wants them

    def case_of(self, candidate: str) -> Case:
        """Returns the case as it was run. That of a call inside a model is not the one which the report names."""
        case = self.harness.plan.case
        return case.changed(candidates=(case.candidates[self.run.info.candidates.index(candidate)],))


def execute(plan: Plan, monitor: Monitor, known_errors: Mapping[str, ErrorInfo] | None = None) -> Execution:
    """Runs a plan. `known_errors` names what has already ended an engine on this case, which is not run again."""
    return _Pipeline(plan, monitor, known_errors or {}).execute()


@contextmanager
def running(plan: Plan, monitor: Monitor) -> Iterator[None]:
    """Selects the plan's device, and lets the back ends' hooks reach the monitor."""
    with reporting_to(monitor), nullcontext() if plan.case.device == CPU else torch.cuda.device(plan.device):
        yield


class _Pipeline:
    def __init__(self, plan: Plan, monitor: Monitor, known_errors: Mapping[str, ErrorInfo]) -> None:
        self._plan, self._monitor, self._known_errors = plan, monitor, known_errors
        self._harness = Harness(plan, monitor)
        self._raised: list[BaseException] = []

    def execute(self) -> Execution:
        plan, monitor, harness = self._plan, self._monitor, self._harness
        monitor.stages = len(plan.candidates) + _STAGES
        with running(plan, monitor):
            monitor.begin("Making inputs")
            calls = Calls(plan)
            reference = self._attempt(REFERENCE, partial(self._reference, calls))
            blocks = None if plan.depth == "once" else blocks_for(harness, reference)
            own_truth = {}
            if plan.loaded.op.truth and TRUTH in plan.needed:
                own_truth = self._attempt(OWN_TRUTH, partial(run_own_truth, harness, calls))
            truth, candidates = self._in_blocks(calls, reference, blocks) if blocks else self._whole(calls, reference)
        # From here on only our own code runs, which may have to compile its kernels first.
        monitor.begin("Comparing", timed=False)
        tensors = {TensorKey("values", REFERENCE, key): each for key, each in reference.outputs.items()}
        observed = [reference.observed]
        if isinstance(truth, KeptTruth):
            tensors |= truth.tensors
            observed.append(Implementation(TRUTH, outputs=truth.outputs))
        if own_truth:
            tensors |= {TensorKey("values", OWN_TRUTH, key): each for key, each in own_truth.items()}
            observed.append(Implementation(OWN_TRUTH, outputs=tuple(own_truth)))
        tensors |= {key: each for candidate in candidates for key, each in candidate.tensors.items()}
        operands = harness.contract.weights | tensors_by_name(calls.arguments.inputs)
        operands = {name: each for name, each in operands.items() if is_plain(each)}
        info = self._describe(calls, operands, observed, candidates, truth)
        if plan.depth == "full":
            tensors |= (shown := kept_inputs.kept_inputs(operands))
            info = replace(info, inputs=kept_inputs.described(shown))
        return Execution(Run(info, tensors), harness, calls, operands, self._raised)

    def _whole(self, calls: Calls, reference: Reference) -> tuple[KeptTruth | str, list[Candidate]]:
        plan, harness = self._plan, self._harness
        self._monitor.begin(_TRUTH, timed=False)
        truth = ONLY_TWO_RESULTS if plan.depth == "once" else find_truth(harness, calls, reference)
        if plan.loaded.takes_expected_values and isinstance(truth, Truth) and not truth.first.seen.work.computed:
            truth = with_candidates_noise(harness, calls, reference, truth)
        found = truth if isinstance(truth, str) else kept(truth, reference.outputs)
        return found, [self._candidate(name, calls, reference, truth) for name in plan.candidates]

    def _in_blocks(self, calls: Calls, reference: Reference, blocks: Blocks) -> tuple[KeptTruth | str, list[Candidate]]:
        """The candidates go first, so that their calls need not share the memory with the truth."""
        candidates = {name: self._candidate(name, calls, reference, None) for name in self._plan.candidates}
        finished = {name: each for name, each in candidates.items() if not each.observed.error}
        self._monitor.begin(_TRUTH, timed=False)
        try:
            truth = examine_large_case(self._harness, calls, reference, blocks, finished, self._why_no_float64)
        except Exception as error:
            info = exceptions.describe(error, self._monitor.implementation, self._monitor.last_launch)
            raise RunError(info) from error
        return truth, list(candidates.values())

    def _why_no_float64(self, name: str) -> str | None:
        fatal = self._known_errors.get(in_float64(self._plan.loaded.label(name)))
        return fatal.message.rstrip(".") if fatal else None

    def _attempt(self, label: str, work: Callable[[], T], candidate: str | None = None) -> T:
        """Does one implementation's work, and raises whatever goes wrong as a RunError that names it."""
        self._monitor.begin(f"{'Reading' if self._plan.loaded.saved else 'Running'} {label}", implementation=label)
        try:
            return work()
        except time_budget.TooSlow as slow:
            raise RunError(oversize.refusal(self._plan, self._monitor, candidate, label, slow)) from None
        except BaseException as error:
            if exceptions.is_interrupt(error):
                raise
            memory_budget.note_exception()
            raise RunError(
                exceptions.describe(error, self._monitor.implementation, self._monitor.last_launch)
            ) from error

    def _reference(self, calls: Calls) -> Reference:
        with time_budget.within(time_budget.Budget(self._monitor.time_limit, calls=1)):
            return run_reference(self._harness, calls)

    def _candidate(self, name: str, calls: Calls, reference: Reference, truth: Truth | str | None) -> Candidate:
        """Runs a candidate, and examines it unless the `truth` is yet to be taken."""
        plan, label = self._plan, self._plan.loaded.label(name)

        def work() -> Candidate:
            expected = truth.values if isinstance(truth, Truth) else reference.outputs
            candidate = run_candidate(self._harness, calls, reference, expected, name)
            if plan.depth != "once" and truth is not None:
                Examination(self._harness, calls, name, candidate, reference).run(truth, self._why_no_float64(name))
            # A kernel that cannot be followed must never be launched on a block, so then all launches are listed.
            lists_all = truth is None and plan.case.device != CPU
            if candidate.call and (lists_all or (plan.depth == "full" and self._has_unseen_launches(candidate))):
                seen = candidate.observed.launches
                others = other_launches(
                    self._harness, candidate.call, name, {each.kernel for each in seen}, candidate.compiled
                )
                candidate.observed = replace(candidate.observed, launches=(*seen, *others))
            candidate.call = candidate.call if truth is None else None
            return candidate

        if reason := machine.describe().why_not(plan.loaded.info.candidates[name], plan.case.device):
            error = ErrorInfo("usage", f"{label} cannot run here: {reason}.", implementation=label)
            return Candidate(Implementation(label, error=error))
        if label in self._known_errors:
            return Candidate(Implementation(label, error=self._known_errors[label]))
        try:
            return self._attempt(label, work, name)
        except RunError as failure:
            if failure.info.fatal:
                raise
            self._raised.append(failure.__cause__ or failure)
            return Candidate(Implementation(label, error=failure.info))

    def _has_unseen_launches(self, candidate: Candidate) -> bool:
        observed = candidate.observed
        if candidate.compiled or self._plan.case.device == CPU or not observed.logic:
            return candidate.compiled
        is_outside = observed.logic.reason.endswith(OUTSIDE)
        return candidate.foreign or is_outside or bool(observed.violations and not observed.launches)

    def _describe(
        self,
        calls: Calls,
        operands: Tensors,
        observed: list[Implementation],
        candidates: list[Candidate],
        truth: KeptTruth | str,
    ) -> RunInfo:
        plan, loaded, found = self._plan, self._plan.loaded, machine.describe()
        observed = [*observed, *(each.observed for each in candidates), *_derived_results(candidates)]
        changed = {info.name: info for each in candidates for info in each.changed_inputs}
        device = next(each for each in found.devices if each.id == plan.case.device)
        files = () if loaded.callers_own else (*loaded.info.files, *user_files.files_read())
        return RunInfo(
            id=uuid.uuid4().hex,
            name=loaded.op.name,
            case=plan.case,
            rule=plan.rule,
            published=plan.published,
            baseline=None if plan.depth == "once" else loaded.op.baseline,
            outputs=_with_indices_marked((self._harness.contract.outputs | changed).values(), truth),
            implementations={each.name: each for each in observed},
            environment=Environment(device.name, self._monitor.interpreted, found.versions, calls.flags.as_text()),
            candidates=tuple(map(loaded.label, plan.case.candidates)),
            files=tuple(dict.fromkeys(files)),
            further=plan.further,
            scripted=loaded.scripted,
            input_shapes={name: tuple(each.shape) for name, each in operands.items()},
            sources={} if plan.depth == "verdict" else source_text.of(plan, observed),
            working_dtype=working_dtype(calls.arguments.inputs),
            noise={} if isinstance(truth, str) else truth.noise,
            not_upcast={} if isinstance(truth, str) else truth.not_upcast,
            no_truth=truth if isinstance(truth, str) else None,
        )


def _derived_results(candidates: list[Candidate]) -> Iterator[Implementation]:
    """Yields each candidate's float64 run, and the truths that follow its choices."""
    for candidate in candidates:
        label = candidate.observed.name
        for name in (in_float64(label), truth_for(label), truth_for(in_float64(label))):
            if outputs := tuple(
                key for key in candidate.outputs if TensorKey("values", name, key) in candidate.tensors
            ):
                yield Implementation(name, outputs=outputs)


def _with_indices_marked(outputs: Iterable[OutputInfo], truth: KeptTruth | str) -> tuple[OutputInfo, ...]:
    """Wide integers are indices, unless they may be sums of products, or rounded values."""
    work = None if isinstance(truth, str) else truth.work
    if work is None or ("selection" not in work.choices and (work.matmuls or "rounding" in work.choices)):
        return tuple(outputs)
    return tuple(replace(each, indices=each.dtype in ("int32", "int64")) for each in outputs)
