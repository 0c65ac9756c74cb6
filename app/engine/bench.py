"""Calls the sides of one case, each under the same conditions."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any, NamedTuple, cast

import torch

from kernelscope.engine import gradients, stages, weights
from kernelscope.engine.calling import Caller, Outputs
from kernelscope.engine.case_inputs import prepare_inputs
from kernelscope.engine.contract import Contract, Outcome
from kernelscope.engine.guards import memory
from kernelscope.engine.guards.watch import Pins, Watch, pinning, watching
from kernelscope.engine.inputs import Inputs, copy_inputs, is_plain, same_bits
from kernelscope.engine.nested import leaves
from kernelscope.engine.no_gpu import pretending
from kernelscope.engine.progress import Monitor
from kernelscope.engine.sources.loaded import Loaded
from kernelscope.engine.stores.trace import Trace
from kernelscope.engine.switches import Switches
from kernelscope.model.case import Case
from kernelscope.model.rules import REFERENCE
from kernelscope.model.sizes import Value


class Conditions(NamedTuple):
    """What a right kernel's result cannot depend on. Each has two settings."""

    fill: int = 0  # what fresh memory holds
    beside: int = 0  # what lies round each tensor
    backwards: bool = False  # the order of programs, in the interpreter
    traced: bool = False  # the interpreter notes who stores each element


class Setup(NamedTuple):
    """What an experiment changes beyond the case."""

    inputs: Inputs | None = None  # in place of the op's
    pins: Pins = None
    exact: bool = False  # no TF32, whatever the code asks for


class Bench:
    contract: Contract  # set once the reference has run

    def __init__(self, loaded: Loaded, case: Case, monitor: Monitor, captured: Any, setup: Setup) -> None:
        self.loaded, self.case, self.monitor = loaded, case, monitor
        self.device, self.seed = torch.device(case.device), case.seed or 0
        self.caller = Caller(loaded.op, cast(Mapping[str, Value], case.sizes), self.device, monitor)
        self._upstream = gradients.Upstream(self.seed)
        self._names: dict[torch.Tensor, str] = {}
        self._tracked: set[str] = set()
        self.setup = setup
        with self.setting(REFERENCE):
            prepared = prepare_inputs(loaded, case, self.device, captured, setup.inputs)
        self.inputs, self._dtype, self.warnings, tracked = prepared
        # A function may take gradients inside, of inputs that its caller has marked.
        self._tracked = tracked if loaded.in_place and loaded.switches.grad else set()

    def switches(self, name: str, exact: bool = False) -> Switches:
        """A file or a caller may ask for TF32, but the reference is never run with it."""
        switches = replace(self.loaded.switches, grad=self.case.backward or bool(self._tracked))
        if exact or self.setup.exact or name not in self.loaded.op.candidates:
            return switches.exact()
        return replace(switches, matmul_tf32=True, cudnn_tf32=True) if self.case.precision == "tf32" else switches

    @contextmanager
    def setting(self, name: str, side: Any = None, exact: bool = False) -> Iterator[None]:
        self.switches(name, exact).apply(self.seed)
        with pretending(), weights.buffers_restored(side), pinning(self.setup.pins or self.case.config):
            yield

    def ready(self, name: str, dtype: torch.dtype | None = None) -> Any:
        with self.setting(name):
            home = None if self.loaded.in_place else self.device
            return weights.ready(self.loaded.code(name), home, dtype or self._dtype)

    def call(self, side: Any, own: Inputs) -> Outcome:
        arguments, sources = gradients.track(own, None if self.case.backward else self._tracked)
        with stages.collected() as handed:
            outputs = self.caller.call(side, arguments)
            if hasattr(self, "contract"):
                outputs = self.contract.renamed(outputs)
            held = self._parameters(side, outputs, sources) if self.case.backward else {}
            found = gradients.backward(outputs, sources | held, self._upstream) if self.case.backward else {}
        return Outcome(outputs, _tensors(own), handed, found, held)

    def _parameters(self, side: Any, outputs: Outputs, inputs: Outputs) -> Outputs:
        """A module's own, and any that the side has closed over. One that two sides share has one name."""
        own = weights.parameters(getattr(side, "__self__", side))
        self._names = {each: name for name, each in own.items()} | self._names
        for each in gradients.captured(outputs, [*own.values(), *inputs.values()]):
            own[self._names.setdefault(each, f"parameter {len(self._names) + 1} {list(each.shape)}")] = each
        return own

    def observe(self, name: str, side: Any, under: Conditions, inputs: Inputs | None = None) -> Outcome:
        """One call under every guard."""
        inputs = self.inputs if inputs is None else inputs
        try:
            return self._observe(name, side, under, inputs, bands=True)
        except RuntimeError as error:
            if "not resizable" not in str(error):
                raise
        return self._observe(name, side, under, inputs, bands=False)  # memory between bands cannot grow

    def operands(self) -> Outputs:
        """The input tensors, and the reference's weights."""
        return {name: each for name, each in (self.contract.weights | _tensors(self.inputs)).items() if is_plain(each)}

    def time_ms(self, name: str, side: Any) -> float:
        with self.setting(name, side):
            return self.caller.time_ms(lambda own: self.call(side, own), lambda: copy_inputs(self.inputs))

    def _observe(self, name: str, side: Any, under: Conditions, inputs: Inputs, bands: bool) -> Outcome:
        guard, watch = memory.GuardedMemory(under.fill, under.beside, bands), Watch(under.beside, under.backwards)
        watch.probing, watch.trace = self.setup.exact, Trace() if under.traced and self.device.type == "cpu" else None
        own, held = guard.inputs(inputs), weights.snapshot(side)
        if hasattr(self, "contract"):
            memory.prime(self.contract.blanks(self.device), under.fill)
        self.caller.wait()
        with self.setting(name, side), watching(watch), guard, watch.trace or nullcontext():
            outcome = self.call(side, own)
            self.caller.wait()  # for every stream
        before = _tensors(inputs)
        changed = [key for key, each in outcome.arguments.items() if key in before and not same_bits(before[key], each)]
        strays = (watch.findings or guard.findings() or memory.wrote_in_gaps(inputs, own))[:2]
        return replace(outcome, weights=outcome.weights | held, changed=changed, findings=strays, watch=watch)


def _tensors(inputs: Inputs) -> Outputs:
    return {name: leaf for name, leaf in leaves(inputs) if isinstance(leaf, torch.Tensor)}
