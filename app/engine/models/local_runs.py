"""Runs the reference, and at each call of a module lets the candidate's module make the same call."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from kernelscope.engine import exceptions
from kernelscope.engine.common.progress import Monitor
from kernelscope.engine.common.templates import Template
from kernelscope.engine.isolation.torch_flags import TorchFlags, generators_restored
from kernelscope.engine.models import sketches, thresholds
from kernelscope.engine.models.intercepting import handled_by, is_within
from kernelscope.engine.models.module_calls import Models, ModuleCall
from kernelscope.engine.models.own_runs import OwnRun
from kernelscope.engine.models.replaying import Ended, Replayer
from kernelscope.engine.models.screening import FrozenCall, Limits, Screened, screen
from kernelscope.engine.pipeline import execute
from kernelscope.engine.verdict.judge import judge_candidate
from kernelscope.schema.case import Case
from kernelscope.schema.errors import RunError
from kernelscope.schema.models import OPTIMIZER, CallId, LogicState, ModuleVerdict


@dataclass
class ModuleResult:
    verdict: ModuleVerdict = "pass"
    summary: str = ""
    first_wrong: CallId | None = None
    kernels: dict[str, None] = field(default_factory=dict)
    logic: LogicState = "same"
    is_checked: bool = False
    skips: bool = False  # It has the reference's code, and has given the reference's bits.


class LocalRun(Replayer):
    def __init__(self, models: Models, own: tuple[OwnRun, OwnRun], case: Case, last_step: int | None) -> None:
        super().__init__(models, own)
        self._case, self._last_step = case, last_step
        self.strays_from_own_run = False
        self.results: dict[str, ModuleResult] = {name: ModuleResult() for name in models.pairing.pairs}
        self.errors: dict[CallId, tuple[float, float | None, bool]] = {}  # real, in float64, and whether it is wrong
        self.raised: dict[str, str] = {}  # modules that cannot be given the reference's inputs, and why
        self.first: FrozenCall | None = None  # the first wrong call to end
        self.around: tuple[FrozenCall, ModuleCall] | None = None  # the outermost call that it was part of
        self.sample: FrozenCall | None = None  # a call that is worth showing if none is wrong
        self._outermost: tuple[FrozenCall, ModuleCall] | None = None
        self._limits: dict[object, Limits] = {}

    def on_call(self, module: nn.Module, call: Callable[[], Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if (pair := self.models.pairing.by_reference.get(module)) is None:
            return call()
        id, result, wrong = self.next_id(pair.name), self.results[pair.name], None
        if self._last_step is not None and id.step > self._last_step:
            raise Ended
        self.monitor.advance(id.step, self._own[0].steps)
        is_outermost = len(self.open) == 1
        # Training has moved the reference's weights on, and fused ones cannot follow.
        is_stale = pair.has_lone_weights and self.models.reference.state.trains and id.step > 0
        if result.skips:
            self.errors[id] = 0.0, 0.0, False
        if is_outermost or not (result.skips or is_stale):
            frozen, made = self.module_call(id, pair, args, kwargs)
            self._outermost = (frozen, made) if is_outermost else self._outermost
            if not (result.skips or is_stale or pair.name in self.raised):
                kind = type(pair.reference), type(pair.candidate), pair.is_unchanged
                wrong = frozen if self._is_wrong(frozen, kind, pair.is_unchanged, made.advance) else None
            del frozen, made
        found = call()
        if is_outermost and (made_now := list(Template.of(found)[1].values())) and made_now[0].is_floating_point():
            (sketch,) = sketches.to_host([sketches.sketch_of(made_now[0])])
            dtype = torch.finfo(made_now[0].dtype)
            self.strays_from_own_run |= (
                sketches.distance(self._own[0].outputs[id], sketch) > thresholds.UNREPEATABLE * dtype.eps
            )
        if wrong and not self.first and self._outermost:  # A module inside it, which ends earlier, comes first.
            self.first, self.around = wrong, (self._outermost[0].keep(), self._outermost[1])
        return found

    def before_step(self, optimizer: torch.optim.Optimizer) -> None:
        self.models.reference.state.note_optimizer(optimizer)
        for freeze in () if OPTIMIZER in self.raised else self.optimizer_calls(optimizer):
            self.results.setdefault(OPTIMIZER, ModuleResult())
            if self._is_wrong(call := freeze(), OPTIMIZER, False, lambda: None):
                self.first = self.first or call

    def _is_wrong(self, call: FrozenCall, kind: object, is_unchanged: bool, after_real: Callable[[], None]) -> bool:
        result = self.results[call.id.module]
        self.monitor.still_working()
        try:
            with handled_by(None):
                found = screen(call, self.monitor, is_unchanged, after_real)
        except Exception as error:
            exceptions.raise_if_fatal(error)
            self.raised[call.id.module] = exceptions.in_brief(error)
            return False
        result.kernels |= dict.fromkeys(found.kernels)
        result.skips = is_unchanged and not found.real.peak
        limits = self._limits.setdefault((kind, found.kernels), Limits())
        # With no float64 run only the whole check can see a small fault, so each such module gets its own.
        is_due = not limits.is_met_by(found) or (found.logic is None and not result.is_checked)
        is_exact = not found.real.peak and not found.kernels and not (found.logic and found.logic.exceeds(limits.logic))
        is_wrong = is_due and not is_exact and (result.verdict == "fail" or self._fails(call, found, limits))
        # A module inside another is quicker to check, and says as much.
        if not self._has_checked_any() and (self.sample is None or is_within(call.id.module, self.sample.id.module)):
            self.sample = call.keep()
        if result.logic == "same" and not (is_exact or is_wrong):
            result.logic = "unknown" if found.logic is None else limits.logic_state
        self.errors[call.id] = found.real.rms, found.logic.rms if found.logic else None, is_wrong
        return is_wrong

    def _has_checked_any(self) -> bool:
        return any(each.is_checked for each in self.results.values())

    def _fails(self, call: FrozenCall, found: Screened, limits: Limits) -> bool:
        result, label = self.results[call.id.module], self.models.candidate.label
        plan, monitor = call.keep().plan("", label, self._case, "verdict"), Monitor()
        monitor.stop = self.monitor.stop
        verdict: ModuleVerdict
        before = limits.logic_state
        try:
            with handled_by(None), generators_restored(), TorchFlags.neutral().applied():
                run = execute(plan, monitor).run
                judgement = judge_candidate(run, None, label)
            logic = run.info.implementations[label].logic
            limits.logic_state = logic.state if logic else "unknown"
            is_random = run.info.implementations[label].is_random and judgement.verdict == "fail"
            verdict, summary = (
                "unsure" if is_random or judgement.verdict == "error" else judgement.verdict,
                judgement.summary,
            )
        except RunError as error:
            if error.info.fatal:
                raise
            verdict, summary = "unsure", error.info.message
        if not self._has_checked_any() or (
            verdict == "unsure" and all(each.verdict == "pass" for each in self.results.values())
        ):
            self.sample = call
        result.is_checked = True
        if verdict == "fail" or (verdict == "unsure" and result.verdict == "pass"):
            result.verdict, result.summary, result.first_wrong = verdict, summary, call.id
        if verdict == "fail":
            result.logic, limits.logic_state = limits.logic_state, before
        else:
            limits.allow(found)
        return verdict == "fail"
