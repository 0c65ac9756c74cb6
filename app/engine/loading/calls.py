"""Makes a plan's inputs once, and from them the call of each implementation."""

import copy
import inspect
from contextlib import nullcontext
from dataclasses import replace

import torch

from kernelscope.engine.common import weights
from kernelscope.engine.common.conversion import Tensors
from kernelscope.engine.common.tensors import Inputs
from kernelscope.engine.isolation.sandbox import Sandbox
from kernelscope.engine.isolation.torch_flags import TorchFlags
from kernelscope.engine.loading import constant_weights
from kernelscope.engine.loading.borrowing import BorrowedReference
from kernelscope.engine.loading.call import Call, State
from kernelscope.engine.loading.callables import as_code
from kernelscope.engine.loading.case_inputs import prepare_inputs
from kernelscope.engine.loading.declaration import Built
from kernelscope.engine.loading.plan import Plan
from kernelscope.schema.case import RANDOM
from kernelscope.schema.formatting import some
from kernelscope.schema.rules import REFERENCE


class Calls:
    def __init__(self, plan: Plan) -> None:
        self._plan, loaded = plan, plan.loaded
        # Every implementation gets the same flags, and none that lowers the precision.
        self.flags = loaded.flags.in_full_precision().changed(grad=plan.case.backward)
        with self.state(loaded.sandbox(None)).applied():
            self.arguments, self._dtype, self._warnings, requires_grad = prepare_inputs(plan)
        # A function may take gradients inside, of inputs that its caller has marked.
        self._requires_grad = requires_grad if loaded.callers_own and loaded.flags.values["grad"] else set()
        if self._requires_grad:
            self.flags = self.flags.changed(grad=True)
        self._lowered = {name: loaded.flags.lowered_precision() for name in plan.candidates}
        self._constants: Tensors | None = None  # the reference's constant weights, before they were redrawn
        self._not_redrawn: dict[str, list[str]] = {}
        self._not_taken: list[str] = []  # says which arguments a built-in reference does without

    def with_inputs(self, inputs: Inputs) -> "Calls":
        other = copy.copy(self)
        other.arguments = self.arguments._replace(inputs=inputs)
        return other

    def state(self, sandbox: Sandbox) -> State:
        return State(self._plan.case.seed or 0, self.flags, sandbox, self._plan.configs)

    def build(self, name: str, dtype: torch.dtype | None = None) -> Call:
        """Constructs the reference or a candidate anew. `dtype` casts its weights, in place of the case's."""
        plan, dtype = self._plan, dtype or self._dtype
        state = self.state(plan.loaded.sandbox(name))
        if name != REFERENCE and plan.case.precision == "tf32" and not plan.full_precision:
            state = replace(state, flags=state.flags.with_tf32())
        device = None if plan.loaded.callers_own else plan.device  # The caller's own module is used where it is.
        redraws = plan.case.weights == RANDOM
        if redraws and name != REFERENCE and self._constants is None:
            self.build(REFERENCE)
        with nullcontext() if plan.loaded.is_callers_function(name) else state.applied():
            code = plan.loaded.code(name)
            code = as_code(code) if inspect.isclass(code) else code
            if isinstance(code, Built):
                code = code.build()
            elif isinstance(code, torch.nn.Module) and (device or dtype or redraws):
                code = copy.deepcopy(code)
            if isinstance(code, torch.nn.Module) and (device or dtype):
                weights.place_module(code, device, dtype)
            if redraws:
                self._redraw_weights(name, code)
            self._lowered[name] = self._lowered.get(name) or TorchFlags.current().lowered_precision()
        inputs, keywords = self.arguments
        kwargs = {key: value for key, value in inputs.items() if key in keywords}
        if isinstance(code, BorrowedReference) and (unused := code.unused([*inputs], keywords)):
            self._not_taken = [f"The reference has no parameter for {some(unused)}, which only the candidate got."]
        return Call(code, {}, kwargs, state, self._requires_grad).with_inputs(inputs)

    def warnings(self, candidate: str) -> list[str]:
        """Returns how the candidate's call differs from what the user may expect."""
        warnings = [*self._plan.loaded.warnings, *self._warnings, *self._not_taken]
        if (lowered := self._lowered[candidate]) and self._plan.case.precision != "tf32":
            warnings.append(
                f"PyTorch's flags were set to {some(lowered)}, but the reference and the candidate both ran in full "
                "precision. --precision tf32 gives the candidate TF32."
            )
        if overrides := self._plan.loaded.file_sandbox(candidate).overrides():
            warnings.append(
                f"Its file replaces {some(overrides)}. That held for the candidate, and not for the reference."
            )
        if lonely := self._not_redrawn.get(candidate):
            warnings.append(f"It holds no weights like {some(lonely)}, so only the reference's were made random.")
        return warnings

    def _redraw_weights(self, name: str, code: object) -> None:
        """Gives a module's constant weights the random values that the reference's get."""
        own = constant_weights.of_module(code)
        if name == REFERENCE:
            self._constants = {key: each.detach().clone() for key, each in own.items()}
        constants = self._constants or {}
        pairs = weights.certain_counterparts(constants, own)
        left = {key: each for key, each in own.items() if key not in pairs.values()}
        pairs |= weights.counterparts({key: each for key, each in constants.items() if key not in pairs}, left)
        self._not_redrawn[name] = [key for key in constants if key not in pairs]
        constant_weights.redraw({key: own[other] for key, other in pairs.items()}, self._plan.case.seed or 0)
