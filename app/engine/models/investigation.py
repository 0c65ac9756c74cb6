"""Takes two models through their runs: each on its own, module by module, and with the wrong modules replaced."""

import re
from collections.abc import Collection
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import NamedTuple

import torch

from kernelscope.engine.common.progress import Monitor
from kernelscope.engine.common.tensors import main_dtype
from kernelscope.engine.loading.plan import Plan
from kernelscope.engine.models import carried, thresholds
from kernelscope.engine.models.intercepting import is_within
from kernelscope.engine.models.local_runs import LocalRun
from kernelscope.engine.models.module_calls import Models
from kernelscope.engine.models.own_runs import OwnRun
from kernelscope.engine.models.pairing import Pairing
from kernelscope.engine.models.replaying import Ended, Found, Seeker
from kernelscope.engine.models.screening import FrozenCall, logic_errors
from kernelscope.engine.models.sides import sides_of
from kernelscope.schema.errors import RunError, usage_error
from kernelscope.schema.formatting import some
from kernelscope.schema.models import OPTIMIZER, CallId, module_title

_STAGES = 6  # of the progress bar


class Replacement(NamedTuple):
    """The error of the model's output, as it is and with the reference's modules in the place of the wrong ones."""

    before: float
    after: float
    in_float64: bool = False

    @property
    def confirms(self) -> bool:
        return self.after < thresholds.CONFIRMED_BELOW * self.before


class Investigation:
    def __init__(self, plan: Plan, monitor: Monitor, stack: ExitStack) -> None:
        """What the runs keep on disk lasts as long as the `stack`."""
        monitor.stages, self._plan, self._stack = _STAGES, plan, stack
        reference, candidate = sides_of(plan, monitor)
        self.reference, self.candidate = (
            self._made(OwnRun(each), f"Running {each.label}") for each in (reference, candidate)
        )
        if not self.reference.forms:
            raise usage_error("The run calls no module of the model that it is given.")
        self.excluded: dict[str, str] = {}  # modules that cannot stand for each other, and why
        self._replacements: dict[object, Replacement | None] = {}
        self.models = self._models()
        dtypes = (main_dtype(list(each.model.parameters())) for each in (reference, candidate))
        seen = (each for run in (self.reference, self.candidate) for form in run.forms.values() for each in form.dtypes)
        floats = [each for each in (*dtypes, *seen) if each and each.is_floating_point and each.itemsize > 1]
        self.eps = max((torch.finfo(each).eps for each in floats), default=torch.finfo(torch.float32).eps)

    @property
    def names(self) -> dict[str, str]:
        """Returns the candidate's name for each paired module."""
        return {name: each.counterpart for name, each in self.models.pairing.pairs.items()} | {OPTIMIZER: OPTIMIZER}

    def judge_modules(self, last_step: int | None = None) -> LocalRun:
        """Judges again whenever two modules turn out to share their work out differently."""
        while True:
            run = LocalRun(self.models, (self.reference, self.candidate), self._plan.case, last_step)
            with suppress(Ended), self.models.reference.running("Judging each module", run):
                self.models.reference.run(run.model)
            unfit = {
                name: f"it raises on the reference's inputs ({why})"
                for name, why in run.raised.items()
                if name not in ("", OPTIMIZER)
            }
            if not (unfit := unfit or self._differently_split(run)):
                return run
            self.excluded |= unfit
            self.models = self._models()

    def call(self, wanted: CallId) -> FrozenCall:
        """Runs the reference as far as one call."""
        inner = [each for name, each in self.models.pairing.pairs.items() if name != wanted.module]
        if any(is_within(each.name, wanted.module) and not each.is_unchanged for each in inner):
            self.judge_modules(last_step=0)  # Some of those inside it may not be fit to take the reference's place.
            self.models = self._models()
        if wanted.module not in self.names:
            known = some([module_title(each) for each in self.models.pairing.pairs], 8)
            raise usage_error(f"No module named {wanted.module!r} is judged on its own. These are: {known}.")
        seeker = Seeker(self.models, (self.reference, self.candidate), wanted)
        try:
            with self.models.reference.running(f"Running on to {wanted}", seeker):
                self.models.reference.run(seeker.model)
        except Found as found:
            return found.call
        raise usage_error(f"There is no call {wanted}. The run has {self.reference.steps} steps, counted from 0.")

    def replacement(self, run: LocalRun) -> Replacement | None:
        """Where rounding hides the fault in the real run, the outermost call round the first is made in float64."""
        assert run.first and run.first.flags
        wrong = [name for name, each in run.results.items() if each.verdict == "fail"]
        real = self._replaced(wrong, run.first.id.step)
        if (real and real.confirms) or not run.around:
            return real
        (frozen, call), monitor = run.around, self.models.reference.monitor
        pairs = self.models.pairing.pairs
        if call.pair.name in wrong:
            return real
        with self.models.reference.process.applied(), run.first.flags.applied():
            before, after = (
                logic_errors(
                    frozen, partial(call.candidate, replaced=[pairs[name] for name in names if name in pairs]), monitor
                )
                for names in ([], wrong)
            )
        return Replacement(before.rms, after.rms, in_float64=True) if before and after else real

    def excess(self, run: LocalRun) -> list[float]:
        """Returns by step how many times the output's error is that which each module's own rounding leads to."""
        errors = carried.output_errors(self.reference, self.candidate, self.names)
        if max(errors) <= thresholds.HARMLESS_ROUNDINGS * self.eps:
            return [0.0]
        callers = set(self.reference.callers.values())
        sizes = {name: self.eps / 2 for name in self.reference.callers if name not in callers}
        for id, (error, _, _) in run.errors.items():
            sizes[id.module] = max(sizes.get(id.module, 0.0), error)
        jittered = self._made(
            carried.Jittered(self.models.reference, sizes), "Running the reference with random errors"
        )
        expected = carried.output_errors(self.reference, jittered, {each: each for each in self.names})
        # The random errors may change a token, after which the largest so far stands in.
        least = max(self.eps, carried.usual(expected))
        return [
            each / max(least, *expected[step : step + 1]) if expected[step:] else each / max(least, *expected)
            for step, each in enumerate(errors)
        ]

    def _models(self) -> Models:
        reference, candidate = self.reference, self.candidate
        pairing = Pairing(reference, candidate, self.excluded)
        return Models(reference.side, candidate.side, pairing, reference.differentiates or self._plan.case.backward)

    def _made(self, run: OwnRun, title: str) -> OwnRun:
        return self._stack.enter_context(closing(run)).make(title)

    def _replaced(self, names: Collection[str], step: int) -> Replacement | None:
        """Returns None if the candidate does not run with those modules. Each answer costs a whole run."""
        if (key := (frozenset(names), step, frozenset(self.excluded))) not in self._replacements:
            self._replacements[key] = self._run_replaced(names, step)
        return self._replacements[key]

    def _run_replaced(self, names: Collection[str], step: int) -> Replacement | None:
        try:
            with closing(carried.Replaced(self.models, names, self.reference)) as run:
                run.make("Putting the reference's modules in")
                errors = [carried.output_errors(self.reference, each, self.names) for each in (self.candidate, run)]
        except RunError as error:
            if error.info.fatal:
                raise
            return None
        # Once a token differs the errors say nothing, and that may come sooner in one run than in the other.
        steps = slice(min(step, *(len(each) - 1 for each in errors)), min(map(len, errors)))
        return Replacement(max(errors[0][steps]), max(errors[1][steps]))

    def _differently_split(self, run: LocalRun) -> dict[str, str]:
        """A module that has taken over its neighbour's work differs from the reference's, and yet is right."""
        groups: dict[object, list[str]] = {}
        for name, result in run.results.items():
            if result.verdict == "fail" and name not in ("", OPTIMIZER):
                groups.setdefault(
                    re.sub(r"\d+", "", name) if not name.rpartition(".")[2].isdigit() else name, []
                ).append(name)
        found: dict[str, str] = {}
        for names in groups.values():
            step = min(first.step for name in names if (first := run.results[name].first_wrong))
            tried = self._replaced(names, step)
            if tried is None or tried.after > max(
                thresholds.WORSE_BY * tried.before, thresholds.WORSE_THAN_ROUNDINGS * self.eps
            ):
                found |= dict.fromkeys(names, "the reference's module in its place makes the candidate worse")
        return found
